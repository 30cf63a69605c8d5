"""The text to paste into an issue. All recorded text stands in fences, where nothing is markup."""

import re
from collections.abc import Sequence

from envsnap.diagnose.findings import diagnose
from envsnap.model.snapshot import Recording
from envsnap.render.cause import cause_section, findings_section
from envsnap.render.differences import nodes_section
from envsnap.render.log import excerpt_section
from envsnap.render.machine_facts import packages_section, versions_section
from envsnap.render.run_facts import command_section, knowledge_section, requests_section
from envsnap.render.section import Line, Section, clipped, plain
from envsnap.render.stacks import stacks_section
from envsnap.render.timeline import timeline_section
from envsnap.render.topology import topology_section

# GitHub takes 65,536 characters, and the reporter has words to add. Each section below has its
# share of these bytes, so that a huge one cannot push out the others.
_BUDGET = 60_000
_WIDTH = 100


def markdown(recording: Recording, source: Sequence[Line] = ()) -> str:
    snapshot = recording.snapshot
    parts = [
        _shown(cause_section(recording), 4_500),
        _shown(findings_section(diagnose(recording)), 7_000),
        _shown(nodes_section(snapshot), 2_500),
        _shown(command_section(snapshot), 5_000),
        _shown(versions_section(snapshot), 2_500),
        _folded(excerpt_section(recording, 10_000), 11_000),
        _folded(stacks_section(snapshot), 5_000),
        _folded(topology_section(snapshot.machine), 3_000),
        _folded(timeline_section(snapshot), 3_000),
        _folded(requests_section(snapshot), 2_000),
        _folded(packages_section(snapshot.machine), 10_000),
        _folded(knowledge_section(snapshot), 2_500),
        _folded(Section("Source", source), 500),
    ]
    return "\n".join(filter(None, parts))


def markdown_of(sections: Sequence[Section]) -> str:
    """As many of the sections as fit. Their titles must hold no recorded text."""
    parts: list[str] = []
    room = _BUDGET
    for section in sections:
        part = _shown(section, 6_000)
        room -= len(part.encode()) + 1
        if room < 0:
            parts.append(f"And {len(sections) - len(parts):,} more.\n")
            break
        parts.append(part)
    return "\n".join(parts)


def _shown(section: Section, budget: int) -> str:
    return f"### {section.title}\n\n{_fenced(section.lines, budget)}" if section.lines else ""


def _folded(section: Section, budget: int) -> str:
    if not section.lines:
        return ""
    fenced = _fenced(section.lines, budget)
    return f"<details>\n<summary>{section.title}</summary>\n\n{fenced}\n</details>\n"


def _fenced(lines: Sequence[Line], budget: int) -> str:
    """At most `budget` bytes of the lines, which no way of counting characters exceeds."""
    rows = plain(lines, _WIDTH)
    kept: list[str] = []
    for row in rows:
        # The fence must be longer than any run inside it, so a huge run is cut.
        shown = re.sub("`{9,}", "````````...", clipped(row, 600))
        budget -= len(shown.encode()) + 2  # A browser sends each line's end as CR LF.
        if budget < 0:
            kept.append(f"[... {len(rows) - len(kept):,} more lines are left out]")
            break
        kept.append(shown)
    body = "\n".join(kept)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}text\n{body}\n{fence}\n"
