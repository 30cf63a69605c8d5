"""Versions that no tool lists: those in a sentence, a path, an image's tag or an error."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

from envsnap.engines.names import ENGINES
from envsnap.reports.sentences import clauses, elected

_VERSION = re.compile(  # Nightly wheels are all named 1.0.0.dev.
    r"(?<!\d)(?<!\d\.)(?!1\.0\.0\.dev)(\d{1,2}(?:\.\d{1,2}){2,3})(?!\.?\d)"
    r"(?:[. -]?(post\d{1,2}))?(?:[. -]?(rc\d{1,2}))?"
    r"((?:\.dev\d{1,9})?(?:\+(?:(?!\.tar|\.dist|\.egg)[\w.]){0,80}\w)?)",
    re.ASCII | re.IGNORECASE,
)
_PYTHON = re.compile(r"(?i)\bpython(?:[\s:：=`*'\"(|,]|version){0,5}(3\.\d\d?(?:\.\d\d?)?)\b")
# The question that the next line answers.
_ASKED = re.compile(r"(?:\.__version__| --version)\W{0,4}\n")
_CLONED = re.compile(r"(?:--branch|-b) (\S{1,40}) \S{1,200}/([\w-]+)")
_BETWEEN = r"[\s:：=`*'\"(\[|,]"  # Not < or >: a bound is no version.
# Words for what has a version, which name no package.
_FORMS = (
    r"versions?|images?|docker|container|releases?|tag|latest|nightly|branch|checkout|code|package"
    r"|build|wheel|baseline|env|tested|installed|new"
)
# These have versions of their own, close to vLLM's, and their reports seldom say whose is meant.
_PLUGINS = r"vllm[-_ ]?(?:ascend|omni|gaudi|spyre|metal|neuron)"
_AFTER_NAME = (
    rf"(?:{_BETWEEN}|[/@_-]|\[\w{{1,20}}\]|openai|{_FORMS}|(?:-[a-z]{{1,20}}){{1,4}}:v"
    r"|is|was|v\.?|容器|版本|(?<=version) [a-z ]{1,40}:|(?<=: )[a-z][a-z\d ]{1,40}\(){0,16}$"
)
_AFTER_NO_NAME = (
    rf"(?:^[\s*-]*(?:\[\w+\])?|[^\0-\x7f]|->|\b(?:{_FORMS}|b|on|in|with|to|from|since|till|of|at"
    rf"|and|or|is|are|both|us(?:e|ing)|running|install|up(?:grade|date)))(?!\"){_BETWEEN}{{0,8}}"
    r"(?:v ?)?$|\(v$"
)
# Packages whose versions look like an engine's.
_OWNERS = (
    r"vllm[-_](?!openai)\w+|(?:sgl|sglang)[-_](?:kernel|router)|vllm|sglang|flash[-_]?(?:infer|attn)"
    r"|xformers|torch\w+|xgrammar|outlines|peft|trl|verl|deepspeed|bitsandbytes|lmcache|tokenizers"
    r"|hub|fastapi|autoawq|tensors|mooncake|nixl|dynamo|diffusers|compressor|aiter"
)
_NEAR = 64  # Characters between a name and a version that is taken for its own everywhere.
_CHANGE = r"(?i)(?:up|down|de)grad|updat|went|mov|switch|bump|migrat|regress|升级"
# A version that something asks for, or one in a line of code.
_ONLY_WANTED = re.compile(r"\b(?:needs?|requires?|at least) (?:[\w-]+\W{1,3})?v?$|\w\([\"']$")
_NOT_INSTALLED = (
    r"(?i)\b(?:in|of|to|on|than|until|since|before|after|use|needs|requires|required|install"
    r"|uninstall\w+|installation)\W{1,3}\w+\W{1,3}v?$"
)


class Versions(NamedTuple):
    """The versions of a package that a reporter's words name."""

    failing: str | None
    working: tuple[str, ...]


class _Mention(NamedTuple):
    version: str
    before: str  # On its line.


@lru_cache(1024)
def _respelt(word: str) -> str:
    """An engine's name, for a short or mistyped form of it."""
    alike = [name for name in ENGINES if name[0] == word[0] and len(word) > 3]
    close = get_close_matches(word, alike, 1, 0.8)
    return "sglang" if word == "sgl" else close[0] if close else word


def _mentions(text: str) -> Iterator[_Mention]:
    text = text.replace("%2B", "+")
    for found in _VERSION.finditer(text):
        before = text[max(found.start() - 120, 0) : found.start()].rpartition("\n")[2].lower()
        before = re.sub(r"\b[sv][a-z]{2,6}\b", lambda word: _respelt(word[0]), before)
        if _ONLY_WANTED.search(before):
            continue
        post = f".{found[2]}" if found[2] else ""
        yield _Mention(f"{found[1]}{post}{found[3] or ''}".lower() + found[4], before)


def _is_named(mention: _Mention, name: str) -> bool:
    return bool(re.search(rf"(?<![a-z])(?!{_PLUGINS}){name}{_AFTER_NAME}", mention.before))


def _owner(before: str, name: str) -> str:
    return [name, *re.findall(_OWNERS, before.lower())][-1]


def _is_anothers_pin(mention: _Mention, name: str) -> bool:
    return bool(re.search(r"[a-z]==$", mention.before)) and not _is_named(mention, name)


def _is_implied(mention: _Mention, name: str, lead: str) -> bool:
    """Whether a version with no name before it is the engine's, since it is nobody else's."""
    is_alike = re.match(r"0\.[1-9]", mention.version) and re.search(_AFTER_NO_NAME, mention.before)
    return bool(is_alike) and _owner(f"{lead} {mention.before}", name) == name


def printed_version(text: str, name: str) -> str | None:
    """The last version in a path, a tag or a tool's message, unless it is only asked for."""
    found = _mentions(text if len(text) < 2**17 else text[: 2**16] + text[-(2**16) :])
    own = [one for one in found if _is_named(one, name)]
    return next((v for v, before in own[::-1] if not re.search(_NOT_INSTALLED, before)), None)


def said_versions(prose: Sequence[str], rows: Sequence[str], name: str) -> Versions:
    """What the sentences say of the versions of `name`. Other `rows` count where they name it."""
    text = _CLONED.sub(r"\2 \1", _ASKED.sub(" ", "\n".join(rows)[: 2**17]))
    has_plugin = name == "vllm" and re.search(rf"(?i){_PLUGINS}|ascend", text)
    listed = list(_mentions(text))
    implied = {one.version for one in listed if name in ENGINES and not has_plugin}
    implied -= {one.version for one in listed if _owner(one.before[-_NEAR:], name) != name}
    implied -= {one.version for one in listed if _is_anothers_pin(one, name)}
    votes: Counter[str] = Counter()
    verdicts: dict[str, set[bool | None]] = {}
    for clause in clauses(prose, _VERSION):
        found = [
            one.version
            for one in _mentions(clause.subject)
            if _is_named(one, name)
            or (one.version in implied and _is_implied(one, name, clause.lead))
        ]
        for version, works in zip(found, _verdicts(clause.text, clause.works, found), strict=True):
            votes[version] += 0 if works else clause.votes or 8
            verdicts.setdefault(version, set()).add(works)
    votes.update({one.version for one in listed if _is_named(one, name)})
    working = [version for version, said in verdicts.items() if True in said and False not in said]
    votes = Counter({version: count for version, count in votes.items() if version not in working})
    # Of several that are said to fail, any is right.
    failing = (version for version, _ in votes.most_common(2) if False in verdicts.get(version, ()))
    return Versions(elected(votes) or next(failing, None), tuple(working))


def _verdicts(clause: str, works: bool | None, versions: Sequence[str]) -> list[bool | None]:
    """Unless it says otherwise, an upgrade brought the fault and a downgrade took it away."""
    is_pair = len(versions) == 2 and re.search(r"\d\W{0,3}(?:to |->|→)|到", clause)
    if is_pair and re.search(_CHANGE, clause) and not re.search("still|same |persist", clause):
        cured = "downgrad" in clause.lower() if works is None else works
        return [not cured, cured]
    return [works] * len(versions)


def said_python(prose: Sequence[str]) -> str | None:
    """Python's version, if the sentences name just one that is not said to work."""
    named = clauses(prose, _PYTHON)
    found = {v for clause in named for v in _PYTHON.findall(clause.text) if not clause.works}
    return found.pop() if len(found) == 1 else None
