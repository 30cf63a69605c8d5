"""The little that is taken from a reporter's sentences. All of it is marked as inferred."""

import re
from collections.abc import Sequence

_SETTING = re.compile(r"\b([A-Z][A-Z\d]{1,20}_[A-Z\d_]{1,80})=[\"']?([\w,:.+-]{0,80}\w)")
_SETS = re.compile(r"(?i)\b(?:with|without|when|if|set|setting|using|under|export)\b")
_NEGATED = re.compile(
    r"(?i)(?:\bwithout|\bunless|(?:\bnot|n['’]t) (?:set|use|export))[\w `]{0,20}$"
)
_WORKS = re.compile(
    r"(?i)\b(?:works|worked|fine|fix(?:e[sd])?|solve[sd]|workaround|tried|try|okay)\b"
)
_FAILS = re.compile(r"(?i)\b(?:fail|error|crash|hang|bug|break|broken|oom|cannot|not work)")
_VERSION = re.compile(
    r"(?i)\b(vllm|sglang)[ =`]{1,3}(?:version )?v?(0\.\d{1,3}\.\d[\w.+]{0,40}?)(?![\w+]|\.\w)"
)


def _clauses(prose: Sequence[str]) -> list[str]:
    text = "\n".join(line[:2000] for line in prose[:400])
    return re.split(r"\n|[.;!?] |\b(?:but|whereas|while)\b", text)


def stated_variables(prose: Sequence[str]) -> dict[str, str]:
    """Variables that the failure is said to need: it fails with them, or works without."""
    found: dict[str, str] = {}
    for clause in _clauses(prose):
        for setting in _SETTING.finditer(clause):
            before = clause[: setting.start()]
            works, fails = _WORKS.search(clause), _FAILS.search(clause)
            needed = works if _NEGATED.search(before[-60:]) else fails and not works
            if needed and _SETS.search(before):
                found.setdefault(setting[1], setting[2])
    return found


def stated_version(prose: Sequence[str], engine: str) -> str | None:
    """The engine's version, if the sentences name just one that is not said to work."""
    versions = {
        version
        for clause in _clauses(prose)
        for name, version in _VERSION.findall(clause)
        if name.lower() == engine
        and not re.search(r"(?i)work(?:s|ed)|fine|okay|upgrad|downgrad", clause)
    }
    return versions.pop() if len(versions) == 1 else None
