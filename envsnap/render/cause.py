"""The root cause and the findings, which every output starts with."""

import re
from collections.abc import Sequence

from envsnap.diagnose.findings import explains, settles
from envsnap.diagnose.missing import missing
from envsnap.model.failure import Failure, Frame
from envsnap.model.finding import Finding
from envsnap.model.snapshot import LOG_MEMBER, Recording, Snapshot
from envsnap.render.section import Line, Section, at_most, joined, unclipped
from envsnap.text import one_line

_FRAMES_SHOWN = 4
# A longer message is folded: only this much of its start and of its end is shown at first.
_MESSAGE_LINES, _MESSAGE_CHARACTERS = (8, 4), (600, 200)


def kind_name(failure: Failure) -> str:
    """The exception's class, or else how the run ended."""
    name = {
        "exception": failure.exception or "Exception",
        "signal": f"Killed by {failure.signal or 'a signal'}",
        "hang": "Hang",
        "oom-kill": "Killed for lack of memory",
        "exit": "Exited" if failure.exit_code is None else f"Exit status {failure.exit_code}",
    }[failure.kind]
    return f"{name} (probably)" if failure.probable else name


def headline(failure: Failure, limit: int = 200) -> str:
    """The failure on one line."""
    return one_line(joined(kind_name(failure), failure.message[: 4 * limit], by=": "), limit)


def frame_text(frame: Frame) -> str:
    """A frame on one line, without the folder that its package was installed in."""
    file = frame.file.rpartition("-packages/")[2]
    _, is_standard, below = file.rpartition("/lib/python3.")
    file = f"python3.{below}" if is_standard else file
    place = f"{file}:{frame.line}" if frame.line else file
    return one_line(f"{place} in {frame.function}" + (" (native)" if frame.native else ""), 300)


def _message(failure: Failure) -> str:
    return joined(kind_name(failure), failure.message, by=": ")


def _folded_message(failure: Failure, whole_in: str) -> list[Line]:
    text = _message(failure)
    rows = text.split("\n")
    start = "\n".join(rows[: _MESSAGE_LINES[0]])[: _MESSAGE_CHARACTERS[0]]
    end = "\n".join(rows[-_MESSAGE_LINES[1] :])[-_MESSAGE_CHARACTERS[1] :]
    # Whole words, unless there are none.
    start = (
        re.sub(r"(?<=\S) \S{1,60}\Z", "", start) if len(start) == _MESSAGE_CHARACTERS[0] else start
    )
    end = re.sub(r"\A\S{1,60} ", "", end) if len(end) == _MESSAGE_CHARACTERS[1] else end
    hidden = len(text) - len(start) - len(end)
    if len(rows) <= sum(_MESSAGE_LINES) + 1 and len(text) <= 1.5 * sum(_MESSAGE_CHARACTERS):
        return [Line(row, tone="alert", prose=True) for row in rows]
    fold = Line(f"[... {hidden:,} more characters: {whole_in} ...]", tone="quiet", prose=True)
    return [Line(start, tone="alert", prose=True), fold, Line(end, tone="alert", prose=True)]


def whole_cause_section(failure: Failure | None) -> Section:
    """Every frame and the whole message, if `cause_section` had to fold any of that."""
    title = "The root cause in full"
    if failure is None:
        return Section(title, [])
    is_folded = any(line.tone == "quiet" for line in _folded_message(failure, ""))
    if not is_folded and len(failure.frames) <= _FRAMES_SHOWN:
        return Section(title, [])
    lines = []
    for frame in failure.frames:
        lines.append(Line(frame_text(frame), tone="quiet"))
        lines += [Line(f"    {frame.source}")] if frame.source else []
    return Section(title, lines + unclipped(_message(failure)))


def cause_section(recording: Recording, whole_in: str = "`show --all` has them") -> Section:
    """The root cause, in brief. `whole_in` says where the rest of a long message is."""
    failure = recording.snapshot.failure
    if failure is None:
        return Section("Root cause", [Line(_why_none(recording), prose=True)])
    lines = _folded_message(failure, whole_in)
    # Of the native frames, only the innermost: the Python that called them says more.
    frames = [frame for frame in failure.frames[:-1] if not frame.native] + [*failure.frames[-1:]]
    innermost = reversed(frames[-_FRAMES_SHOWN:])
    from envsnap.failure.fingerprint import fingerprint, is_weak  # `collect` has no use for it.

    weak = " (weak: little but the way it ended is known)" if is_weak(failure) else ""
    seen = joined(failure.process, failure.log_line and f"log line {failure.log_line:,}")
    details = [
        Line("\n".join(map(frame_text, innermost)), "at"),
        Line(one_line(failure.kernel_assertion or "", 300), "kernel check"),
        Line(one_line(failure.test or "", 300), "test"),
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
    """Each finding with its evidence, its advice and its source."""
    lines: list[Line] = []
    for finding in findings:
        title = f"{finding.id}{' (note)' if finding.note else ''}: {finding.summary}"
        evidence = [Line(one_line(item, 400), "  evidence", "quiet") for item in finding.evidence]
        lines += [Line("")] if lines else []
        lines += [
            Line(title, tone="plain" if finding.note else "warning", prose=True),
            *at_most(8, evidence, "lines of evidence"),
            Line(finding.advice, "  try", prose=True),
            *([Line(finding.link, "  see", "quiet")] if finding.link else []),
        ]
    return Section("Findings", lines)


def missing_section(snapshot: Snapshot, findings: Sequence[Finding]) -> Section:
    """Where no finding names the cause: what to ask the reporter for, and how."""
    lacking = None if settles(findings) else missing(snapshot)
    if lacking is None:
        return Section("What is missing", [])
    known = "The cause is not known yet" if explains(findings) else "No known cause fits"
    opening = f"{known}. These would help to find it:"
    return Section(
        "What is missing",
        [
            Line(opening if snapshot.failure else "These would show what is wrong:", prose=True),
            Line("\n".join(lacking.facts), "missing"),
            Line(lacking.command, "supply with"),
            *([Line(lacking.otherwise, "or")] if lacking.otherwise else []),
        ],
    )
