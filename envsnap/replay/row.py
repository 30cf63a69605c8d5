"""One line of a plan."""

from envsnap.model.record import Record
from envsnap.replay.options import Guard


class Row(Record, frozen=True):
    field: str  # "python.version", "packages.numpy", "command.env.LD_PRELOAD"
    recorded: str | None
    replayed: str | None
    why: str = ""
    gap: bool = False  # It could explain a failure that does not reproduce.
    attention: bool = False  # Code of the reporter's choosing runs, or a guard is lifted.
    needs: Guard | None = None  # The replay is refused unless this is allowed.
    mention: bool = False  # No gap, but the verdict's reason names it.
