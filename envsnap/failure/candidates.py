"""A possible root cause, and how strong its claim is."""

from dataclasses import dataclass
from enum import IntEnum

from envsnap.model.failure import Failure


class Rank(IntEnum):
    """The lowest wins, and among equals the earliest."""

    SPECIFIC = 0
    NOTICE = 1  # Another program's word on a death: "Segmentation fault (core dumped)".
    SURVIVED = 2  # The program seems to have gone on.
    QUOTED_CAUSE = 3  # An error line whose traceback was cut off, before its effects.
    EFFECT = 4  # A wrapper, or the complaint of a process whose peer died.
    DEATH = 5  # "died unexpectedly", and nothing else.
    USAGE = 6
    KILLED = 7
    WAITING = 8
    REFUSED = 9  # A bad request, which the server answered with 4xx.
    INTERRUPT = 10
    QUOTED = 11  # An error line on its own.


@dataclass
class Candidate:
    failure: Failure
    rank: Rank
    # It shows a failure whatever the exit status: a crash, an engine's death, a failed request.
    decisive: bool = False
    logged: bool = False  # Its line has a level or a label, so no person wrote it.

    @property
    def line(self) -> int:
        return self.failure.log_line or 0
