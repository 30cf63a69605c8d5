"""Whether a run failed, from its log, its answers and how it ended."""

import json
import re
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from envsnap.failure.effects import (
    IMPORT_ERRORS,
    WORKER_DIED,
    clean_stop,
    engine_ended_idle,
    tells_of_engine_death,
)
from envsnap.failure.hangs import hang_in
from envsnap.failure.last_words import describe_signal
from envsnap.failure.lines import plain
from envsnap.failure.messages import split_error
from envsnap.failure.ranking import PossibleCause, Rank, choose
from envsnap.failure.root_cause import find_candidates, last_lines
from envsnap.failure.sites import is_standard, is_uncaught
from envsnap.failure.stacks import parse_faulthandler
from envsnap.model.failure import Failure, Stack
from envsnap.model.run import Command, Request

_ENDED_FROM_OUTSIDE = ("interrupted", "timeout", "stalled", "stopped", "running")
_POLITE_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
_SHUTDOWN_SIGNS = ("Shutting down", "shutdown", "SIGTERM", "SIGINT", "KeyboardInterrupt")
_LAST_WORDS = 20
_ENGINE_LOST = "The engine died unexpectedly"
_ABORT_DUMP = "Fatal Python error: Aborted"
_OOM_KILL = Failure("oom-kill", message="ended by the OOM killer", signal="SIGKILL")
_ONE_LINE_ERRORS = (
    "AttributeError", "FileNotFoundError", "ImportError", "IndexError", "KeyError",
    "ModuleNotFoundError", "NameError", "PermissionError", "ValueError", "ZeroDivisionError",
)  # fmt: skip
# Last words that point back at the error before them, or say nothing.
_GIVING_UP = re.compile(
    r"(?i)exit|warn|abort|giving up|shut|above|clean|\bdone\b|^Ran \d|^FAILED|^\W*\w+\W*$"
)
_COMPLAINT = re.compile(
    r"(?i)\b(?:error|fatal|failed|cannot|can't|could not|not found|no such|no module|denied"
    r"|invalid|missing|unsupported)\b"
)


def judge_run(
    log: str,
    command: Command,
    *,
    stacks: Sequence[Stack] = (),
    oom_killed: bool = False,
    uncaught: Collection[str] | None = None,
) -> Failure | None:
    """The run's root cause, or None if it went well or was merely stopped.

    `uncaught` names the classes of the exceptions that ended a process, if that was observed.
    """
    text = plain(log)
    candidates = find_candidates(text)
    if command.ending in ("stalled", "timeout", "interrupted"):
        # A stuck command is ended with SIGABRT, for the sake of its dump.
        candidates = [c for c in candidates if not _is_bare_abort(c.failure)]
    asked_to_end = command.signal in _POLITE_SIGNALS and command.became_ready
    if command.ending == "stalled":
        failure = _stall(text, command, candidates, stacks)
    elif command.ending in _ENDED_FROM_OUTSIDE or asked_to_end or command.exit_code == 0:
        failure = _despite_calm_ending(text, command, candidates, stacks, oom_killed)
    elif command.exit_code is None and command.signal is None and not oom_killed:
        failure = choose(candidates)
    else:
        if uncaught is not None:
            candidates = _without_caught(text, candidates, uncaught)
        failure = _bad_ending(text, command, candidates, oom_killed)
    return failure and replace(failure, exit_code=command.exit_code)


def judge_again(stored: Failure | None, log: str, command: Command) -> Failure | None:
    """A stored failure as today's reader finds it from the log alone.

    A bundle of an earlier release is compared with its replay after both have been read so.
    """
    if stored is None or stored.kind in ("hang", "oom-kill"):
        return stored
    if stored.log_line is None and stored.kind != "exit":  # A bare signal, or a request's 5xx.
        return stored
    found = judge_run(log, command)
    return found if found and found.log_line else stored


def request_failure(requests: Sequence[Request]) -> Failure | None:
    """The first answer with a server error, as the failure of a run whose log shows none."""
    for request in sorted(requests, key=lambda request: request.start_seconds):
        path = request.path.partition("?")[0]
        # A health check fails while a healthy server starts or stops.
        if request.status and 500 <= request.status < 600 and path not in ("/health", "/ping"):
            answered = f"{request.method} {path} answered {request.status}"
            message = ": ".join(filter(None, (answered, _reason(request.answer or ""))))
            return Failure("exception", f"HTTP {request.status}", message)
    return None


def _reason(answer: str) -> str:
    try:
        said = json.loads(answer)
    except (ValueError, RecursionError):
        said = "" if answer.lstrip().startswith("<") else answer
    for key in ("error", "detail", "message"):
        if isinstance(said, dict):
            said = said.get(key, said)
    return " ".join(said.split())[:500] if isinstance(said, str) else ""


def _without_caught(
    text: str, candidates: list[PossibleCause], uncaught: Collection[str]
) -> list[PossibleCause]:
    """Drop the tracebacks of a program that went on, and then exited with other last words."""
    printed = [c.failure for c in candidates if c.failure.frames]
    if uncaught or not printed:
        return candidates
    if any(c.decisive or c.failure.test or c.failure.signal for c in candidates):
        return candidates
    # A thread or a child died, or a library logged why it gave up.
    for failure in printed:
        top, is_optional = failure.frames[0], failure.exception in IMPORT_ERRORS
        if is_standard(top) or ("-packages/" in top.file and not is_optional):
            return candidates
    error = printed[-1]
    last = next((line for line in reversed(last_lines(text)) if line.text.strip()), None)
    if last is None or last.level in ("INFO", "DEBUG", "WARNING") or _GIVING_UP.search(last.text):
        return candidates
    own_words = error.message.partition("\n")[0] or f"{error.exception}"
    if last.text.strip().endswith(own_words) or not _has_one_line(error):
        return candidates
    return [candidate for candidate in candidates if not candidate.failure.frames]


def _has_one_line(failure: Failure) -> bool:
    """Whether what follows the message's first line is known to be other output."""
    site = failure.frames[-1]
    source = site.source or ""
    if re.search(r"\b(?:raise|assert)\b", source):
        return not ("\\n" in source or source.endswith("(") or "-packages/" in site.file)
    return failure.exception in _ONE_LINE_ERRORS


def _is_bare_abort(failure: Failure) -> bool:
    return failure.kind == "signal" and failure.message == "Aborted"


def _decisive(text: str, candidates: Sequence[PossibleCause]) -> list[PossibleCause]:
    """What shows a failure even though the exit status does not."""
    if tells_of_engine_death(text[: clean_stop(text)]):
        errors = [candidate for candidate in candidates if candidate.rank <= Rank.DEATH]
        return errors or [PossibleCause(Failure("exit", message=_ENGINE_LOST), Rank.DEATH)]
    return [candidate for candidate in candidates if candidate.decisive]


def _stall(
    text: str, command: Command, candidates: Sequence[PossibleCause], stacks: Sequence[Stack]
) -> Failure | None:
    # A worker that dies leaves the others waiting, as a main thread does its other threads.
    died = tells_of_engine_death(text) or any(sign in text for sign in WORKER_DIED)
    exiting = any(
        frame.function == "_shutdown"
        for stack in stacks
        for thread in stack.threads[:1]
        for frame in thread.frames
    )
    causes = [
        c
        for c in candidates
        if c.rank is Rank.SPECIFIC
        and (died or c.failure.kind == "signal" or (exiting and is_uncaught(c.failure)))
    ]
    if causes:
        return choose(causes)
    if not any(stack.threads for stack in stacks) and _ABORT_DUMP in text:
        threads = parse_faulthandler(text[text.rfind(_ABORT_DUMP) :])
        stacks = (*stacks, Stack(0, "main", threads=threads))
    waiting = choose([candidate for candidate in candidates if candidate.rank is Rank.WAITING])
    for_long = f" for {command.stall_seconds:g} s" if command.stall_seconds else ""
    return hang_in(stacks, waiting.message if waiting else f"No progress{for_long}")


def _despite_calm_ending(
    text: str,
    command: Command,
    candidates: Sequence[PossibleCause],
    stacks: Sequence[Stack],
    oom_killed: bool,
) -> Failure | None:
    if command.ending == "exited" and not candidates and engine_ended_idle(text):
        return None
    decisive = _decisive(text, candidates)
    if _was_shut_down(text, command):
        decisive = [c for c in decisive if c.decisive and c.rank is Rank.SPECIFIC]
    if oom_killed and decisive and not any(c.rank is Rank.SPECIFIC for c in decisive):
        return _OOM_KILL
    if decisive:
        return choose(decisive)
    if command.ending not in ("interrupted", "timeout", "running"):
        return None
    for candidate in candidates:
        failure = candidate.failure
        if candidate.rank is Rank.WAITING:
            return hang_in(stacks, failure.message) if stacks else failure
        if command.became_ready or command.ending == "running":
            continue
        if (failure.exception, failure.message) == ("KeyboardInterrupt", "terminated"):
            return failure if command.ending == "interrupted" else None
        if candidate.rank is Rank.SPECIFIC and is_uncaught(failure) and _is_last(text, failure):
            return failure  # It failed, and then did not manage to exit.
    return None


def _is_last(text: str, failure: Failure) -> bool:
    """Whether the command printed nothing between this error and being ended."""
    before = text.partition("Exception ignored")[0].partition("KeyboardInterrupt")[0]
    return f"{failure.exception}" in "".join(before.rstrip("^C\r\n").rsplit("\n", 2)[-2:])


def _was_shut_down(text: str, command: Command) -> bool:
    """A signal to the whole group ends the engine first, which the server reports as a death."""
    if command.ending not in ("interrupted", "timeout", "stopped"):
        return False
    died_before = any(sign in text for sign in ("fatal error", "failed to start", '" 500 '))
    return not died_before and any(sign in text for sign in _SHUTDOWN_SIGNS)


def _bad_ending(
    text: str, command: Command, candidates: Sequence[PossibleCause], oom_killed: bool
) -> Failure | None:
    decisive = [c for c in _decisive(text, candidates) if c.rank is Rank.SPECIFIC]
    killed = command.signal == "SIGKILL" or command.exit_code == 137
    explained = any(candidate.rank is Rank.SPECIFIC for candidate in candidates)
    if oom_killed and not decisive and (killed or not explained):
        return _OOM_KILL
    if command.signal and command.signal != "SIGINT":
        # Python does not die of a signal after an uncaught error, so the others were caught.
        if decisive:
            return choose(_decisive(text, candidates))
        candidates = candidates if killed and explained else ()
    if failure := choose([c for c in candidates if c.rank is not Rank.WAITING]):
        return failure
    if command.signal:
        return Failure("signal", message=describe_signal(command.signal), signal=command.signal)
    return _exit(text, command)


def _exit(text: str, command: Command) -> Failure:
    """Only an exit status, with the last words if they are a complaint."""
    last = [
        line
        for line in last_lines(text)[-_LAST_WORDS:]
        if line.text.strip() and line.level not in ("INFO", "DEBUG", "WARNING")
    ]
    # What a traceback says is not the program's own word.
    last = (
        last[max((at + 1 for at, line in enumerate(last) if split_error(line.text)), default=0) :]
        or last
    )
    for line in reversed(last):
        if _COMPLAINT.search(line.text):
            return Failure("exit", message=line.text.strip()[:1000], log_line=line.number)
    # Which line is last depends on buffering, so it goes below the line that is fingerprinted.
    words = f"\nIts last words: {last[-1].text.strip()[:300]}" if last else ""
    return Failure("exit", message=f"Exited with status {command.exit_code}{words}")
