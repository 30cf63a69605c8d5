"""Secrets that can be told by their looks alone: vendors' tokens, and private keys."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec

from envsnap.redact.patterns import lazy
from envsnap.redact.search import SearchText, Span
from envsnap.redact.words import UUID, is_mixed_random, is_stand_in, looks_random

_ALNUM = "[A-Za-z0-9]"
_URLSAFE = "[A-Za-z0-9_-]"
# What gitleaks' rules lack: services around models, and the commonest tokens when cut short.
# A token's start, the pattern of its rest, and its kind.
_OWN_SHAPES = (
    ("hf_", _ALNUM + "{16,}", "Hugging Face token"),
    ("sk-", _URLSAFE + "{16,}", "API key"),
    ("gh", "[pousr]_" + _ALNUM + "{20,}", "GitHub token"),
    ("AKIA", "[A-Z0-9]{16}", "AWS key"),
    ("ASIA", "[A-Z0-9]{16}(?![A-Z0-9])", "AWS key"),
    ("AIza", _URLSAFE + "{30,}", "Google key"),
    ("xox", "[abeoprs]-[A-Za-z0-9-]{10,}", "Slack token"),
    ("eyJ", rf"{_URLSAFE}{{8,}}(?:\.{_URLSAFE}{{8,}}\.{_URLSAFE}*)?", "JSON web token"),
    ("ms-", UUID, "ModelScope token"),
    ("lsv2_", r"(?:pt|sk)_\w{30,}", "API key"),
    ("LS0tLS1CRUdJTi", "[A-Za-z0-9+/]{60,}={0,2}", "private key"),  # A PEM file, in base64.
    ("b3BlbnNzaC1rZXktdjE", "[A-Za-z0-9+/]{20,}={0,2}", "private key"),
)
_OWN_PREFIXES = (
    *("ya29.", "gocspx-", "pypi-", "dckr_pat_", "dckr_oat_", "nvapi-", "wandb_v1_", "whsec_"),
    *("gsk_", "xai-", "r8_", "rpa_", "tgp_v1_", "fw_", "tvly-", "hvs.", "tskey-"),
)

_KEY_MARK = lazy(r"-----(BEGIN|END) [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----")
_KEY_LINE = lazy(r"(?<!\\)[A-Za-z0-9+/]{20,}={0,2}")
_LAST_KEY_LINE = lazy(r"(?:\\n|(?<![\w\\+/]))([A-Za-z0-9+/]{1,19}={0,2})(?=\\[rn]|\r?\n| ?-----)")
_KEY_BYTES = 16_384
_LINE_GAP = 200  # Room for a log's prefix, or the headers of an encrypted key.


class _Rule(msgspec.Struct):
    id: str
    keywords: list[str]
    pattern: str
    entropy: float


class _RuleSet(msgspec.Struct):
    rules: list[_Rule]


@cache
def _rules() -> list[_Rule]:
    data = Path(__file__).with_name("gitleaks.json").read_bytes()
    return msgspec.json.decode(data, type=_RuleSet).rules


def tokens_in(source: SearchText) -> Iterator[tuple[str, str]]:
    """Each vendor's token in the text, with its kind."""
    for start, rest, kind in _OWN_SHAPES:
        for found in _matches(source, start.lower(), re.escape(start) + rest):
            if _is_token(found, start):
                yield found[0], kind
    prefixes = dict.fromkeys(_OWN_PREFIXES, "API key")
    for rule in _rules():
        kind = rule.id.replace("-", " ")
        prefixes |= {word: kind for word in rule.keywords if len(word) > 2 and word[-1] in "_-.~"}
        for found in (one for key in rule.keywords for one in _matches(source, key, rule.pattern)):
            token = found[1] if found.lastindex and found.re.groups == 1 else found[0]
            if _entropy(token) >= rule.entropy and not is_stand_in(token):
                yield token, kind
    # Vendors change their tokens' lengths, and logs cut them. A prefix and randomness suffice.
    for prefix, kind in prefixes.items():
        pattern = rf"(?i)(?<![a-z0-9]){re.escape(prefix)}([\w-]{{16,}})"
        for found in _matches(source, prefix, pattern):
            if is_mixed_random(found[1]):
                yield found[0], kind


def _matches(source: SearchText, keyword: str, pattern: str) -> Iterator[re.Match[str]]:
    for word in source.long_words(keyword):
        yield from re.finditer(pattern, word)


def _entropy(token: str) -> float:
    shares = [count / len(token) for count in Counter(token).values()]
    return -sum(share * math.log2(share) for share in shares)


def _is_token(found: re.Match[str], start: str) -> bool:
    token, rest = found[0], found[0][len(start) :]
    starts_word = not found.string[found.start() - 1 : found.start()].isalnum()
    if is_stand_in(token) or is_stand_in(rest):
        return False
    if start == "eyJ":
        return "." in token
    if start == "sk-":  # As in "task-" and "disk-".
        wordy = re.fullmatch(r"[a-z_-]+", rest) and len(re.findall("[_-]", rest)) > 1
        glued = len(rest) >= 32 and looks_random(rest) and rest != rest.lower()
        return glued or (starts_word and not wordy)
    if start == "ms-":  # As in "items-".
        return starts_word
    if start == "hf_":  # As in "hf_overrides".
        return len(rest) >= 30 or not (rest.isalpha() and rest.islower())
    return True


def find_private_keys(source: SearchText) -> Iterator[Span]:
    """Keys in PEM, line by line, so that prefixes and line numbers stay. A mark may be cut."""
    if not source.has("private key"):
        return
    marks = list(_KEY_MARK.finditer(source.text))
    for index, mark in enumerate(marks):
        previous = marks[index - 1].end() if index else 0
        following = marks[index + 1].start() if index + 1 < len(marks) else len(source.text)
        if mark[1] == "BEGIN":
            lines = _lines_after(source, mark.end(), min(following, mark.end() + _KEY_BYTES))
        else:
            lines = _lines_before(source, max(previous, mark.start() - _KEY_BYTES), mark.start())
        if lines:
            yield Span(*mark.span(), "private key", "SECRET", "")
            yield from (source.span(start, end, "private key") for start, end in lines)


def _key_lines(source: SearchText, start: int, end: int) -> list[tuple[int, int]]:
    """A path is made of the same characters, but has fewer capitals."""
    found = _KEY_LINE.finditer(source.text, start, end)
    return [line.span() for line in found if sum(map(str.isupper, line[0])) * 8 > len(line[0])]


def _lines_after(source: SearchText, start: int, end: int) -> list[tuple[int, int]]:
    lines = []
    for line in _key_lines(source, start, end):
        if line[0] - start > _LINE_GAP:
            break
        lines.append(line)
        start = line[1]
    return lines


def _lines_before(source: SearchText, start: int, end: int) -> list[tuple[int, int]]:
    lines, reached = [], end
    for line in reversed(_key_lines(source, start, end)):
        if reached - line[1] > _LINE_GAP:
            break
        lines.append(line)
        reached = line[0]
    if lines and (short := _LAST_KEY_LINE.search(source.text, lines[0][1], end + 5)):
        lines.append(short.span(1))
    return lines
