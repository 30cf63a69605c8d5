"""The root cause and the findings, which every output starts with."""

from collections.abc import Sequence

from envsnap.failure.effects import is_effect
from envsnap.failure.fingerprint import fingerprint, is_weak
from envsnap.model.failure import Failure, Frame
from envsnap.model.finding import Finding
from envsnap.model.snapshot import LOG_MEMBER, Recording
from envsnap.render.section import Line, Section, at_most, clipped, joined
from envsnap.text import one_line

_FRAMES_SHOWN = 4
_MESSAGE_LINES = 12


def kind_name(failure: Failure) -> str:
    name = {
        "exception": failure.exception or "Exception",
        "signal": f"Killed by {failure.signal or 'a signal'}",
        "hang": "Hang",
        "oom-kill": "Killed for lack of memory",
        "exit": "Exited" if failure.exit_code is None else f"Exit status {failure.exit_code}",
    }[failure.kind]
    return f"{name} (probably)" if failure.probable else name


def headline(failure: Failure, limit: int = 200) -> str:
    return one_line(joined(kind_name(failure), failure.message[: 4 * limit], by=": "), limit)


def frame_text(frame: Frame) -> str:
    file = frame.file.rpartition("-packages/")[2]
    _, is_standard, below = file.rpartition("/lib/python3.")
    file = f"python3.{below}" if is_standard else file
    place = f"{file}:{frame.line}" if frame.line else file
    return one_line(f"{place} in {frame.function}" + (" (native)" if frame.native else ""), 300)


def cause_section(recording: Recording) -> Section:
    failure = recording.snapshot.failure
    if failure is None:
        return Section("Root cause", [Line(_why_none(recording), prose=True)])
    said = clipped(joined(kind_name(failure), failure.message, by=": "), 20_000).splitlines()
    rows = [Line(clipped(row, 1_200), tone="alert", prose=True) for row in said]
    lines = at_most(_MESSAGE_LINES, rows, "lines")
    # Of the native frames, only the innermost: the Python that called them says more.
    frames = [frame for frame in failure.frames[:-1] if not frame.native] + [*failure.frames[-1:]]
    innermost = reversed(frames[-_FRAMES_SHOWN:])
    weak = " (weak: little but the way it ended is known)" if is_weak(failure) else ""
    seen = joined(failure.process, failure.log_line and f"log line {failure.log_line:,}")
    if is_effect(failure.exception, failure.message):
        hint = "This only says that something else failed. The real error is not in this log."
        lines.append(Line(hint, tone="warning", prose=True))
    details = [
        Line("\n".join(map(frame_text, innermost)), "at"),
        Line(seen, "seen in"),
        Line("\n".join(one_line(wrapper) for wrapper in failure.wrappers[:4]), "led to", "quiet"),
        Line(fingerprint(failure) + weak, "fingerprint", "quiet"),
    ]
    return Section("Root cause", lines + [line for line in details if line.text])


def _why_none(recording: Recording) -> str:
    snapshot = recording.snapshot
    if snapshot.origin == "collect":
        return "None: this is an environment, and no command was run."
    if snapshot.origin == "import":
        return "None found: the text holds no traceback, or other sign of a failure."
    if snapshot.origin == "attach" and not recording.members.get(LOG_MEMBER):
        return "Unknown: there is no log to look for one in."
    return "None: no failure was recorded."


def findings_section(findings: Sequence[Finding]) -> Section:
    lines: list[Line] = []
    for finding in sorted(findings, key=lambda finding: finding.note):
        title = f"{finding.id}{' (note)' if finding.note else ''}: {finding.summary}"
        evidence = [Line(one_line(item, 400), "  evidence", "quiet") for item in finding.evidence]
        lines += [Line("")] if lines else []
        lines += [
            Line(title, tone="plain" if finding.note else "warning", prose=True),
            *at_most(8, evidence, "lines of evidence"),
            Line(finding.advice, "  try", prose=True),
        ]
    return Section("Findings", lines)
