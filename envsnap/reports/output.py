"""Joins the program output of a report into one log, and finds its failure."""

from collections.abc import Sequence
from typing import NamedTuple

from envsnap.failure.root_cause import root_cause
from envsnap.model.failure import Failure
from envsnap.reports import shapes
from envsnap.reports.outline import Chunk, Outline
from envsnap.reports.paste import Line
from envsnap.reports.typed import Typed


class Output(NamedTuple):
    log: str
    lines: Sequence[Line]
    failure: Failure | None
    ran: Typed | None  # The command at the last prompt before the failure.


def join_output(outlines: Sequence[Outline]) -> Output:
    chunks = [(chunk, outline) for outline in outlines for chunk in outline.chunks]
    # collect_env's own crash is the failure only when the report shows no other.
    own = [pair for pair in chunks if 'collect_env.py", line' not in pair[0].text]
    if len(own) == len(chunks) or not (output := _joined(own)).failure:
        output = _joined(chunks)
    stated = next((outline.stated.failure for outline in outlines if outline.stated.failure), None)
    # A summary's log is an excerpt, which may not show what the whole run did.
    if stated and not _agree(stated, output.failure):
        return output._replace(failure=stated)
    return output


def _agree(stated: Failure, found: Failure | None) -> bool:
    if found is None or found.kind != stated.kind or len(found.frames) < len(stated.frames):
        return False
    same_type = stated.kind != "exception" or found.exception == stated.exception
    return same_type and found.message.split()[:40] == stated.message.split()[:40]


def _joined(chunks: Sequence[tuple[Chunk, Outline]]) -> Output:
    log = "".join(f"{chunk.text}\n\n" for chunk, _ in chunks).removesuffix("\n")
    failure = root_cause(log)
    lines = [outline.lines[at] for chunk, outline in chunks for at in chunk.places]
    ran = None
    remaining = (failure.log_line or 0) if failure else 0
    for chunk, outline in chunks:
        length = chunk.text.count("\n") + 2
        if 0 < remaining <= length:
            ran = _command_before(chunk.places[:remaining], outline)
        remaining -= length
    return Output(log, lines, failure, ran)


def _command_before(places: list[int], outline: Outline) -> Typed | None:
    prompts = (at for at in reversed(places) if shapes.after_prompt(outline.lines[at].text))
    prompt = next(prompts, None)
    return next(
        (c for c in reversed(outline.commands) if c.prompted and c.places[0] == prompt), None
    )
