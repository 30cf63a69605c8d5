"""Errors that a log shows without a traceback, and how far their messages go on."""

import re

from msgspec.structs import replace

from envsnap.failure.lines import LogLine
from envsnap.failure.messages import begins_other_output, indent, split_error
from envsnap.failure.ranking import PossibleCause, Rank

_MOST_LINES = 30
_REPR = re.compile(r"""([A-Za-z_]\w{0,80}Error)\((['"])(.*)\2\)$""")
_LEAD = re.compile(r"(?i)[^`{]{0,80}?\b(?:error|exception|failed)[\w ]{0,40}: (?:\[rank\d+\]: )?")
_OF_A_STACK = re.compile(
    r'[\^~]{2}|File "|(?:at|in) \S*/|[-=]> |→|\.\.\.$|NoneType: None|[\w\[\]]+\.\w+\('
)
_LISTS_ERRORS = re.compile(r"\d validation errors? for \S+\s*$")
_OPEN_END = (":", ",", "{", "[", "(")


def lone_error(text: str) -> tuple[str, str, Rank] | None:
    """The class and message of an error that a line shows without a traceback."""
    if found := _REPR.match(text):
        return found[1], found[3], Rank.QUOTED
    if (error := split_error(text)) and error[0] != "Error":
        return *error, Rank.QUOTED
    lead = _LEAD.match(text)
    error = split_error(text[lead.end() :]) if lead else None
    return (*error, Rank.MENTIONED) if error and error[1] and error[0] != "Error" else None


class OpenMessage:
    """A failure's message, which may go on below its first line.

    With no traceback to say that an error is being printed, a line must show that it belongs.
    """

    def __init__(self, candidate: PossibleCause, line: LogLine) -> None:
        self._candidate = candidate
        self._first = self._last = line
        self._has_class = candidate.failure.kind == "exception"
        # Then its whole paragraph follows.
        is_heading = line.text.rstrip().endswith(_OPEN_END) or _LISTS_ERRORS.search(line.text)
        self._announced = self._has_class and bool(is_heading)

    def is_waiting(self, number: int) -> bool:
        """Whether line `number` could go on with the message."""
        may_skip = not self._has_class and self._last.text.rstrip().endswith(":")
        return number <= min(self._last.number + 1 + may_skip, self._first.number + _MOST_LINES)

    def take(self, line: LogLine) -> bool:
        """Whether the line was added to the message."""
        failure, text = self._candidate.failure, line.text.strip()
        joint = self._joint(line, text) if text and self.is_waiting(line.number) else None
        if joint is None:
            return False
        message = f"{failure.message}{joint}{text.lstrip('│╰─▶├ ')[:1000]}".strip()
        self._candidate.failure, self._last = replace(failure, message=message), line
        return True

    def _joint(self, line: LogLine, text: str) -> str | None:
        first, above = self._first, self._last.text.rstrip()
        if text.startswith(("│", "├─▶", "╰─▶")):  # As uv gives its reasons.
            return " "
        if not self._has_class and above.endswith(":") and not begins_other_output(text):
            return None if line.level and line.place != first.place else " "
        if line.prefixes > first.prefixes or begins_other_output(text):
            return None
        is_same_record = bool(line.place) and line.place == first.place
        if line.process not in ("", first.process) or (line.level and not is_same_record):
            return None
        joint = "\n" if self._has_class else " "
        if self._announced or above.endswith(_OPEN_END):
            return joint
        if split_error(text) or _OF_A_STACK.match(text):
            return None
        if indent(line.text) > indent(first.text) or is_same_record:
            return joint
        # A sentence that a person wrapped.
        is_cut = len(above) > 40 and above[-1].isalpha() and not first.prefixes
        return " " if is_cut and re.match(r"""[a-z]+[ .,]|['"`(]|[a-z]\w*[A-Z]""", text) else None
