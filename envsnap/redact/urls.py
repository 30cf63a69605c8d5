"""User info and query values in URLs, and links that are a secret as a whole."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from envsnap.engines.names import is_secret_name
from envsnap.redact.commands import reference
from envsnap.redact.hosts import is_public
from envsnap.redact.patterns import lazy
from envsnap.redact.placeholders import PREFIX
from envsnap.redact.search import SearchText, Span
from envsnap.redact.words import is_opaque, is_ordinary, is_stand_in, looks_random

_URL = r":(?://|\\/\\/)([^\s\"`<>]+)"
_ENCODED_USER_INFO = r"%3a%2f%2f((?:[\w.~+-]|%(?!2f|40)){1,512})%40"
# People do write passwords with an unescaped "@", "/", "?" or "#".
_USER_INFO = lazy(
    r"([\w.%+-]*:[^@/,]*@\w*/[^@,]*(?=@[\w-]+\.[a-z])"
    r"|[^/?#,']*"
    r"|[\w.%+-]*:(?!\d+(?:[/?#,']|$))[^@,]*"
    r")@(?!sha256:)(?=[\w\[{$])"
)
_QUERY_VALUE = lazy(r"(?:[?&;]|\\u0026)([\w.%\[\]-]{1,80})=((?:[^&#'\\]|\\/)+)")
_RANK = lazy(r"\d{1,3}(?![\w.:-])")  # As in `http://host:8000@1`, which names no other host.
_SIGNATURES = ("sig", "signature", "key", "code", "jwt", "pwd", "pass", "pw", "pin", "ak", "sk")
# A request's target, as an access log or an error message gives it, without its host.
_TARGET = r"\?(?=[\w.%\[\]-]{1,80}=)([^\s\"`<>]{1,8000})"
_SETTING = lazy(r"(?:api-version|sslmode|charset|format|raw|stream|timeout)=[\w.-]{1,24}")
_HOST_AND_PATH = lazy(r"(?:[^/]*@)?([\w.-]+)(?::\d+)?(/[^?#']*)")
_WEBHOOK = lazy(r"hook|/bot\d|/ping|-ping\.|ntfy|\.send\b|/push|/notify|/trigger")
_SHARE = lazy(r"/(?:d|s|u|f|scl|share[sd]?|folders|invite|join|drive)/|sharepoint")
_NEXT_URL = lazy(r"[,;'](?=[a-z+]{2,12}://)")


def find_in_urls(source: SearchText) -> Iterator[Span]:
    """What is private in URLs, apart from their hosts."""
    for found in source.find(_TARGET, "?"):
        if re.search(r"(?<![^\s\"'=])/[\w./%:-]*\Z", source.before(found.start(), 200)):
            yield from _query_values(source, *found.span())
    for found in source.find(_URL, "/"):
        start, end = found.span(1)
        yield from _private_path(source, start, end)
        if "@" in found[1] or "?" in found[1]:
            yield from _user_infos(source, start, end)
            yield from _query_values(source, start, end)
    for found in source.find(_ENCODED_USER_INFO, "%3a%2f%2f"):
        yield from _user_info(source, found.start(1), found.end(1), found.end())


def _private_path(source: SearchText, start: int, end: int) -> Iterator[Span]:
    """Whoever has such a link can post to a channel, or read a document."""
    url = _HOST_AND_PATH.match(source.text, start, min(end, start + 2000))
    if not url or len(url[2]) < 8:
        return
    is_webhook = _WEBHOOK.search(url[0].lower()) and "github" not in url[1]
    is_unknown = not is_public(url[1]) and "." in url[1] and not url[1][0].isdigit()
    is_commit = re.search(r"\.git@|/(?:commits?|blob|tree|resolve|packages)/|\.whl|\+f/", url[2])
    if not (is_webhook or ((is_unknown or _SHARE.search(url[0])) and not is_commit)):
        return
    for part in re.finditer(r"[\w:=+~-]{6,}", url[2]):
        is_id = is_webhook and re.fullmatch(r"[A-Z0-9]{9,}|\d{15,}", part[0])
        is_topic = url[1].startswith("ntfy.")
        if (is_opaque(part[0]) or is_id or is_topic) and PREFIX not in part[0]:
            place = url.start(2) + part.start(), url.start(2) + part.end()
            yield source.span(*place, *(("webhook",) if is_webhook else ("private link", "TEXT")))


def _user_infos(source: SearchText, start: int, end: int) -> Iterator[Span]:
    """One word may hold several URLs: a list of indexes, or a redirect."""
    while True:
        if found := _USER_INFO.match(source.text, start, min(end, start + 4096)):
            yield from _user_info(source, start, found.end(1), found.end())
        start = source.text.find("://", found.end() if found else start, end) + 3
        if start < 3:
            return


def _user_info(source: SearchText, start: int, end: int, after_at: int) -> Iterator[Span]:
    info = source.text[start:end]
    user, colon, password = re.sub("%3[aA]", ":", info, count=1).partition(":")
    if password.isdecimal() and _RANK.match(source.text, after_at):
        return
    secret = password if colon and password != "x-oauth-basic" else ""
    if not secret and (len(user) >= 20 or looks_random(user)):
        secret = user
    yield from reference(secret, start)
    if info == "git" or (is_stand_in(secret or user) and (secret or user)[:1] in ("$", "{", "%")):
        return
    if not is_stand_in(secret):
        yield Span(start, after_at, "URL password", "SECRET", unquote(secret), "")
    if user != secret:
        is_login = user.isalnum() and not is_ordinary(user) and not user.startswith("oauth")
        yield Span(
            start, after_at, "URL user", "USER", user, "", "paths" if is_login else "nowhere"
        )


def _query_values(source: SearchText, start: int, end: int) -> Iterator[Span]:
    question = source.text.find("?", start, end)
    for found in _QUERY_VALUE.finditer(source.text, question, end) if question >= 0 else ():
        value = _NEXT_URL.split(found[2])[0]
        value = value.rstrip(".,;:)]" if "{" in value else ".,;:)]}")
        if is_stand_in(value) or value[0] in "{$" or _SETTING.fullmatch(f"{found[1]}={value}"):
            continue
        name = found[1].lower()
        place = found.start(2), found.start(2) + len(value)
        if is_secret_name(found[1]) or name.rpartition("-")[2] in _SIGNATURES:
            yield Span(*place, "URL token", "SECRET", unquote(value))
        else:
            yield Span(*place, "URL query", "TEXT", value, f"{PREFIX}TEXT")
