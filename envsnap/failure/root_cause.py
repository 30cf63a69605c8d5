"""Finding the errors that a log shows, and the one that the others follow from."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from envsnap.engines.signs import ENGINE_DIED
from envsnap.failure.builds import Diagnostics, with_compiler_output
from envsnap.failure.chains import candidates_of
from envsnap.failure.endings import ENDING_SIGNS, SIGNS, Endings
from envsnap.failure.hangs import logged_hang
from envsnap.failure.lines import LogLine, learn_prefixes, plain, unwrap
from envsnap.failure.pytest_report import FailedTest, failed_test
from envsnap.failure.ranking import PossibleCause, Rank, choose
from envsnap.failure.scanning import (
    CRASH_SIGNS,
    ENDING,
    TRACEBACK_HEADER,
    line_end,
    lines_containing,
)
from envsnap.failure.tracebacks import Tracebacks
from envsnap.failure.weighing import weigh
from envsnap.model.failure import Failure

_SIGNS = (TRACEBACK_HEADER, '", line ', "fatal", *CRASH_SIGNS, *SIGNS, *ENGINE_DIED)
_LINES_BEFORE = 8  # Read before a traceback, for what introduces it.
_TAIL_CHARACTERS = 100_000
_GPU_ERROR = re.compile(
    r"device-side assert|CUBLAS_STATUS_|CUDNN_STATUS_|launch failure|^Assertion `.*` f"
)
_KERNEL_ASSERTION = re.compile(r"Assertion `(.{1,500}?)` failed")


def root_cause(log: str) -> Failure | None:
    """The error that the others follow from, or None for a healthy log."""
    return choose(find_candidates(plain(log)))


def find_candidates(text: str, breaks: Sequence[int] = ()) -> list[PossibleCause]:
    """All that may be the root cause of a log without colour codes.

    `breaks` are the lines at which one pasted excerpt ends and another begins.
    """
    tracebacks, endings, diagnostics = Tracebacks(), Endings(), Diagnostics()
    learnt = learn_prefixes(text)
    readers = (tracebacks, endings, diagnostics)
    for line in _lines_that_matter(text, learnt, lambda at: any(r.is_waiting(at) for r in readers)):
        if not tracebacks.feed(line):
            endings.feed(line)
            diagnostics.feed(line)
    candidates = [*candidates_of(tracebacks.found), *endings.found]
    candidates.sort(key=lambda candidate: candidate.line)
    if hang := logged_hang(last_lines(text)):
        candidates.append(PossibleCause(hang, Rank.WAITING))
    diagnostics.explain(candidates)
    _add_kernel_assertion(candidates, text)
    candidates = weigh(with_compiler_output(candidates), text, breaks)
    test = failed_test(text, learnt)
    return _with_failed_test(candidates, test, text) if test else candidates


def cut_traceback(log: str, needs_header: bool) -> Failure | None:
    """The first traceback that ends before its error, as an exception of unknown class."""
    tracebacks = Tracebacks()
    text = plain(log)
    for line in _lines_that_matter(text, learn_prefixes(text), tracebacks.is_waiting):
        tracebacks.feed(line)
    for cut in tracebacks.cut_off:
        if cut.line.level not in ("WARNING", "DEBUG") and (cut.has_header or not needs_header):
            message = "The traceback is cut off before its error"
            frames, at = tuple(cut.frames), cut.line.number
            return Failure("exception", None, message, frames, log_line=at, probable=True)
    return None


def last_lines(text: str) -> list[LogLine]:
    """The end of a log, unwrapped."""
    start = text.rfind("\n", 0, max(len(text) - _TAIL_CHARACTERS, 0)) + 1
    first = text.count("\n", 0, start) + 1
    raws = list(enumerate(text[start:].split("\n"), first))[-400:]
    learnt = learn_prefixes(text[-_TAIL_CHARACTERS:])
    return [line for at, raw in raws for line in unwrap(raw[-_TAIL_CHARACTERS:], at, learnt)]


def _lines_that_matter(
    text: str, learnt: re.Pattern[str] | None, is_waiting: Callable[[int], bool]
) -> Iterator[LogLine]:
    """The lines with a sign, a few before each, and those after it while a reader waits."""
    position, number = 0, 1
    at_the_end = lines_containing(text, ENDING_SIGNS, max(len(text) - ENDING, 0))
    for sign_start, sign_end in sorted((*lines_containing(text, _SIGNS), *at_the_end)):
        start = sign_start
        for _ in range(_LINES_BEFORE if text.find(TRACEBACK_HEADER, start, sign_end) >= 0 else 0):
            if start > position:
                start = max(text.rfind("\n", position, start - 1) + 1, position)
        if start > position:
            number += text.count("\n", position, start)
            position = start
        while position < len(text) and (position <= sign_start or is_waiting(number)):
            end = line_end(text, position)
            yield from unwrap(text[position:end], number, learnt)
            position, number = end + 1, number + 1


def _add_kernel_assertion(candidates: Sequence[PossibleCause], text: str) -> None:
    """A kernel prints its failed assertion, and some later call to the GPU then raises."""
    on_gpu = [c for c in candidates if _GPU_ERROR.search(c.failure.message[:500])]
    spans = lines_containing(text, ("], thread: [",))[:1000] if on_gpu else []
    # Threads print in any order, and some into one another's lines.
    said = sorted(found[1] for a, b in spans if (found := _KERNEL_ASSERTION.search(text, a, b)))
    for assertion, _ in Counter(said).most_common(1):
        for candidate in on_gpu:
            candidate.failure = replace(candidate.failure, kernel_assertion=assertion)


def _with_failed_test(
    candidates: list[PossibleCause], test: FailedTest, text: str
) -> list[PossibleCause]:
    """The test's error is the cause, unless it only passes on one that its output shows."""
    inside = [c for c in candidates if test.first_line <= c.line <= test.last_line]
    if test.error:
        own = list(candidates_of([test.error]))
        quoted = [c for c in inside if c.rank is Rank.SPECIFIC and c.failure.frames]
        if own and own[0].failure.exception != "SyntaxError" and quoted:
            own = quoted  # A child's traceback, in the error's message.
    else:
        own = sorted(inside, key=lambda candidate: candidate.rank)
    if not own:
        return candidates
    others = [c for c in candidates if not test.first_line <= c.line <= test.last_line]
    if own[0].rank is Rank.SPECIFIC:
        others = [c for c in others if c.failure.kind == "signal" and c.rank is Rank.SPECIFIC]
    failed = PossibleCause(replace(own[0].failure, test=test.name), own[0].rank)
    _add_kernel_assertion([failed], text)
    return [*others, failed]
