"""Sorts a post's lines into environment, packages, commands, code, output and prose."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from envsnap.failure.marks import TRACEBACK_MARK
from envsnap.reports import shapes
from envsnap.reports.code import Snippet, find_snippets
from envsnap.reports.environment import Environment, find_environments
from envsnap.reports.manifests import find_manifests
from envsnap.reports.own import Stated, reworded
from envsnap.reports.packages import Listing, read_listed, read_lists
from envsnap.reports.paste import Line
from envsnap.reports.typed import Typed, find_typed

_LEAD_IN = 20  # Lines before the first that is surely output, which may be output too.


@dataclass
class Chunk:
    """A stretch of program output."""

    places: list[int]
    text: str


@dataclass
class Outline:
    lines: Sequence[Line]
    environments: list[Environment]
    listing: Listing
    commands: list[Typed]
    snippets: list[Snippet]
    chunks: list[Chunk]
    rows: list[str]  # Every line that is not surely output.
    prose: list[str]
    stated: Stated

    @property
    def has_facts(self) -> bool:
        """Whether a tool printed any of it."""
        printed = any(block.is_printed for block in self.environments)
        return bool(printed or self.chunks or self.listing.kinds)

    @property
    def has_report(self) -> bool:
        typed_versions = any(len(block.fields) > 1 for block in self.environments)
        runnable = any(snippet.call or snippet.is_whole for snippet in self.snippets)
        return self.has_facts or typed_versions or runnable or any(c.is_sure for c in self.commands)


def outline_of(lines: Sequence[Line]) -> Outline:
    lines, stated = reworded(lines)
    output = [bool(line.text) and _is_output(line) for line in lines]
    environments = find_environments(lines, output)
    taken = {place for block in environments if block.is_printed for place in block.places}

    def skipped() -> list[bool]:
        return [
            is_output or at in taken or lines[at].is_bulk or _is_source(lines, at)
            for at, is_output in enumerate(output)
        ]

    listing = Listing()
    if main := next((block for block in environments if block.is_printed), None):
        read_listed(main.listed, listing)
    read_lists(lines, skipped(), listing)
    taken |= listing.places
    commands = [*find_typed(lines, skipped()), *find_manifests(lines, skipped())]
    taken.update(place for c in commands if not c.prompted for place in c.places)
    snippets = find_snippets(lines, skipped())
    taken.update(place for snippet in snippets for place in snippet.places)
    chunks = list(_chunks(lines, output, taken))
    taken.update(place for chunk in chunks for place in chunk.places)
    return Outline(
        lines=lines,
        stated=stated,
        environments=environments,
        listing=listing,
        commands=commands,
        snippets=snippets,
        chunks=[chunk for chunk in chunks if not _is_collectors(chunk, environments)],
        rows=[line.text.strip()[:1000] for at, line in enumerate(lines) if not output[at]],
        prose=[line.text for at, line in enumerate(lines) if at not in taken and line.text],
    )


def _is_output(line: Line) -> bool:
    if not line.is_bulk:
        return shapes.is_output(line.text)
    sample = line.text[:100_000].split("\n")[:200]
    return any(map(shapes.is_output, sample)) or TRACEBACK_MARK in line.text


def _is_source(lines: Sequence[Line], at: int) -> bool:
    """The line that a traceback quotes under a frame."""
    above = lines[at - 1].text if at else ""
    return above.lstrip().startswith('File "')


def _chunks(lines: Sequence[Line], output: Sequence[bool], taken: set[int]) -> Iterator[Chunk]:
    def stretch(at: int) -> int | None:
        text = lines[at].text
        is_own = output[at] or _is_source(lines, at)
        if at in taken or (not is_own and (shapes.is_heading(text) or shapes.is_personal(text))):
            return None
        return lines[at].block

    for block, group in groupby(range(len(lines)), stretch):
        places = list(group)
        first = next((at for at in places if output[at]), None)
        if block is None or first is None:
            continue
        start = places[0] if lines[first].fenced else _start(lines, places[0], first)
        kept = [at for at in places if at >= start]
        text = textwrap.dedent("\n".join(lines[at].text for at in kept)).strip("\n")
        blank = next(number for number, at in enumerate(kept) if lines[at].text)
        yield Chunk(kept[blank:], text)


def _start(lines: Sequence[Line], earliest: int, first: int) -> int:
    """Outside a fence, output starts at a prompt, or after the sentence that introduces it."""
    for at in range(earliest, first):
        if shapes.after_prompt(lines[at].text):
            return at
    start = first
    while start > max(earliest, first - _LEAD_IN):
        above = lines[start - 1].text
        if (
            not above
            or above.startswith("[Bug")
            or re.search(r"(?:[:：。]|[^.]\.|^-+)$", above[-9:])
        ):
            break
        start -= 1
    return start


def _is_collectors(chunk: Chunk, environments: Sequence[Environment]) -> bool:
    """What importing vLLM printed while the environment was being collected."""
    starts = [block.places[0] for block in environments if block.is_printed]
    follows = any(0 < start - chunk.places[-1] < 3 for start in starts)
    is_inside = any(b.places[0] < chunk.places[0] < b.places[-1] for b in environments)
    is_run = re.search(r"Traceback|Error|pid=|API server|LLM engine|Killed|error:", chunk.text)
    return (follows or is_inside) and len(chunk.places) < 30 and not is_run
