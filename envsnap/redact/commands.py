"""Secrets that only their place in a command or a header gives away: `mysql -pX`, `-u me:X`."""

import base64
import re
from collections.abc import Iterator

from envsnap.redact import values
from envsnap.redact.page import WORD_END, Page, Span
from envsnap.redact.words import is_stand_in, looks_random

_GAP = r"(?:[ \x1f]{1,8}|[\"'], ?(?=[\"']))"  # In a shell line, in argv, or in a list of words.
_OTHER_WORDS = rf"[^\n|;&]{{0,300}}?{_GAP}[\"']?"
# A word to look for, and all that comes between it and the password.
_BEFORE_PASSWORD = (
    ("mysql", rf"{_OTHER_WORDS}-p(?=[^\s\"',]|[\"'][^\s,\]])"),
    ("mariadb", rf"{_OTHER_WORDS}-p(?=[^\s\"',]|[\"'][^\s,\]])"),
    ("sshpass", rf"{_GAP}[\"']?-p{_GAP}?"),
    ("login", rf"(?:{_GAP}[^\n|;&]{{0,300}}?)?{_GAP}[\"']?-p{_GAP}"),
    ("mongo", rf"{_OTHER_WORDS}-p{_GAP}"),
    ("redis-cli", rf"{_OTHER_WORDS}-a{_GAP}"),
    ("wandb", rf"{_GAP}[\"']?login{_GAP}(?:--relogin{_GAP})?(?=[\"']?\w{{20}})"),
    ("login(", r"(?=[\"'][\w-]{20})"),
    ("mc alias set ", r"(?:\S{1,300} ){3}"),
    ("-pass", rf"(?:in|out)?{_GAP}[\"']?pass:"),
)
_USER_FLAG = rf"-(?<![\w-]-)(?:u|-user|-proxy-user|-auth|-creds|-basic-auth)(?:=|{_GAP})?"
_USER_AND_PASSWORD = r"[\"']?[\w.@+-]{0,64}:"
_AUTH_PAIR = r"auth(?:=\(|\()[\"'][^\"'\n]{0,64}[\"'], ?"
_PIPED = r"echo (?:-n )?(?=[^\s|]{4,500} ?\|[^\n|]{0,300}--(?:password-stdin|with-token))"
_IN_CHINESE = re.compile(r"(?:密码|密钥|令牌) ?[:：=] ?([!-~]{6,500})")
_BEFORE_HOST = r"(?<![^\s\"'=])[\w.-]{1,64}:([^\s\"'@/]{3,128})\Z"


def find_in_commands(page: Page) -> Iterator[Span]:
    for word, between in _BEFORE_PASSWORD:
        for found in page.find(re.escape(word) + between, word):
            if "-P" not in page.text[found.end() - 5 : found.end()]:  # That is a port.
                yield from _password(page, found.end())
    for found in page.find(_USER_FLAG + _USER_AND_PASSWORD):
        user = re.split(r"[\s\"'=]", found[0])[-1].removeprefix("-u").rstrip(":")
        for span in _password(page, found.end()):
            is_owner = span.value in (user, "root", "nogroup", "users") or user.isdigit()
            is_owner &= "curl" not in page.before(found.start(), 300)
            if not is_owner and not span.value.startswith("/"):  # `docker -u 1000:1000`, a URL
                yield span
    for found in page.find(_AUTH_PAIR, "auth"):
        if values.quoted(page.text, found.end()):
            yield from _password(page, found.end())
    for found in page.find(_PIPED, "echo "):
        yield from _password(page, found.end())
    for found in () if page.text.isascii() else _IN_CHINESE.finditer(page.text):
        if not is_stand_in(found[1]):
            yield page.span(*found.span(1), "password")
    yield from _before_hosts(page)
    yield from _bearers(page)


def _password(page: Page, start: int) -> Iterator[Span]:
    whole = WORD_END in page.before(start) and " " not in page.before(start).rpartition(WORD_END)[2]
    value = next(values.at(page.text, start, whole=whole), None)
    if value and not is_stand_in(value.text) and not re.fullmatch(r"[\d:]+:\d+|-.*", value.text):
        yield page.span(value.start, value.end, "password")


def _before_hosts(page: Page) -> Iterator[Span]:
    """`user:password@host`, without a scheme."""
    for at in page.find(r"@(?!sha256:)[a-z0-9]"):
        before = page.before(at.start(), 200)
        found = ":" in before and re.search(_BEFORE_HOST, before)
        if found and not is_stand_in(found[1]) and not re.match("mailto|.*::", found[0]):
            yield page.span(at.start() - len(found[1]), at.start(), "password")


def _bearers(page: Page) -> Iterator[Span]:
    for found in page.find(r"bearer(?: +|%20)([\w.~+/=-]{6,})", "bearer"):
        span = page.span(*found.span(1), "authorization header")
        is_prose = re.fullmatch(r"[A-Za-z][a-z-]*\.?", span.value) and len(span.value) < 20
        if not is_prose and not is_stand_in(span.value):
            yield span
    for found in page.find(r"basic ([a-z0-9+/]{8,}={0,2})", "basic "):
        span = page.span(*found.span(1), "authorization header")
        if looks_random(span.value) and basic_password(span.value):
            yield span


def basic_password(encoded: str) -> str | None:
    """The password in base64 of `user:password`."""
    try:
        decoded = base64.b64decode(encoded, validate=True).decode()
    except ValueError:
        return None
    return decoded.partition(":")[2] if decoded.isprintable() else None
