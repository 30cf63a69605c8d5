"""What diagnosis and comparison conclude. Both are computed on reading, and never stored."""

from envsnap.model.record import Record


class Finding(Record, frozen=True):
    id: str
    summary: str
    evidence: tuple[str, ...]
    advice: str
    note: bool = False  # Worth knowing, but not tied to the failure.


class Difference(Record, frozen=True):
    field: str  # "packages.numpy", "command.env.FOO"
    a: str | None
    b: str | None
    why: str | None = None  # Why it is a likely culprit, or why one side is unknown.
