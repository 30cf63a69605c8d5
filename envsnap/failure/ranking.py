"""The ranks of a log's errors, and the choice of the root cause among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from msgspec.structs import replace

from envsnap.model.failure import Failure

_MOST_WRAPPERS = 8


class Rank(IntEnum):
    """How strong an error's claim to be the root cause is. The lowest wins, then the earliest."""

    SPECIFIC = 0
    NOTICE = 1  # Another program's word on a death: "Segmentation fault (core dumped)".
    SURVIVED = 2  # The program seems to have gone on.
    QUOTED_CAUSE = 3  # An error line whose traceback was cut off, before its effects.
    EFFECT = 4  # A wrapper, or the complaint of a process whose peer died.
    DEATH = 5  # "died unexpectedly", and nothing else.
    USAGE = 6
    BUILD = 7  # "ninja: build stopped", "Failed building wheel".
    KILLED = 8
    WAITING = 9
    CLIENT = 10  # A client lost its server, or got a 5xx.
    CAUGHT = 11  # Its process went on, and died of another error.
    REFUSED = 12  # A bad request, which the server answered with 4xx.
    INTERRUPT = 13
    QUOTED = 14  # An error line on its own.
    MENTIONED = 15  # An error at the end of another line: "Start failed: KeyError: 'a'".


@dataclass(eq=False)
class PossibleCause:
    """A possible root cause."""

    failure: Failure
    rank: Rank
    # It shows a failure whatever the exit status: a crash, an engine's death, a failed request.
    decisive: bool = False
    logged: bool = False  # Its line has a log level, so its process may have gone on.
    spreads: bool = True  # False if it ended one request, and so no other process.
    run: int = 0  # Equal for errors with no start of a server between them.

    @property
    def line(self) -> int:
        """Where it starts in the log."""
        return self.failure.log_line or 0


def choose(candidates: Sequence[PossibleCause]) -> Failure | None:
    """The strongest candidate, with the errors that it led to."""
    if not candidates:
        return None
    best = min(candidates, key=lambda candidate: (candidate.rank, candidate.line))
    is_cause = best.spreads and best.rank in (Rank.SPECIFIC, Rank.NOTICE, Rank.QUOTED_CAUSE)
    effects = [
        headline(other.failure.exception, other.failure.message)
        for other in candidates
        if is_cause and other.rank is Rank.EFFECT and other.run == best.run
        if other.line > best.line
    ]
    wrappers = tuple(dict.fromkeys((*best.failure.wrappers, *effects)))
    return replace(best.failure, wrappers=wrappers[:_MOST_WRAPPERS])


def headline(exception: str | None, message: str) -> str:
    """An error in one line."""
    first = message.partition("\n")[0][:300]
    return ": ".join(part for part in (exception, first) if part)
