"""User info and query values in URLs."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from envsnap.engines.names import is_secret_name
from envsnap.redact.page import Page, Span
from envsnap.redact.placeholders import PREFIX
from envsnap.redact.words import is_stand_in, looks_random

_URL = r":(?://|\\/\\/)([^\s\"`<>]+)"
_ENCODED_USER_INFO = r"%3a%2f%2f((?:[\w.~+-]|%(?!2f|40)){1,512})%40"
# People do write passwords with an unescaped "@", "/", "?" or "#".
_USER_INFO = re.compile(
    r"([\w.%+-]*:[^@/,]*@\w*/[^@,]*(?=@[\w-]+\.[a-z])"
    r"|[^/?#,']*"
    r"|[\w.%+-]*:(?!\d+(?:[/?#,']|$))[^@,]*"
    r")@(?!sha256:)(?=[\w\[{$])"
)
_QUERY_VALUE = re.compile(r"(?:[?&;]|\\u0026)([\w.%\[\]-]{1,80})=((?:[^&#'\\]|\\/)+)")
_SIGNATURES = ("sig", "signature", "key", "code", "jwt", "pwd", "pass")
_NEXT_URL = re.compile(r"[,;'](?=[a-z+]{2,12}://)")


def find_in_urls(page: Page) -> Iterator[Span]:
    for found in page.find(_URL):
        start, end = found.span(1)
        if "@" in found[1] or "?" in found[1]:
            yield from _user_infos(page, start, end)
            yield from _query_values(page, start, end)
    for found in page.find(_ENCODED_USER_INFO, "%3a%2f%2f"):
        yield from _user_info(page, found.start(1), found.end(1), found.end())


def _user_infos(page: Page, start: int, end: int) -> Iterator[Span]:
    """One word may hold several URLs: a list of indexes, or a redirect."""
    while True:
        if found := _USER_INFO.match(page.text, start, min(end, start + 4096)):
            yield from _user_info(page, start, found.end(1), found.end())
        start = page.text.find("://", found.end() if found else start, end) + 3
        if start < 3:
            return


def _user_info(page: Page, start: int, end: int, after_at: int) -> Iterator[Span]:
    info = page.text[start:end]
    user, colon, password = re.sub("%3[aA]", ":", info, count=1).partition(":")
    secret = password if colon and password != "x-oauth-basic" else ""
    if not secret and (len(user) >= 20 or looks_random(user)):
        secret = user
    if info == "git" or (is_stand_in(secret or user) and (secret or user)[:1] in ("$", "{", "%")):
        return
    if is_stand_in(secret):
        yield Span(start, after_at, "URL user", "USER", user, "")
    else:
        yield Span(start, after_at, "URL password", "SECRET", unquote(secret), "")


def _query_values(page: Page, start: int, end: int) -> Iterator[Span]:
    question = page.text.find("?", start, end)
    for found in _QUERY_VALUE.finditer(page.text, question, end) if question >= 0 else ():
        value = _NEXT_URL.split(found[2])[0]
        value = value.rstrip(".,;:)]" if "{" in value else ".,;:)]}")
        if is_stand_in(value) or value[0] in "{$":
            continue
        name = found[1].lower()
        place = found.start(2), found.start(2) + len(value)
        if is_secret_name(found[1]) or name.rpartition("-")[2] in _SIGNATURES:
            yield Span(*place, "URL token", "SECRET", unquote(value))
        else:
            yield Span(*place, "URL query", "TEXT", value, f"{PREFIX}TEXT")
