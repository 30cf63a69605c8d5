"""Joins a report's program output into one log, and finds its failure and the run that had it."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from envsnap.engines.signs import STARTING
from envsnap.failure.effects import CLIENT_ERRORS, may_be_effect
from envsnap.failure.lines import peel, plain
from envsnap.failure.ranking import PossibleCause, choose
from envsnap.failure.root_cause import cut_traceback, find_candidates, root_cause
from envsnap.failure.scanning import lines_containing
from envsnap.model.failure import Failure
from envsnap.reports.outline import Outline, OutputBlock
from envsnap.reports.quoted import answered_error, bare_error, buried_error, is_named, quoted_error

_FAILS = re.compile(r"(?i)error|exception|\bfail|crash|报错")
_COLLECTOR = re.compile(r"""(?:collect|check)[._]env(?:\.py", line|')""")


class PastedLog(NamedTuple):
    """All the program output of a report, and its failure."""

    text: str
    pasted: set[str]  # The lines of the paste that it was made from.
    failure: Failure | None
    lead_up: Sequence[int] = ()  # The places in the paste of the failure's block, up to it.

    @property
    def failing_run(self) -> str:
        """The part that the failing server printed, where several were pasted."""
        failed_at = (self.failure and self.failure.log_line) or 0
        begins, number, stage, said = 0, 1, -1, ""
        for start, end in lines_containing(self.text, STARTING):
            line = self.text[start:end]
            sign = next(sign for sign in STARTING if sign in line)
            # Each of a server's workers repeats its version and model, which end before this.
            now, says = STARTING[sign], re.split("tokenizer", line.partition(sign)[2])[0]
            if now < stage or (now == stage and says != said):
                number += self.text.count("\n", begins, start)
                if number > failed_at:
                    return self.text[begins : start if failed_at else None]
                begins = start
            stage, said = now, says
        return self.text[begins:]


def read_log(outline: Outline) -> PastedLog:
    """The report's log. Only if it shows no failure is one taken from the rest of the text."""
    own = [block for block in outline.output if not _COLLECTOR.search(block.text, 0, 2**16)]
    log = _joined(own, outline)
    # A summary's log is an excerpt, which may not show what the whole run did.
    if stated := outline.summary.failure:
        return log if _agree(stated, log.failure) else log._replace(failure=stated)
    if log.failure:
        return log
    error = quoted_error(outline.prose)
    is_new = error and not any(error[:40] in block.text for block in outline.output)
    if error := (error if is_new else answered_error(outline.rows)) or buried_error(outline, own):
        return _joined([*own, OutputBlock([], error)], outline)
    if len(own) < len(outline.output):  # The collector's crash counts only when there is no other.
        whole = _joined(outline.output, outline)
        if whole.failure and _is_the_reported(whole.failure, outline):
            return whole
    texts = [line.text for line in outline.lines]
    if not outline.has_report and (failure := root_cause("\n".join(texts))):  # Of no known shape.
        return PastedLog("\n".join(texts), set(texts), failure)
    failure = bare_error(outline, own, log.pasted)
    if failure is None and outline.is_written:
        # Frames alone may be a stack that shows where a program is slow or stuck.
        failure = cut_traceback(log.text, needs_header=not _FAILS.search(outline.title))
    return log._replace(failure=failure)


def _is_the_reported(failure: Failure, outline: Outline) -> bool:
    """A script that collects the environment is often too new or too old for the engine."""
    is_own = any(re.search("(?:collect|check)_env", frame.file) for frame in failure.frames[-1:])
    title = outline.title
    return not (title and is_own) or "_env" in title or is_named(failure, title)


def _reported(text: str, blocks: Sequence[OutputBlock], outline: Outline) -> Failure | None:
    """The root cause. Of errors that do not follow from one another, the title says which."""
    title, ends = outline.title, list(accumulate(block.text.count("\n") + 2 for block in blocks))
    candidates = find_candidates(plain(text), ends if outline.is_written else ())
    best = choose(candidates)
    if best is None or not title or is_named(best, title):
        return best
    line = best.log_line or 0
    for other in candidates:
        is_apart = other.line < line or bisect_left(ends, other.line) != bisect_left(ends, line)
        if is_apart and _stands_alone(other) and is_named(other.failure, title):
            return choose([other])
    return best


def _stands_alone(candidate: PossibleCause) -> bool:
    failure = candidate.failure
    if failure.kind != "exception" or not failure.message or failure.exception in CLIENT_ERRORS:
        return False
    return not may_be_effect(failure)


def _agree(stated: Failure, found: Failure | None) -> bool:
    if found is None or found.kind != stated.kind or len(found.frames) < len(stated.frames):
        return False
    same_type = stated.kind != "exception" or found.exception == stated.exception
    return same_type and found.message.split()[:40] == stated.message.split()[:40]


def _joined(blocks: Sequence[OutputBlock], outline: Outline) -> PastedLog:
    text = "".join(f"{block.text}\n\n" for block in blocks).removesuffix("\n")
    failure = _reported(text, blocks, outline)
    pasted = {outline.lines[at].text for block in blocks for at in block.places}
    remaining = (failure and failure.log_line) or 0
    for block, following in pairwise([*blocks, OutputBlock([], "")]):
        length = block.text.count("\n") + 2
        if failure and 0 < remaining <= length:
            # In the log only a blank line parts two blocks, so a message may run on into the next.
            start = peel(following.text[:200].partition("\n")[0]).text.strip()
            if start and "\n\n" in failure.message:
                own = re.split(rf"\n\n\s*{re.escape(start)}", failure.message)[0]
                failure = replace(failure, message=own)
            return PastedLog(text, pasted, failure, block.places[:remaining])
        remaining -= length
    return PastedLog(text, pasted, failure)
