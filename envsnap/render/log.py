"""The part of a log that is worth a place in a summary."""

from envsnap.model.snapshot import Recording
from envsnap.render.section import Line, Section, clipped


def log_rows(recording: Recording) -> list[str]:
    """As `Failure.log_line` counts them."""
    log = recording.log
    return log.removesuffix("\n").split("\n") if log else []


def last_state(row: str) -> str:
    """What a terminal would have left of a line that a progress bar redrew."""
    return row.rstrip("\r").rpartition("\r")[2]


def excerpt_section(recording: Recording, size: int) -> Section:
    """About `size` bytes that lead up to the root cause, or else to the log's end."""
    rows, failure = log_rows(recording), recording.snapshot.failure
    cause = failure.log_line if failure and failure.log_line else None
    end = min(len(rows), max(0, cause) + 3) if cause else len(rows)
    lines: list[Line] = []
    for row in reversed(rows[max(0, end - 120) : end]):
        shown = clipped(last_state(row), 500)
        size -= len(shown.encode()) + 1
        if size < 0:
            break
        lines.insert(0, Line(shown))
    return Section("Log up to the root cause" if cause else "End of the log", lines)
