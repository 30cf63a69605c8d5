"""Secrets that can be told by their looks alone: vendors' tokens, and private keys."""

import re
from collections.abc import Iterator

from envsnap.redact.page import Page, Span
from envsnap.redact.words import is_stand_in, looks_random

_ALNUM = "[A-Za-z0-9]"
_URLSAFE = "[A-Za-z0-9_-]"
# A token's start, the pattern of its rest, and its kind.
_SHAPES = (
    ("hf_", _ALNUM + "{16,}", "Hugging Face token"),
    ("api_org_", _ALNUM + "{30,}", "Hugging Face token"),
    ("sk-", _URLSAFE + "{16,}", "API key"),
    ("gh", "[pousr]_" + _ALNUM + "{20,}", "GitHub token"),
    ("github_pat_", r"\w{22,}", "GitHub token"),
    ("gl", "(?:pat|dt|rt|ptt|cbt)-" + _URLSAFE + "{20,}", "GitLab token"),
    ("AKIA", "[A-Z0-9]{16}", "AWS key"),
    ("ASIA", "[A-Z0-9]{16}(?![A-Z0-9])", "AWS key"),
    ("AIza", _URLSAFE + "{30,}", "Google key"),
    ("ya29.", _URLSAFE + "{20,}", "Google token"),
    ("GOCSPX-", _URLSAFE + "{20,}", "Google key"),
    ("xox", "[abeoprs]-[A-Za-z0-9-]{10,}", "Slack token"),
    ("xapp-", r"\d-[A-Za-z0-9-]{10,}", "Slack token"),
    ("hooks.slack.com/services/", "([A-Za-z0-9/]{20,})", "webhook"),
    ("/api/webhooks/", r"\d{1,30}/(" + _URLSAFE + "{20,})", "webhook"),
    ("eyJ", rf"{_URLSAFE}{{8,}}(?:\.{_URLSAFE}{{8,}}\.{_URLSAFE}*)?", "JSON web token"),
    ("pypi-", "Ag" + _URLSAFE + "{30,}", "PyPI token"),
    ("npm_", _ALNUM + "{30,}", "npm token"),
    ("dckr_", "[op]at_" + _URLSAFE + "{20,}", "Docker token"),
    ("nvapi-", _URLSAFE + "{20,}", "NVIDIA key"),
    ("wandb_v1_", r"\w{30,}", "API key"),
    ("sk_", "(?:live|test)_" + _ALNUM + "{16,}", "API key"),
    ("rk_", "(?:live|test)_" + _ALNUM + "{16,}", "API key"),
    ("whsec_", _ALNUM + "{24,}", "API key"),
    ("gsk_", _ALNUM + "{30,}", "API key"),
    ("xai-", _ALNUM + "{40,}", "API key"),
    ("pplx-", _ALNUM + "{30,}", "API key"),
    ("r8_", _ALNUM + "{30,}", "API key"),
    ("rpa_", _ALNUM + "{30,}", "API key"),
    ("tgp_v1_", _URLSAFE + "{30,}", "API key"),
    ("lsv2_", r"(?:pt|sk)_\w{30,}", "API key"),
    ("dapi", "[0-9a-f]{32}", "API key"),
    ("do", "[opr]_v1_[0-9a-f]{40,}", "API key"),
    ("glsa_", r"\w{30,}", "API key"),
    ("sha256~", _URLSAFE + "{40,}", "OpenShift token"),
    ("ms-", "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", "ModelScope token"),
    ("telegram.org/bot", r"\d{1,20}:(" + _URLSAFE + "{20,})", "API key"),
    ("x-honeycomb-team=", r"(\w{20,})", "API key"),
    ("hvs.", _URLSAFE + "{24,}", "API key"),
    ("tskey-", "[A-Za-z0-9-]{20,}", "API key"),
    ("LTAI", _ALNUM + "{12,20}", "API key"),
    ("SG.", rf"{_URLSAFE}{{16,32}}\.{_URLSAFE}{{16,}}", "API key"),
    ("AGE-SECRET-KEY-1", "[A-Z0-9]{40,}", "private key"),
    ("LS0tLS1CRUdJTi", "[A-Za-z0-9+/]{60,}={0,2}", "private key"),  # A PEM file, in base64.
    ("b3BlbnNzaC1rZXktdjE", "[A-Za-z0-9+/]{20,}={0,2}", "private key"),
)

_KEY_MARK = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----")
_KEY_LINE = re.compile(r"(?<!\\)[A-Za-z0-9+/]{20,}={0,2}")
_LAST_KEY_LINE = re.compile(
    r"(?:\\n|(?<![\w\\+/]))([A-Za-z0-9+/]{1,19}={0,2})(?=\\[rn]|\r?\n| ?-----)"
)
_KEY_BYTES = 16_384
_LINE_GAP = 200  # Room for a log's prefix, or the headers of an encrypted key.


def find_tokens(page: Page) -> Iterator[Span]:
    for start, rest, kind in _SHAPES:
        if start.lower() not in page.lower:  # One byte a character, so quicker than `text`.
            continue
        for found in re.finditer(re.escape(start) + rest, page.text):
            if _is_token(page, found, start):
                yield page.span(*found.span(found.lastindex or 0), kind)


def _is_token(page: Page, found: re.Match[str], start: str) -> bool:
    token, rest = found[0], found[0][len(start) :]
    if is_stand_in(token) or is_stand_in(rest):
        return False
    if start == "eyJ":
        return "." in token
    if start == "sk-":  # As in "task-" and "disk-".
        wordy = re.fullmatch(r"[a-z_-]+", rest) and len(re.findall("[_-]", rest)) > 1
        glued = len(rest) >= 32 and looks_random(rest) and rest != rest.lower()
        return glued or (page.starts_word(found.start()) and not wordy)
    if start == "ms-":  # As in "items-".
        return page.starts_word(found.start())
    if start == "hf_":  # As in "hf_overrides".
        return len(rest) >= 30 or not (rest.isalpha() and rest.islower())
    return True


def find_private_keys(page: Page) -> Iterator[Span]:
    """Line by line, so that log prefixes, quotes and line numbers stay. Either mark may be cut."""
    if "PRIVATE KEY" not in page.text:
        return
    marks = list(_KEY_MARK.finditer(page.text))
    for index, mark in enumerate(marks):
        previous = marks[index - 1].end() if index else 0
        following = marks[index + 1].start() if index + 1 < len(marks) else len(page.text)
        if mark[1] == "BEGIN":
            lines = _lines_after(page, mark.end(), min(following, mark.end() + _KEY_BYTES))
        else:
            lines = _lines_before(page, max(previous, mark.start() - _KEY_BYTES), mark.start())
        if lines:
            yield Span(*mark.span(), "private key", "SECRET", "")
            yield from (page.span(start, end, "private key") for start, end in lines)


def _key_lines(page: Page, start: int, end: int) -> list[tuple[int, int]]:
    """A path is made of the same characters, but has fewer capitals."""
    found = _KEY_LINE.finditer(page.text, start, end)
    return [line.span() for line in found if sum(map(str.isupper, line[0])) * 8 > len(line[0])]


def _lines_after(page: Page, start: int, end: int) -> list[tuple[int, int]]:
    lines = []
    for line in _key_lines(page, start, end):
        if line[0] - start > _LINE_GAP:
            break
        lines.append(line)
        start = line[1]
    return lines


def _lines_before(page: Page, start: int, end: int) -> list[tuple[int, int]]:
    lines, reached = [], end
    for line in reversed(_key_lines(page, start, end)):
        if reached - line[1] > _LINE_GAP:
            break
        lines.append(line)
        reached = line[0]
    if lines and (short := _LAST_KEY_LINE.search(page.text, lines[0][1], end + 5)):
        lines.append(short.span(1))
    return lines
