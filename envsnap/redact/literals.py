"""Where Python source has its strings and comments, so that redaction leaves its code alone."""

import ast
import keyword
import re
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envsnap.redact.patterns import lazy
from envsnap.redact.search import Span

_LEXEME = re.compile(
    r"#([^\r\n]*)"
    r"|'''([^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*)(?:''')?"
    r'|"""([^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*)(?:""")?'
    r"|'([^'\\\n]*(?:\\(?:\r\n|.)[^'\\\n]*)*)'?"
    r'|"([^"\\\n]*(?:\\(?:\r\n|.)[^"\\\n]*)*)"?',
    re.DOTALL,
)
_FORMATTED = lazy(r"(?i)(?<!\w)r?[ft]r?\Z")
_FIELD = lazy(r"\{\{|\}\}|\\N\{|(\{[^{}]*(?:\{[^{}]*\}[^{}]*){0,8}\})")
_ESCAPE = lazy(r"\\(?:u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|x[0-9a-fA-F]{2}|N\{[\w -]{1,60}\}|\W)")


class Stretch(NamedTuple):
    """The inside of a string or a comment. An f-string has one between each two of its fields."""

    start: int
    end: int


class PythonText:
    """Python source that parses, with the offsets of its nodes, strings and comments."""

    def __init__(self, text: str, tree: ast.Module) -> None:
        self.text = text
        self.tree = tree
        self._lines = [0, *(found.end() for found in re.finditer(r"\r\n?|\n", text))]
        self._stretches = list(_stretches(text, 0, len(text)))
        self._ends = [stretch.end for stretch in self._stretches]

    @classmethod
    def parse(cls, text: str) -> "PythonText | None":
        """None if it is no Python that this interpreter reads."""
        # The parser counts columns in bytes, so it is given one byte for each character.
        plain = re.sub(r"[^\x01-\x7f]", "x", re.sub(r"\A\ufeff", "\f", text))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return cls(text, ast.parse(plain))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None

    def range_of(self, node: ast.expr) -> Stretch:
        """Where a node starts and ends."""
        last_line = self._lines[(node.end_lineno or node.lineno) - 1]
        start = self._lines[node.lineno - 1] + node.col_offset
        return Stretch(start, last_line + (node.end_col_offset or 0))

    def within(self, start: int, end: int) -> Iterator[Stretch]:
        """The parts of a range that lie inside strings and comments."""
        for index in range(bisect_right(self._ends, start), len(self._ends)):
            stretch = self._stretches[index]
            if stretch.start >= end:
                return
            yield Stretch(max(start, stretch.start), min(end, stretch.end))

    def strings_in(self, node: ast.expr) -> list[Stretch]:
        """The pieces of a string, which may be written as several with comments between."""
        pieces = self.within(*self.range_of(node))
        return [piece for piece in pieces if self.text[piece.start - 1] != "#"]

    def without_code(self) -> str:
        """The text with its code blanked. Only strings that a comma parts stay on one line."""
        parts: list[str] = []
        reached = 0
        for found in _LEXEME.finditer(self.text):
            gap = self.text[reached : found.start()]
            parts += ((" " if gap.strip() == "," else "\n") * bool(gap)).ljust(len(gap)), found[0]
            reached = found.end()
        return "".join(parts).ljust(len(self.text))

    def fitted(self, spans: Iterable[Span]) -> Iterator[Span]:
        """The spans, cut to what can be replaced without breaking the syntax."""
        for span in spans:
            pieces = list(self.within(span.start, span.end))
            text = self.text[span.start : span.end]
            if span.kind == "chosen text" and pieces != [(span.start, span.end)]:
                yield span
            elif pieces:
                for piece in pieces:
                    start, end = self._whole_escapes(piece)
                    yield span._replace(start=start, end=end)
            elif text.isdigit() and span.type == "SECRET":
                if not re.search(
                    r"[\w.]", self.text[span.start - 1] + self.text[span.end : span.end + 1]
                ):
                    yield span._replace(form='"{}"')
            elif text == span.value and _may_rename(span):
                yield span

    def _whole_escapes(self, piece: Stretch) -> Stretch:
        """Half of `\\u00fc` is a syntax error."""
        around = self._stretches[bisect_left(self._ends, piece.end)]
        start, end = piece
        reach = max(around.start, start - 64), min(around.end, end + 64)
        for escape in _ESCAPE.finditer(self.text, *reach):
            start = escape.start() if escape.start() < start < escape.end() else start
            if escape.start() < end < escape.end():
                end = escape.start() if len(escape[0]) == 2 else escape.end()
        return Stretch(start, end)


def _may_rename(span: Span) -> bool:
    """A module or a variable may bear its author's name, and is renamed wherever it occurs."""
    is_name = span.value.isidentifier() and not keyword.iskeyword(span.value)
    return is_name and (span.type != "SECRET" or len(span.value) >= 12)


def _stretches(text: str, start: int, end: int) -> Iterator[Stretch]:
    for found in _LEXEME.finditer(text, start, end):
        first, last = found.span(found.lastindex or 0)
        prefix = text[max(found.start() - 3, 0) : found.start()]
        if found.lastindex != 1 and _FORMATTED.search(prefix):
            for field in _FIELD.finditer(text, first, last):
                if field[1]:
                    if first < field.start():
                        yield Stretch(first, field.start())
                    yield from _stretches(text, field.start() + 1, field.end() - 1)
                    first = field.end()
        if first < last:
            yield Stretch(first, last)
