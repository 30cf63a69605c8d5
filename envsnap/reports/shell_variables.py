"""Fills in the variables and arrays that a report's own shell lines assign."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from envsnap.engines import shell

MAX_CHARACTERS = 2**15  # Of a command.
_MAX_ITEMS = 200
_VARIABLE = re.compile(r"\$(?:(\w{1,80})|\{(\w{1,80})(?::?-([^{}]{0,400}))?\})")


@dataclass
class ShellVariables:
    """What the commands so far have assigned."""

    exported: dict[str, str] = field(default_factory=dict)
    local: dict[str, str] = field(default_factory=dict)
    arrays: dict[str, list[str]] = field(default_factory=dict)  # By the word that expands each.

    def assign_array(self, start: re.Match[str], rows: Sequence[str]) -> None:
        """Record `NAME=(...)` or `NAME+=(...)`."""
        text = " ".join(re.sub(r"(?:^|\s)#.*", "", row) for row in rows)
        items = next(shell.commands(text[start.end() : MAX_CHARACTERS].rpartition(")")[0]), [])
        word = f"${{{start[1]}[@]}}"
        before = self.arrays.get(word, []) if start[2] else []
        self.arrays[word] = [*before, *(self.expanded(item.text) for item in items)][:_MAX_ITEMS]

    def words(self, word: shell.Word, first: str) -> list[str]:
        """What a word becomes. Its `first` character in the text tells how it is quoted."""
        if first == "'":
            return [word.text]
        value = self.expanded(word.text)
        if first == "$" and value != word.text:
            return value.split()
        return self.arrays.get(value, [value])

    def expanded(self, word: str) -> str:
        """Only what the report itself assigns is filled in."""
        known = self.local | self.exported if "$" in word else {}

        def value(found: re.Match[str]) -> str:
            return known.get(found[1] or found[2], found[0] if found[3] is None else found[3])

        expanded = _VARIABLE.sub(value, word, 20)
        return expanded if len(expanded) < MAX_CHARACTERS else word
