"""Patterns that are compiled when first used. Most texts need few, and start-up pays for each."""

import re
from typing import cast


class _LazyPattern:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern

    def __getattr__(self, name: str) -> object:
        method = getattr(re.compile(self.pattern), name)
        setattr(self, name, method)  # So that only the first call comes here.
        return method


def lazy(pattern: str) -> re.Pattern[str]:
    """As `re.compile`. Use the result's methods: the functions of `re` do not accept it."""
    return cast("re.Pattern[str]", _LazyPattern(pattern))
