"""A recording on a terminal."""

from collections.abc import Iterable, Sequence

from envsnap.diagnose.findings import diagnose
from envsnap.model.snapshot import Recording
from envsnap.render.cause import cause_section, findings_section
from envsnap.render.differences import nodes_section
from envsnap.render.machine_facts import versions_section
from envsnap.render.run_facts import (
    command_section,
    knowledge_section,
    metrics_section,
    requests_section,
)
from envsnap.render.section import Line, Section, Tone, laid_out, plain
from envsnap.render.stacks import stacks_section
from envsnap.render.timeline import BARS, timeline_section
from envsnap.render.topology import topology_section
from envsnap.text import one_line

_STYLES: dict[Tone, str] = {
    "plain": "",
    "alert": "bold red",
    "warning": "yellow",
    "good": "green",
    "quiet": "dim",
}
# Only titles start a line, so recorded text cannot pass for one.
_INDENT = "  "
_DRAWN_IN_ASCII = str.maketrans(BARS + "│●○…", "_.-=+*#@|+-~")


def print_recording(recording: Recording, source: Sequence[Line] = ()) -> None:
    """`source` says where the recording came from, and who signed it."""
    snapshot = recording.snapshot
    print_sections(
        [
            cause_section(recording),
            findings_section(diagnose(recording)),
            nodes_section(snapshot),
            stacks_section(snapshot),
            command_section(snapshot),
            versions_section(snapshot),
            topology_section(snapshot.machine),
            timeline_section(snapshot),
            requests_section(snapshot),
            metrics_section(snapshot),
            knowledge_section(snapshot),
            Section("Source", source),
        ]
    )


def summary_lines(recording: Recording) -> list[str]:
    """The root cause and the findings, as inert plain text."""
    rows = []
    for section in (cause_section(recording), findings_section(diagnose(recording))):
        if section.lines:
            rows += [section.title, *((_INDENT + row).rstrip() for row in plain(section.lines))]
    return rows


def print_sections(sections: Iterable[Section], *, stderr: bool = False) -> None:
    """Print those that have lines."""
    from rich.segment import Segment, Segments
    from rich.style import Style

    from envsnap.render.console import console

    out = console(stderr=stderr)
    styles = {tone: Style.parse(style) for tone, style in _STYLES.items()}
    title_style, label_style = Style(bold=True), Style(color="cyan")
    ascii_only = out.options.ascii_only
    segments: list[Segment] = []
    for section in sections:
        if not section.lines:
            continue
        segments += [Segment.line()] if segments else []
        segments += [Segment(one_line(section.title), title_style), Segment.line()]
        for line in laid_out(section.lines, min(out.width, 120) - 4 if out.is_terminal else None):
            if line.label or line.text:
                segments += [Segment(_INDENT), Segment(line.label, label_style)]
            text = line.text.translate(_DRAWN_IN_ASCII) if ascii_only else line.text
            segments += [Segment(text, styles[line.tone]), Segment.line()]
    out.print(Segments(segments), crop=False, end="")
