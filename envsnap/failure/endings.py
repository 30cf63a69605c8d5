"""Failures that leave no Python traceback: crashes, kills and usage errors."""

import re

from msgspec.structs import replace

from envsnap.failure import last_words
from envsnap.failure.effects import tells_of_engine_death
from envsnap.failure.error_lines import OpenMessage, lone_error
from envsnap.failure.last_words import JOB, SIGNALS, describe_signal, noticed_signal
from envsnap.failure.lines import LogLine
from envsnap.failure.pytest_report import is_summary_line
from envsnap.failure.ranking import PossibleCause, Rank
from envsnap.failure.stacks import DUMP_LINE, dumped_threads
from envsnap.model.failure import Failure, FailureKind
from envsnap.text import signal_name

SIGNS = (
    *last_words.SIGNS,
    *("Error", "error: ", "Exception: ", "atchdog timeout (", "attempting to bind"),
    *("Killed", "oom-kill", "oom_kill", "code: -", "exit code -", "code 13", "Gracefully stopping"),
    "] Check failed",
    "memory pressure",
)
# Of lines that count only if nothing better follows, and so only near a log's end.
ENDING_SIGNS = (
    *last_words.ENDING_SIGNS,
    "' panicked at ",
    "errors.",
    "exceptions.",
    ".exc.",
    " [-h]",
    "Pyspy dump",
    "usage: vllm",
    "Usage: ",
)
_NAMES = "|".join(SIGNALS)
_CHILD_SIGNAL = re.compile(
    r"(?:^Exit | died,? (?:unexpectedly |with )?\(?exit |^failed \(exit"
    r"| crashed with exit )code:? -([4679]|11)\b"
)
# How compose, kubectl and PyCharm tell of a fatal signal: by its number plus 128.
_SIGNAL_STATUS = re.compile(
    r"(?:\S{1,80} exited with|(?:command terminated|Process finished) with exit) code (13[24579])\b"
)
_STALLED = re.compile(r"(?:\w{1,40} w|W)atchdog timeout \((?!.*soft=True)")
_KILLED = re.compile(rf"{JOB}[Kk]illed\b|(?:zsh: k|K)illed(?:: 9| {{2,}}\S.*)?$")
_OUT_OF_MEMORY = re.compile(
    r"[Oo]ut of memory: Killed process|Detected \d+ oom.kill event|result 'oom-kill'"
    r"|\) killed due to memory pressure"
    r"|^(?:Reason: +|reason: )OOMKilled|\"OOMKilled\": true|\d/\d +OOMKilled"
)
_CAUGHT_SIGNAL = re.compile(
    rf"\*\*\* (SIG(?:SEGV|ABRT|BUS|ILL|FPE)) received|Caught signal \d+ \(({_NAMES})"
    r"|!!! (Segfault) encountered"
)
_USAGE = re.compile(r"(?:^|[^\w ] )[Uu]sage: ([A-Za-z_][\w./-]*)")
_USAGE_ERROR = re.compile(r"(?:[\w.-]{1,80} ){0,4}[\w./-]{1,200}: error: (.+)")
_ARGPARSE = ("unrecognized arguments", "argument ", "the following arguments", "ambiguous option")
_WATCHDOG = re.compile(  # As it ends, it says again what it throws.
    r"^(?!.*collective operation timeout)\[[^\]]{1,100}\] (?:NCCL|Process group) watchdog thread t"
    r"|Watchdog caught collective operation timeout(?=.*WorkNCCL)"
)
_PANIC = re.compile(r"thread '.{1,100}' (?:\(\d+\) )?panicked at ")
# As a person sets it off: in backticks, bold or quotation marks, or after an ellipsis.
_SET_OFF = re.compile(r"""(`{1,2}|\*\*|")([^*].*)\1|(?:\.\.\.|…) ?(.+)""")
_GUESSES = (Rank.KILLED, Rank.QUOTED, Rank.QUOTED_CAUSE, Rank.MENTIONED)
_LONGEST_DUMP = 20_000


class Endings:
    """Collects failures that have no traceback. Feed it the lines that are in none, in order."""

    def __init__(self) -> None:
        self._found: list[PossibleCause] = []
        self._dumps: list[tuple[PossibleCause, list[str]]] = []
        self._open_dumps: dict[str, list[str]] = {}
        self._thrown: dict[str, PossibleCause] = {}
        self._message: OpenMessage | None = None
        self._doubtful: set[PossibleCause] = set()  # These count only if they get a message.
        self._program = ""  # As its usage text names it.
        self._asked_to_stop = False
        self._last_taken = -100

    @property
    def found(self) -> list[PossibleCause]:
        """The failures seen so far."""
        for candidate, lines in self._dumps:
            crashed = [thread for thread, current in dumped_threads(lines) if current]
            if crashed:
                candidate.failure = replace(candidate.failure, frames=crashed[0].frames)
        return [c for c in self._found if c.failure.message or c not in self._doubtful]

    def is_waiting(self, number: int) -> bool:
        """Whether line `number` could still belong to a crash's report."""
        is_open = self._message is not None and self._message.is_waiting(number)
        return is_open or number - self._last_taken < 20

    def feed(self, line: LogLine) -> None:
        """Read the next line."""
        text = _bare(line.text.strip())
        dump = self._open_dumps.get(line.process)
        if dump is not None and self.is_waiting(line.number) and DUMP_LINE.match(text):
            self._last_taken = line.number
            if len(dump) < _LONGEST_DUMP:
                dump.append(text)
        elif self._message and self._message.take(line):
            return
        elif text.startswith("what():") and line.process in self._thrown:
            thrown = self._thrown.pop(line.process)
            thrown.failure = replace(thrown.failure, message=text.removeprefix("what():").strip())
            self._message = OpenMessage(thrown, line) if text.endswith(":") else None
        elif text and not (self._crash(line, text) or self._death(line, text)):
            self._error_line(line, text)

    def _add(
        self, line: LogLine, rank: Rank, kind: FailureKind, message: str, signal: str | None = None
    ) -> PossibleCause:
        failure = Failure(
            kind,
            message=message[:2000],
            signal=signal,
            process=line.process or None,
            log_line=line.number,
            probable=rank in _GUESSES,
        )
        candidate = PossibleCause(failure, rank, decisive=rank in (Rank.SPECIFIC, Rank.DEATH))
        self._found.append(candidate)
        goes_on = kind == "exception" or line.text.lstrip().startswith("×")
        if goes_on or (line.text.rstrip().endswith(":") and rank is not Rank.BUILD):
            self._message = OpenMessage(candidate, line)
        return candidate

    def _crash(self, line: LogLine, text: str) -> bool:
        before, fatal, what = text.partition("Fatal Python error: ")
        if fatal and not _is_sentence(before):
            # Processes that crash together write into one another's lines.
            what = next((name for name in SIGNALS if name in what), what)
            crash = self._add(line, Rank.SPECIFIC, "signal", what, SIGNALS.get(what, "SIGABRT"))
            self._open_dumps[line.process] = []
            self._dumps.append((crash, self._open_dumps[line.process]))
        elif found := re.search(
            r"terminate called (?:after .{0,40}'(.{1,200})'|without.{20})$", text
        ):
            crash = self._add(line, Rank.SPECIFIC, "signal", found[0], "SIGABRT")
            name = found[1].partition("<")[0].rpartition("::")[2] if found[1] else None
            crash.failure = replace(crash.failure, exception=name)
            self._thrown[line.process] = crash
        elif found := _WATCHDOG.search(text):
            crash = self._add(line, Rank.SPECIFIC, "signal", text[found.start() :], "SIGABRT")
            crash.failure = replace(crash.failure, exception="DistBackendError")
        elif _PANIC.match(text):
            self._add(line, Rank.USAGE, "exit", text)
        elif line.level == "FATAL" and text.startswith("Check failed"):  # glog then aborts.
            self._add(line, Rank.SPECIFIC, "signal", text, "SIGABRT")
        elif line.level not in ("WARNING", "DEBUG") and (words := last_words.last_words(text)):
            self._add(line, words.rank, words.kind, words.message, words.signal)
        elif _STALLED.match(text):  # SGLang then kills itself, which is no OOM kill.
            self._add(line, Rank.SPECIFIC, "hang", text)
        elif text.startswith("Pyspy dump for PID"):  # Its own line may be cut off.
            self._add(line, Rank.MENTIONED, "hang", "SGLang's watchdog dumped the stacks")
        elif found := _CAUGHT_SIGNAL.search(text):
            self._signalled(line, Rank.SPECIFIC, found[1] or SIGNALS.get(found[2], "SIGSEGV"))
        else:
            return False
        self._last_taken = line.number
        return True

    def _death(self, line: LogLine, text: str) -> bool:
        if not line.level and (signal := noticed_signal(text)):
            self._signalled(line, Rank.NOTICE, signal)
        elif _OUT_OF_MEMORY.search(text):
            self._add(line, Rank.NOTICE, "oom-kill", text, "SIGKILL")
        elif _KILLED.match(text):
            self._add(line, Rank.KILLED, "oom-kill", "Killed", "SIGKILL")
        elif (found := _CHILD_SIGNAL.search(text)) and found[1] == "9":
            # The parent's word says more than the errors that it goes on to raise.
            self._add(line, Rank.QUOTED_CAUSE, "oom-kill", text, "SIGKILL")
        elif found:
            self._signalled(line, Rank.NOTICE, signal_name(int(found[1])))
        elif "Gracefully stopping" in text:  # Compose then kills what does not stop in time.
            self._asked_to_stop = True
        elif (found := _SIGNAL_STATUS.match(text)) and not self._asked_to_stop:
            signal = signal_name(int(found[1]) - 128)
            # Nothing says who sent a SIGKILL, so it is not called an OOM kill.
            self._signalled(line, Rank.KILLED if signal == "SIGKILL" else Rank.NOTICE, signal)
        elif _is_error_or_sglangs(line, text) and tells_of_engine_death(text):
            self._add(line, Rank.DEATH, "exit", text)
        else:
            return False
        return True

    def _signalled(self, line: LogLine, rank: Rank, signal: str) -> None:
        self._add(line, rank, "signal", describe_signal(signal), signal)

    def _error_line(self, line: LogLine, text: str) -> None:
        if usage := _USAGE.search(text[:200]):
            self._program = usage[1]
        elif said := self._usage_error(text):
            self._add(line, Rank.USAGE, "exit", said)
        elif line.level == "ERROR" and "error while attempting to bind" in text:
            self._add(line, Rank.USAGE, "exit", text)  # All that uvicorn says before it exits.
        elif line.level in ("", "ERROR") and (lone := lone_error(text)):
            exception, message, rank = lone
            quoted = self._add(line, rank, "exception", message)
            quoted.failure = replace(quoted.failure, exception=exception)
            quoted.logged = bool(line.level)
            if ":" not in text and not message:
                self._message = None
            # A class alone, as of a bare assert, is too like prose unless a logger printed it.
            if not (line.level or line.process):
                self._doubtful.add(quoted)

    def _usage_error(self, text: str) -> str | None:
        at = text.find(self._program) if self._program else -1
        if at >= 0 and _USAGE_ERROR.match(text, at):
            return text[at:]
        if self._program and re.match(r"Error: (?:No such|Missing|Invalid|Got unexpected)", text):
            return text  # As click words it.
        return text if _is_argparses(text) else None


def tells_of_an_end(text: str) -> bool:
    """Whether a line, less its prefixes, is a program's word on how a process ended."""
    bare = _bare(text)
    error = lone_error(bare)
    return bool(
        noticed_signal(bare)
        or _SIGNAL_STATUS.match(bare)
        or last_words.last_words(bare)
        or is_summary_line(bare)
        or _PANIC.match(bare)
        or _is_argparses(bare)
        or (error and (error[1] or bare.endswith(":")))
    )


def _bare(text: str) -> str:
    found = _SET_OFF.fullmatch(text)
    return found[2] or found[3] if found else text


def _is_argparses(text: str) -> bool:
    found = _USAGE_ERROR.match(text)
    return bool(found and found[1].startswith(_ARGPARSE))


def _is_error_or_sglangs(line: LogLine, text: str) -> bool:
    """SGLang's lines have no level."""
    return line.level in ("ERROR", "CRITICAL") or text.startswith(
        ("Received sigquit", "Received SIGQUIT", "SIGQUIT received", "Rank ")
    )


def _is_sentence(before: str) -> bool:
    """Whether the words before a crash message are a person's, and not a progress bar."""
    return bool(re.search(r"[A-Za-z:,] [`\"']?$|[`\"']$", before[-4:]))
