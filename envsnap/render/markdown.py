"""The text to paste into an issue. All recorded text stands in fences, where nothing is markup."""

import re
from collections.abc import Sequence

from envsnap.diagnose.findings import diagnose
from envsnap.model.snapshot import Recording
from envsnap.render.cause import cause_section, findings_section
from envsnap.render.machine_facts import packages_section, versions_section
from envsnap.render.run_facts import command_section, knowledge_section
from envsnap.render.section import Line, Section, clipped, plain

_WIDTH = 100


def markdown(recording: Recording, source: Sequence[Line] = ()) -> str:
    snapshot = recording.snapshot
    parts = [
        _shown(cause_section(recording), 5_000),
        _shown(findings_section(diagnose(recording)), 7_000),
        _shown(command_section(snapshot), 5_000),
        _shown(versions_section(snapshot), 3_000),
        _folded(packages_section(snapshot.machine), 12_000),
        _folded(knowledge_section(snapshot), 3_000),
        _folded(Section("Source", source), 1_000),
    ]
    return "\n".join(filter(None, parts))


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
        # GitHub's parser counts a fence's length only up to 255, so long runs are cut.
        shown = re.sub("`{9,}", "````````...", clipped(row, 600))
        budget -= len(shown.encode()) + 1
        if budget < 0:
            kept.append(f"[... {len(rows) - len(kept):,} more lines are in the bundle]")
            break
        kept.append(shown)
    body = "\n".join(kept)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}text\n{body}\n{fence}\n"
