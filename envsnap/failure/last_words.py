"""Single lines that a library, the loader or a runtime prints just before a process ends."""

import re
from functools import cache
from typing import NamedTuple

from envsnap.failure.candidates import Rank


class LastWords(NamedTuple):
    message: str
    signal: str | None  # None: the process exits with a status.
    rank: Rank


# A plain mark, the pattern of the whole line with the message as its group, the signal, the rank.
_FORMS = (
    ("LLVM ERROR", r"(LLVM ERROR.*)", "SIGABRT", Rank.SPECIFIC),
    ("FIPS SELFTEST FAILURE", r"(.*FATAL FIPS SELFTEST FAILURE)", "SIGABRT", Rank.SPECIFIC),
    # glibc's assert. A kernel's closes with a backtick, and Python then raises an error.
    ("' failed.", r"\S+: \S+:\d+: .*?(Assertion `.*' failed\.)", "SIGABRT", Rank.SPECIFIC),
    ("Memory access fault by GPU", r"(Memory access fault by GPU.*)", "SIGABRT", Rank.SPECIFIC),
    ("Could not load library", r"(Could not load library libcudnn.*)", "SIGABRT", Rank.NOTICE),
    # Which of glibc's checks notices a damaged heap is chance, so a stack says more.
    ("(): ", r"((?:free|malloc|realloc|munmap_chunk)\(\): [a-z].*)", "SIGABRT", Rank.NOTICE),
    ("double free or corruption", r"(double free or corruption \(.*)", "SIGABRT", Rank.NOTICE),
    ("symbol lookup error", r"\S{1,300}: (symbol lookup error: .*)", None, Rank.NOTICE),
    ("while loading shared", r"\S{1,300}: (error while loading shared lib.*)", None, Rank.NOTICE),
    ("Failed: Cuda error", r"(Failed: Cuda error .*)", None, Rank.NOTICE),
    ("response from daemon", r"docker: (Error response from daemon: .*)", None, Rank.USAGE),
)  # fmt: skip
MARKS = tuple(mark for mark, *_ in _FORMS)


@cache
def _pattern() -> re.Pattern[str]:
    return re.compile("|".join(pattern for _, pattern, *_ in _FORMS))


def last_words(text: str) -> LastWords | None:
    """`text` is a line without its prefixes."""
    found = _pattern().fullmatch(text[:1000])
    if found is None or found.lastindex is None:
        return None
    *_, signal, rank = _FORMS[found.lastindex - 1]
    return LastWords(found[found.lastindex], signal, rank)
