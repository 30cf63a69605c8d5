"""Writing words into a shell script, where they stay words."""

import shlex
from collections.abc import Iterable


def command_lines(words: Iterable[str], indent: str = "  ") -> str:
    """One word a line, to follow a program's name."""
    return "".join(f" \\\n{indent}{shlex.quote(word)}" for word in words)
