"""Ranking a log's errors by what happened around them."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache

from envsnap.engines.signs import READY, STARTING
from envsnap.failure.effects import (
    IMPORT_ERRORS,
    clean_stop,
    engine_ended_idle,
    is_effect,
    is_timeout,
    kernel_fault,
    may_be_effect,
    quotes_a_cause,
    tells_of_engine_death,
)
from envsnap.failure.lines import peel
from envsnap.failure.ranking import PossibleCause, Rank, headline
from envsnap.failure.scanning import line_numbers, lines_containing
from envsnap.failure.sites import is_standard, is_uncaught
from envsnap.model.failure import Failure

_DEATHS = (Rank.EFFECT, Rank.DEATH)
_MOST_WEIGHED, _MOST_LINES = 50, 5000  # These bound the search for what came after an error.
# What a process logs though its work has failed.
_NO_WORK = re.compile(r"(?i)shut|terminat|exit|kill|abort|clean|fail|request|throughput|NCCL INFO")
_ENGINE_PROCESS = re.compile(r"Worker|Core|/engine/core|/srt/managers/(?:scheduler|tp_worker)")
_DID_NOT_START = re.compile(r"(?i)failed to start server|server (?:\w+ )?(?:failed|exited)")
_REFUSAL = re.compile(r'"POST \S{1,200} HTTP/[\d.]{1,3}" 4')
_LONGEST_REFUSAL = 300  # Lines from the start of a traceback to its request's answer.
_STARTS = (*(sign for sign, stage in STARTING.items() if stage == 0), "server_args=")
_ABOUT_ANOTHER_PROCESS = re.compile(
    r"(?i)child|process|worker|server|engine|exit(?:ed| code| status)|return ?code|connect"
    r"|timed out"
)


def weigh(
    candidates: Sequence[PossibleCause], text: str, breaks: Sequence[int] = ()
) -> list[PossibleCause]:
    """Rank candidates, given in the log's order, by what came after each; drop harmless ones."""
    if not candidates:
        return []
    fences = sorted((*line_numbers(text, ("```",)), *breaks))
    kept = _weigh_by_progress(candidates, text, fences)
    kept = _without_clean_stop(kept, text)
    if len(kept) > 1:
        _set_aside_caught(kept, fences)
        _set_aside_survived(kept, text)
        _prefer_raised_fault(kept)
        _rank_effects(kept)
    if len(kept) > 1 and any(candidate.rank is Rank.EFFECT for candidate in kept):
        starts = line_numbers(text, (*_STARTS, *READY))
        for candidate in kept:
            candidate.run = bisect_right(starts, candidate.line)
    return kept


def _weigh_by_progress(
    candidates: Sequence[PossibleCause], text: str, fences: Sequence[int]
) -> list[PossibleCause]:
    """Did the server start after an error, or go on answering?"""
    ready = _last_line_with(text, READY)
    answered = _last_line_with(text, ('completions HTTP/1.1" 200',))
    worked = max(ready, answered, _last_line_with(text, ("it/s]", "throughput: ")))
    went_on = max(worked, _last_line_with(text, ("INFO",)))
    effects = [c.line for c in candidates if c.rank in _DEATHS]
    # A start after a death, or in another block of a report, is that of another run.
    before_ready = text[: max(0, *map(text.rfind, READY))]
    run_began = max(
        [
            _last_line_with(before_ready, _STARTS),
            *(n for n in (*effects, *fences) if n < ready),
        ]
    )
    # Two servers in one paste: what follows the first one's start is not the second one's.
    first_ready = min(line_numbers(text, [max(READY, key=text.rfind)]), default=0) if ready else 0
    started = ready if run_began > first_ready else first_ready
    last_effect = max((*effects, *(c.line for c in candidates if is_timeout(c.failure))), default=0)
    fatal = max((c.line for c in candidates if c.decisive and c.rank is Rank.SPECIFIC), default=0)
    refused = _refused(candidates, text)
    kept = []
    for candidate in candidates:
        failure = candidate.failure
        if failure.exception == "KeyboardInterrupt" or candidate.rank is Rank.INTERRUPT:
            if ready:
                continue
        elif candidate.rank is Rank.QUOTED:
            may_be_cause = max(ready, answered) < candidate.line and last_effect
            if may_be_cause and (candidate.line < last_effect or not candidate.logged):
                candidate.rank = Rank.QUOTED if may_be_effect(failure) else Rank.QUOTED_CAUSE
            elif candidate.line < (went_on if candidate.logged else worked):
                continue
        elif candidate.rank in (Rank.BUILD, Rank.MENTIONED):
            if candidate.line < worked:
                continue
        elif failure.kind == "exception" and not _ended_its_process(failure):
            if run_began < candidate.line < started and not candidate.decisive:
                continue
            if candidate.line in refused:
                if candidate.line > answered:
                    kept.append(PossibleCause(failure, Rank.REFUSED))
                continue
            in_request = 0 < ready < candidate.line < fatal and not candidate.decisive
            if (in_request or candidate.line < answered) and not _is_in_engine(failure):
                candidate.rank = max(candidate.rank, Rank.SURVIVED)
        kept.append(candidate)
    return kept


def _without_clean_stop(candidates: list[PossibleCause], text: str) -> list[PossibleCause]:
    """A program that ends stops its engine first, and may report that as a death."""
    if all(c.rank is Rank.DEATH for c in candidates) and engine_ended_idle(text):
        return []
    if (stop := clean_stop(text)) is None:
        return candidates
    line = text.count("\n", 0, stop) + 1
    if any((c.decisive or c.rank in _DEATHS) and c.line < line for c in candidates):
        return candidates
    restart = next((at for at in line_numbers(text, _STARTS) if at > line), math.inf)
    has_deaths = any(c.rank in _DEATHS for c in candidates)

    def follows_from_stop(candidate: PossibleCause) -> bool:
        in_thread = any(f.function == "_bootstrap_inner" for f in candidate.failure.frames[:1])
        killed_itself = has_deaths and candidate.rank is Rank.KILLED  # As SGLang does.
        return candidate.rank in _DEATHS or killed_itself or (in_thread and not candidate.decisive)

    return [c for c in candidates if not (line <= c.line < restart and follows_from_stop(c))]


def _set_aside_survived(candidates: Sequence[PossibleCause], text: str) -> None:
    """Errors after which their process went on working, until the engine died of another."""
    fatal = next((c for c in candidates if c.decisive and c.rank is Rank.SPECIFIC), None)
    death = next((c for c in candidates if c.rank in _DEATHS), None)
    if fatal and (fatal.failure.signal or is_timeout(fatal.failure)):  # It may be an effect.
        return
    end = fatal or death
    earlier = [c for c in candidates if end and c.line < end.line and c.failure.frames]
    lines = text.split("\n", end.line)[: end.line] if end and earlier else []
    worker_in = cache(_working_process)
    for candidate in earlier[:_MOST_WEIGHED]:
        failure, after = candidate.failure, lines[candidate.line : candidate.line + _MOST_LINES]
        if kernel_fault(failure) or failure.signal:
            continue
        if fatal and candidate.rank is Rank.SPECIFIC and failure.message != fatal.failure.message:
            if (failure.process or "") in map(worker_in, after):
                candidate.rank = Rank.SURVIVED
        elif (
            not fatal
            and candidate.rank is Rank.SURVIVED
            and sum('1.1" 200' in line and "POST" in line for line in after) > 1
        ):
            candidate.rank = Rank.CAUGHT


def _working_process(line: str) -> str | None:
    """The process that a line shows at work, if it shows one."""
    is_work = "INFO " in line and not _NO_WORK.search(line, 0, 2000)
    return peel(line[:300]).process if is_work else None


def _set_aside_caught(candidates: Sequence[PossibleCause], fences: Sequence[int]) -> None:
    """A process that died of one error had caught those that it printed before."""
    fatal: dict[str | None, PossibleCause] = {}
    engine_said_why = any(c.decisive and c.rank is Rank.SPECIFIC for c in candidates)
    for candidate in reversed(candidates):
        failure = candidate.failure
        if not failure.frames or failure.signal:
            continue
        later = fatal.get(failure.process)
        if later and bisect_right(fences, candidate.line) == bisect_right(fences, later.line):
            if candidate.rank is Rank.SPECIFIC and _was_caught(candidate, later):
                candidate.rank = Rank.SURVIVED if later.rank is Rank.EFFECT else Rank.CAUGHT
        elif is_uncaught(failure) and (
            candidate.rank in (Rank.SPECIFIC, Rank.CLIENT)
            or (engine_said_why and tells_of_engine_death(failure.message[:300]))
        ):
            fatal[failure.process] = candidate


def _was_caught(earlier: PossibleCause, later: PossibleCause) -> bool:
    """Whether an error is of the process that later died, and not of a thread or a child."""
    failure, fatal = earlier.failure, later.failure
    top = failure.frames[0]
    if earlier.decisive or _is_in_engine(failure) or is_standard(top) or "/bin/" in top.file:
        return False
    if (failure.exception, failure.frames[-1]) == (fatal.exception, fatal.frames[-1]):
        return False  # It was logged, and raised again.
    if any((top.file, top.function) == (frame.file, frame.function) for frame in fatal.frames):
        return True
    if top.file == "<string>":  # A spawned child starts there.
        return False
    if later.rank is Rank.SPECIFIC and not _ABOUT_ANOTHER_PROCESS.search(fatal.message[:300]):
        return True
    is_optional_import = failure.exception in IMPORT_ERRORS
    return later.rank is Rank.EFFECT or (is_optional_import and not is_uncaught(failure))


def _prefer_raised_fault(candidates: Sequence[PossibleCause]) -> None:
    """A GPU's fault aborts NCCL's watchdog too, but the exception shows what was running."""
    aborts = [c for c in candidates if c.failure.signal and c.rank is Rank.SPECIFIC]
    faults = {kernel_fault(abort.failure) for abort in aborts} - {None}
    raised = [
        c
        for c in candidates
        if faults and c.rank is Rank.SPECIFIC and c.failure.kind == "exception"
        if kernel_fault(c.failure) in faults
    ]
    for candidate in raised:
        candidate.decisive = True
    for abort in aborts if raised else ():
        abort.rank = Rank.NOTICE


def _rank_effects(candidates: Sequence[PossibleCause]) -> None:
    """Errors that are causes or effects according to what else the log shows."""
    causes = [c.failure for c in candidates if c.rank is Rank.SPECIFIC]
    led_to = {said for failure in causes for said in failure.wrappers}
    earlier: set[Rank] = set()
    for candidate in candidates:
        failure = candidate.failure
        # The top of its chain was cut off, and another copy has it.
        is_copy = headline(failure.exception, failure.message) in led_to and not failure.wrappers
        waited_in_vain = is_timeout(failure) and earlier & {Rank.NOTICE, Rank.QUOTED_CAUSE}
        if candidate.rank is Rank.SPECIFIC and (waited_in_vain or is_copy):
            candidate.rank = Rank.EFFECT
        elif Rank.USAGE in earlier and _DID_NOT_START.search(failure.message[:100]):
            candidate.rank = Rank.CLIENT  # A launcher's word on the command that was refused.
        earlier.add(candidate.rank)
    aborts = [c for c in candidates if c.failure.signal and c.rank is Rank.SPECIFIC]
    is_raised = any(c.rank is Rank.SPECIFIC and c.failure.kind == "exception" for c in candidates)
    if aborts and is_raised and is_effect(None, aborts[0].failure.message):  # Its peer had died.
        for abort in aborts:
            abort.rank = Rank.EFFECT
    if min(earlier) >= Rank.EFFECT:
        for candidate in candidates:
            if quotes_a_cause(candidate.failure.message):
                candidate.rank = Rank.QUOTED_CAUSE


def _refused(candidates: Sequence[PossibleCause], text: str) -> set[int]:
    """The lines of errors that a server caught and logged, and then answered with 4xx."""
    if not re.search(r'" 4\d\d', text):
        return set()
    numbers = line_numbers(text, ['"POST '])
    answers = [text[start:end] for start, end in lines_containing(text, ['"POST '])]
    return {
        candidate.line
        for candidate in candidates
        if not (candidate.decisive or _is_in_engine(candidate.failure))
        and (at := bisect_right(numbers, candidate.line)) < len(numbers)
        and _REFUSAL.search(answers[at])
        and numbers[at] - candidate.line < _LONGEST_REFUSAL
    }


def _ended_its_process(failure: Failure) -> bool:
    return is_uncaught(failure) or any(frame.function == "main" for frame in failure.frames[:1])


def _is_in_engine(failure: Failure) -> bool:
    """A server goes on answering for a moment after its engine has failed."""
    where = (failure.process or "", *(frame.file for frame in failure.frames[:1]))
    return any(_ENGINE_PROCESS.search(place) for place in where)


def _last_line_with(text: str, signs: Sequence[str]) -> int:
    position = max(text.rfind(sign) for sign in signs)
    return text.count("\n", 0, position) + 1 if position >= 0 else 0
