"""Splits shell text into commands and words. Nothing is expanded, and nothing is run."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_PIECE = r"""
    (?P<space>[^\S\n]+|\\[^\S\n]*\n)
  | (?P<redirect>(?:\d|&)?(?:>>?|<)(?:&[\d-])?)(?<!<)
  | (?P<end>[\n;|&])
  | '(?P<single>[^']*)'
  | "(?P<double>[^"\\]*(?:\\.[^"\\]*){0,2000})"
  | \\(?P<escaped>.)
  | (?P<plain><[\w ./:-]{1,80}>|\$\((?:[^()\n]|\([^()\n]{0,200}\)){0,200}\)|[^\s'"\\;|&<>$]+)
  | (?P<input><)
  | (?P<stray>.)
"""
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


class Word(NamedTuple):
    """A word with its quoting taken off, and where it stands in the text."""

    text: str
    start: int
    end: int


def assignment(word: str) -> tuple[str, str] | None:
    """The name and value of `NAME=value`."""
    found = _ASSIGNMENT.fullmatch(word)
    return (found[1], found[2]) if found else None


def commands(text: str, start: int = 0) -> Iterator[list[Word]]:
    """The simple commands in `text`, without comments and redirections.

    A quote that never closes is an ordinary character, and so is a `<placeholder>`.
    """
    pieces = re.compile(_PIECE, re.VERBOSE | re.DOTALL)
    words: list[Word] = []
    parts: list[str] = []
    position, word_start, redirected = start, start, False
    while True:
        piece = pieces.match(text, position)
        kind = piece.lastgroup if piece else "end"
        if kind in ("space", "redirect", "input", "end"):
            if parts and not redirected:
                words.append(Word("".join(parts), word_start, position))
            redirected = redirected and not parts
            parts = []
        if piece is None or kind == "end":
            if words:
                yield words
            if piece is None:
                return
            words, redirected = [], False
        elif kind in ("redirect", "input"):
            redirected = "&" not in piece[0][1:]
        elif kind == "plain" and not parts and piece[0].startswith("#"):
            line_end = text.find("\n", position)
            position = len(text) if line_end < 0 else line_end
            continue
        elif kind and kind != "space":
            word_start = word_start if parts else position
            parts.append(_unescaped(piece[kind]) if kind == "double" else piece[kind])
        position = piece.end()


def _unescaped(quoted: str) -> str:
    return re.sub(r'\\(?:(["\\$`])|\n)', lambda found: found[1] or "", quoted)
