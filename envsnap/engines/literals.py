"""Reads the `repr` of a dict or of keyword arguments, of which some values are not literals."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from envsnap.engines.flags import argument_text

if TYPE_CHECKING:
    import ast

_STRING = r"""'(?:[^'\\\n]|\\.){0,8192}'|"(?:[^"\\\n]|\\.){0,8192}\""""
# A quote that no item ends after opens the next string: this one's own was deleted by hand.
_TOKEN = rf"(?:{_STRING})(?![\w/.*'\"-])|[][(){{}},]"
_KEY = r"""\s*(?:['"]([\w-]{1,80})['"]\s*:|(\w{1,80})\s*=)"""


def read_items(text: str) -> Iterator[tuple[str, str]]:
    """Keys and argument texts, from just inside the opening bracket. None is left out."""
    for item in _items(text):
        if key := re.match(_KEY, item):
            source = item[key.end() :].strip()
            value = literal(source)
            if value is not None:
                yield (
                    key[1] or key[2],
                    _unopened(source) if value is ... else argument_text(value),
                )


def parsed(source: str) -> ast.Module | None:
    """A stranger's code as a tree, without warnings about it, or None if it is not Python."""
    import ast
    import warnings

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return None


def literal(source: str | ast.expr) -> object:
    """The value of a Python literal, or `...` when `source` is something else."""
    import ast

    if isinstance(source, str):
        match parsed(source.lstrip(" \t")) if len(source) <= 2**14 else None:
            case ast.Module(body=[ast.Expr(value=value)]):
                return literal(value)
        return ...
    try:
        for node in ast.walk(source):
            if isinstance(node, ast.Constant):
                str(node.value).encode()  # A lone surrogate or a huge number could not be stored.
        return ast.literal_eval(source)
    except (ValueError, TypeError, MemoryError, RecursionError, OverflowError):
        return ...


def _unopened(source: str) -> str:
    """Less a quote that is never closed."""
    return source.removeprefix("'") if source.count("'") == 1 else source


def _items(text: str) -> Iterator[str]:
    """The parts between top-level commas. One that was cut short is not to be believed."""
    depth = start = 0
    for token in re.finditer(_TOKEN, text):
        if token[0] in "([{":
            depth += 1
        elif depth and token[0] in ")]}":
            depth -= 1
        elif not depth and token[0] in ")]},":
            yield text[start : token.start()]
            start = token.end()
            if token[0] != ",":
                return
