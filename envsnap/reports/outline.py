"""Sorts a post's lines into environment, packages, commands, code, output and prose."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from envsnap.engines.entry import find_entry
from envsnap.failure.scanning import TRACEBACK_HEADER
from envsnap.reports import shapes
from envsnap.reports.code import Snippet, find_snippets
from envsnap.reports.commands import ShellCommand, find_commands
from envsnap.reports.environment import EnvironmentBlock, find_environments, main_environment
from envsnap.reports.manifests import find_manifests
from envsnap.reports.packages import PackageList, read_listed, read_lists
from envsnap.reports.paste import Lines, PastedLine
from envsnap.reports.summary import SummaryFacts, reworded

_ENDS_A_SENTENCE = r"(?:[:：。]|[^.]\.|^-+)$"
_BUILDS = re.compile(r"git (?:clone|checkout) |(?:docker|podman) (?:buildx )?build ")
_FORMS = {"vllm": "your current environment", "sglang": "sgl-project/sglang"}  # In issue forms.
_TAGGED = re.compile(r"\[(?:Bug|Installation|Usage|CI Failure)\]")  # An issue's title.
_LEAD_IN = 20  # Lines before the first that is surely output, which may be output too.


@dataclass
class OutputBlock:
    """A stretch of program output."""

    places: list[int]
    text: str


@dataclass
class Outline:
    """A report's lines, and what was found in them. A place is an index into `lines`."""

    lines: Lines
    environments: list[EnvironmentBlock]
    environment: EnvironmentBlock  # The one that is read.
    packages: PackageList
    commands: list[ShellCommand]
    snippets: list[Snippet]
    output: list[OutputBlock]
    rows: list[str]  # Every line that is not surely output.
    prose: list[str]
    summary: SummaryFacts

    @property
    def has_facts(self) -> bool:
        """Whether a tool printed any of it."""
        return bool(self.environment.is_printed or self.output or self.packages.kinds)

    @property
    def has_report(self) -> bool:
        """Whether it holds anything to read, also if only a person typed it."""
        typed_versions = any(len(block.fields) > 1 for block in self.environments)
        runnable = any(snippet.call or snippet.is_whole for snippet in self.snippets)
        # A mention of `python train.py` in a sentence makes no bug report.
        ran = any(not c.in_prose or find_entry(c.argv).engine != "python" for c in self.commands)
        built = any(re.search(r"(?:docker|podman) (?:buildx )?build .*-", row) for row in self.rows)
        return self.has_facts or typed_versions or runnable or ran or built

    @cached_property
    def is_written(self) -> bool:
        """Whether a person put it together, so that it is more than a program's output."""
        return _is_written(self.lines)

    @cached_property
    def title(self) -> str:
        """The first line of a written report, if that is no part of its body."""
        first = next((line for line in self.lines if line.text), PastedLine(""))
        is_body = first.fenced or shapes.is_heading(first.text) or not self.is_written
        return "" if is_body else first.text[:300]

    @cached_property
    def subject(self) -> str:
        """The engine that it seems to be about. Reports on either often name both."""
        if self.environment.kind == "SGLang check_env":
            return "sglang"
        title, words = "".join(self.rows[:1]).lower(), "\n".join(self.rows).lower()
        return max(_FORMS, key=lambda one: (_FORMS[one] in words, one in title, words.count(one)))


def outline_of(lines: Lines) -> Outline:
    """Give each line to the first reader that knows it. What none takes is prose."""
    lines, summary = reworded(lines)
    output = [bool(line.text) and _is_output(line) for line in lines]
    environments = find_environments(lines, output)
    taken = {place for block in environments if block.is_printed for place in block.places}
    logged = [output[at] or line.is_bulk or _is_source(lines, at) for at, line in enumerate(lines)]

    def skipped() -> list[bool]:
        return [is_logged or at in taken for at, is_logged in enumerate(logged)]

    said = [
        line.text for line, skip in zip(lines, skipped(), strict=True) if line.text and not skip
    ]
    environment, packages = main_environment(environments, said), PackageList()
    read_listed(environment.listed, packages)
    taken |= read_lists(lines, skipped(), packages)
    commands = [*find_commands(lines, skipped()), *find_manifests(lines, skipped())]
    taken.update(place for c in commands if not c.prompted for place in c.places)
    snippets = find_snippets(lines, skipped())
    taken.update(place for snippet in snippets for place in snippet.places)
    chunks = list(_chunks(lines, output, taken))
    for chunk in chunks:  # What follows the last line of output may be its message, or a sentence.
        last = max(at for at in chunk.places if output[at])
        gap = next((at for at in chunk.places if at > last and not lines[at].text), len(lines))
        taken.update(at for at in chunk.places if at < gap)
    taken -= {command.at for command in commands if command.in_prose and not output[command.at]}
    prose = [line for at, line in enumerate(lines) if at not in taken and not line.is_bulk]
    if any(line.text and not line.fenced for line in prose):  # Else all of it was put in a fence.
        prose = [line for line in prose if not line.fenced or _BUILDS.search(line.text, 0, 400)]
    return Outline(
        lines=lines,
        summary=summary,
        environments=environments,
        environment=environment,
        packages=packages,
        commands=commands,
        snippets=snippets,
        output=[chunk for chunk in chunks if not _is_collectors(chunk, environments)],
        rows=[line.text.strip()[:1000] for at, line in enumerate(lines) if not output[at]],
        prose=[line.text for line in prose if line.text],
    )


def _is_written(lines: Lines) -> bool:
    return any(line.fenced or line.text.startswith("### ") for line in lines) or any(
        _TAGGED.match(line.text) for line in lines[:1]
    )


def _is_output(line: PastedLine) -> bool:
    sample = line.text[:100_000].split("\n")[:200]
    return any(map(shapes.is_output, sample)) or (line.is_bulk and TRACEBACK_HEADER in line.text)


def _is_source(lines: Lines, at: int) -> bool:
    """The line that a traceback quotes under a frame."""
    return at > 0 and lines[at - 1].text.lstrip().startswith('File "')


def _chunks(lines: Lines, output: Sequence[bool], taken: set[int]) -> Iterator[OutputBlock]:
    is_written = _is_written(lines)

    def is_persons(at: int) -> bool:
        text = lines[at].text
        # Outside fences, a new paragraph is the reporter's, unless an error has announced it.
        above = [line.text for line in lines[max(at - 2, 0) : at]]
        is_apart = above[1:] == [""] and not above[0].endswith(":") and not lines[at].fenced
        is_next = is_written and is_apart and shapes.is_sentence(text)
        if above and not lines[at].fenced and shapes.comments_on(above[-1], text):
            return True
        return is_next or shapes.is_heading(text) or shapes.is_personal(text)

    def stretch(at: int) -> int | None:
        is_own = output[at] or _is_source(lines, at)
        return None if at in taken or (not is_own and is_persons(at)) else lines[at].block

    for block, group in groupby(range(len(lines)), stretch):
        places = list(group)
        first = next((at for at in places if output[at]), None)
        if block is None or first is None:
            continue
        start = places[0] if lines[first].fenced else _start(lines, places[0], first)
        kept = [at for at in places if at >= start]
        text = "\n".join(lines[at].text for at in kept).strip("\n")
        text = textwrap.dedent(text) if text[0].isspace() else text  # It is slow on a long log.
        blank = next(number for number, at in enumerate(kept) if lines[at].text)
        yield OutputBlock(kept[blank:], text)


def _start(lines: Lines, earliest: int, first: int) -> int:
    """Outside a fence, output starts at a prompt, or after the sentence that introduces it."""
    for at in range(earliest, first):
        if shapes.after_prompt(lines[at].text):
            return at
    start = first
    while start > max(earliest, first - _LEAD_IN):
        above = lines[start - 1].text
        if not above or above.startswith("[Bug") or re.search(_ENDS_A_SENTENCE, above[-9:]):
            break
        start -= 1
    return start


def _is_collectors(chunk: OutputBlock, environments: Sequence[EnvironmentBlock]) -> bool:
    """What importing vLLM printed while the environment was being collected."""
    starts = [block.places[0] for block in environments if block.is_printed]
    follows = any(0 < start - chunk.places[-1] < 3 for start in starts)
    is_inside = any(b.places[0] < chunk.places[0] < b.places[-1] for b in environments)
    is_run = re.search(r"Traceback|Error|pid=|API server|LLM engine|Killed|error:", chunk.text)
    return (follows or is_inside) and len(chunk.places) < 30 and not is_run
