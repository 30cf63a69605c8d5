"""What a search found."""

from envsnap.bisect.search import Result
from envsnap.model.finding import Difference
from envsnap.model.record import Record


class Culprit(Record, frozen=True):
    field: str
    good: str | None
    bad: str | None


class Trial(Record, frozen=True):
    candidate: str
    result: Result
    reason: str
    bundle: str | None = None  # Of its run.
    ran: bool = True


class Answer(Record, frozen=True):
    """With no culprits, `summary` says why none was found."""

    summary: str
    culprits: tuple[Culprit, ...] = ()
    exact: bool = True  # False: skips hide the boundary, and the culprit is a range.
    link: str | None = None
    not_tested: tuple[Difference, ...] = ()
    curl: tuple[str, ...] = ()


class Bisection(Record, frozen=True):
    answer: Answer
    trials: tuple[Trial, ...]
    folder: str  # Holds each run's bundle.
    resumed: int = 0  # Runs that an earlier start of this search had made.
    bundle: str | None = None  # With only the requests that are needed.

    @property
    def runs(self) -> int:
        return sum(trial.ran for trial in self.trials)

    @property
    def skipped(self) -> tuple[Trial, ...]:
        return tuple(trial for trial in self.trials if trial.result == "skip")

    @property
    def exit_code(self) -> int:
        return 0 if self.answer.culprits else 4


class NotFound(Exception):
    """An end is not what the search took it for."""
