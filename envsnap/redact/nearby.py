"""Random-looking words close to a mention of a secret, whatever syntax lies between them."""

import re
import string
from collections.abc import Iterator

from envsnap.redact.page import ESCAPED_START, WORD_END, Page, Span
from envsnap.redact.placeholders import PREFIX
from envsnap.redact.words import looks_random

_RUN = r"[a-z0-9]{20,}[\w+/-]*={0,2}"
_MENTION = re.compile(
    r"token(?!s|iz|_id)|secret|passw|requirepass|credential|authoriz|login|signature|salt"
    r"|identified by|(?:api|access|private|license)[ _-]?key"
)
_WORD_CHARACTERS = string.ascii_letters + string.digits + "_+/-"
_CAPITALISED = re.compile(r"(?=[A-Z][a-z]{0,2}[aeiouy]|[AEIOU])[A-Z][a-z]{2,}")
_REACH = 48


def find_nearby(page: Page) -> Iterator[Span]:
    for found in page.find(_RUN):
        start, end = found.span()
        if not _is_random(page.text[start:end]):
            continue
        before = page.lower[max(start - _REACH, 0) : start].rpartition(WORD_END)[2]
        after = page.lower[end : end + _REACH]
        is_named_after = re.match(r"[\"']?\s+name: ", after) and _MENTION.search(after)
        if _MENTION.search(before) or is_named_after:
            start -= len(page.word_before(start, _WORD_CHARACTERS, _REACH))
            if start and (escape := ESCAPED_START.match(page.text, start - 1)):
                start = escape.end()
            word = page.text[start:end]
            # A path, a C++ symbol, or a request's id.
            if not (word.startswith(("/", "_Z")) or "cmpl-" in word or PREFIX in word):
                yield page.span(start, end, "secret")


def _is_random(word: str) -> bool:
    """Hashes and ids are in one case, and a class's name is mostly words."""
    word = word[:200]
    is_mixed = all(len(re.findall(case, word)) > 3 for case in ("[a-z]", "[A-Z]"))
    in_words = sum(map(len, _CAPITALISED.findall(word)))
    return is_mixed and in_words * 2 < len(word) and looks_random(word)
