"""The two ways in which a replay stops short of a run."""

from envsnap.errors import EnvsnapError


class Refused(EnvsnapError):
    """A guard, a missing consent or a bad option forbids it."""


class CannotRun(EnvsnapError):
    """It could not be built or started, so the verdict is inconclusive."""

    exit_code = 4
