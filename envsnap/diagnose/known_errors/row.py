"""One known error, as a rule."""

from envsnap.diagnose.advice import Advice, names_a_flag
from envsnap.diagnose.case import Case, Found
from envsnap.diagnose.links import Link
from envsnap.model.record import Record


class KnownError(Record, frozen=True):
    """One row."""

    id: str
    summary: str
    advice: Advice
    says: tuple[str, ...]  # The error holds one of these; " ... " stands for any text.
    link: Link
    within: tuple[str, ...] = ()  # In the "file:function" of where it was raised.
    logged: tuple[str, ...] = ()  # Anywhere in the log, where the error alone says too little.
    unless: tuple[str, ...] = ()  # Words of the error that make it another.
    unless_at: str | None = None  # In a source line where the words mean something else.
    platforms: tuple[str, ...] = ()  # If it holds only on some.
    is_vague: bool = False

    def __call__(self, case: Case) -> Found | None:
        """The row as a rule."""
        quote = case.says(*self.says)
        if not quote or case.says(*self.unless):
            return None
        if self.platforms and case.platform not in self.platforms:
            return None
        place = case.place(*self.within, innermost=True)
        line = (case.frames[-1].source if case.frames else None) or ""
        if (self.within and not place) or (self.unless_at and self.unless_at in line):
            return None
        logged = case.logged(*self.logged)
        if self.logged and not logged:
            return None
        if case.has_no_engine and names_a_flag(self.advice):
            return None
        evidence = (quote, place, logged)
        return Found(self.summary, evidence, self.advice, self.link, is_vague=self.is_vague)
