"""Single lines that a library, the loader or a runtime prints just before a process ends."""

import re
from functools import cache
from typing import NamedTuple

from envsnap.failure.candidates import Rank


class LastWords(NamedTuple):
    message: str
    signal: str | None  # None: the process exits with a status.
    rank: Rank


_SHELL = r"\S{1,200}: (?:line \d+: )?"
_PROGRAM = r"(?:vllm|sglang|python[\d.]{0,5})"
_PYTHON = r"(?:\S{0,300}/)?python[\d.]{0,5}"
_TIME_LIMIT = r".{0,80}\*\*\* (\w+ \S+ ON \S+ CANCELLED AT \S+ DUE TO TIME LIMIT) \*\*\*"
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
    # The command never started. Other programs are often missed without harm.
    ("command not found", rf"({_SHELL}{_PROGRAM}: command not found)", None, Rank.USAGE),
    ("command not found", rf"(zsh: command not found: {_PROGRAM})", None, Rank.USAGE),
    ("exec format error", r"(exec \S{1,300}: exec format error)", None, Rank.USAGE),
    (": No module named", rf"({_PYTHON}: No module named .*)", None, Rank.USAGE),
    ("while finding module", rf"({_PYTHON}: Error while finding module .*)", None, Rank.USAGE),
    (": can't open file", rf"({_PYTHON}: can't open file .*)", None, Rank.USAGE),
    ("DUE TO TIME LIMIT", _TIME_LIMIT, None, Rank.INTERRUPT),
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
