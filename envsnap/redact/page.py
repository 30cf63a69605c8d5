"""Text as the finders read it, and the spans that they mark in it."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Literal, NamedTuple

# "names" are package names, versions and vocabularies: only sure secrets are taken from them.
# In "code" only quoted values can be secrets. Only "output" loses its prompts.
Style = Literal["names", "code", "facts", "output"]
WORD_END = "\x1f"  # Ends a value that may hold spaces, such as one word of argv.
ESCAPED_START = re.compile(r"\\[nrt]|%[0-9A-Fa-f]{2}")  # Its letters are no part of the next word.

_COLOUR = r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|[()][0-9A-B])"
_ESCAPE_BEFORE = re.compile(r"(?:\\[nrt]|%[0-9A-Fa-f]{2}|\\u00[0-9a-f]{2}|\[[0-9;]{1,12}m)\Z")


class Span(NamedTuple):
    start: int
    end: int
    kind: str  # As the closing message names it.
    type: str  # Of its placeholder.
    value: str  # Equal values get equal placeholders.
    form: str = "{}"  # What is written in its place, around the placeholder.


class Page:
    """`text` is `raw` less its colour codes. `lower` has the same offsets, in lower case."""

    def __init__(self, raw: str, style: Style) -> None:
        self.raw = raw
        self.style = style
        # NUL is what UTF-16 puts between letters. Without it, the search is ten times as fast.
        parts = re.split(rf"({_COLOUR}|\x00+)" if "\0" in raw else f"({_COLOUR})", raw)
        self.text = "".join(parts[::2])
        self.lower = self.text.encode("latin-1", "replace").lower().decode("latin-1")
        self._places = array("q", accumulate(map(len, parts[:-1:2])))  # Of the codes, in `text`.
        self._hidden = array("q", accumulate(map(len, parts[1::2]), initial=0))

    def find(self, pattern: str, needle: str = "") -> Iterator[re.Match[str]]:
        """Matches in `lower`. A pattern is fast when it starts with plain characters."""
        return re.finditer(pattern, self.lower) if needle in self.lower else iter(())

    def before(self, position: int, reach: int = 80) -> str:
        """What precedes `position` on its line."""
        return self.text[max(0, position - reach) : position].rpartition("\n")[2]

    def word_before(self, position: int, characters: str, reach: int) -> str:
        """The run of `characters` that ends at `position`."""
        before = self.text[max(0, position - reach) : position]
        return before[len(before.rstrip(characters)) :]

    def after(self, position: int, reach: int = 80) -> str:
        return self.text[position : position + reach].partition("\n")[0]

    def starts_word(self, position: int) -> bool:
        """Also after an escape such as `\\n` or `%20`, which ends in a letter or digit."""
        before = self.text[max(0, position - 14) : position]
        return not (before[-1:].isalnum() and before[-1].isascii()) or bool(
            _ESCAPE_BEFORE.search(before)
        )

    def span(self, start: int, end: int, kind: str, type: str = "SECRET") -> Span:
        return Span(start, end, kind, type, self.text[start:end])

    def raw_range(self, start: int, end: int) -> tuple[int, int]:
        places, hidden = self._places, self._hidden
        return start + hidden[bisect_right(places, start)], end + hidden[bisect_left(places, end)]


def colour_codes(raw: str) -> str:
    return "".join(re.findall(_COLOUR, raw)) if "\x1b" in raw else ""
