"""Random-looking words that a line introduces as a secret, or that a script holds for no reason."""

import re
import string
from collections.abc import Iterator
from functools import cache

from envsnap.redact.patterns import lazy
from envsnap.redact.placeholders import PREFIX
from envsnap.redact.search import ESCAPED_START, WORD_END, SearchText, Span
from envsnap.redact.words import UUID, is_mixed_random, is_opaque, is_ordinary

_RUN = r"[a-z0-9]{20,512}[\w+/-]{0,4096}={0,2}"
_RANDOM = rf"(?<![a-z0-9])(?:{UUID}|[a-z0-9]{{20,59}})(?![a-z0-9])[\w+/-]{{0,40}}={{0,2}}"
_MENTIONS = (
    *(
        "token(?<!xet-read-token)(?!s|iz|_id)",
        "keys?(?![a-z])",
        "secret(?<!ted_secret)",
        "passw",
        "credential",
    ),
    *("auth(?!or\\b)", "login", "signature", "salt", "licen"),
)
# A hash or an id looks like any key of one case, so such a key must follow its mention at once.
_AT_ONCE = lazy(
    r"(?:\b|_)(?:(?:api)?key|token|secret|password|credentials?|licen[sc]e|authenticat\w+|login)"
    r"(?:\W{1,3}(?:is|was|now|set|to|of|with|using|value|used|loaded|(?:for|from|in) [\w.-]+)){0,3}"
    r"[^\w\n]{1,6}(?:[a-z]{2,8}[_-])?\Z|\b(?:key|token|secret|password)[a-z ,']*: \Z"
)
_REQUEST_ID = lazy(r"(?:\brid|req(?:uest)?[_ -]?id)\W{1,4}[\w-]*\Z")
_HOLDER = lazy(r"(?:keys|secrets?|cred(?:ential)?s?)\W{1,4}[{\[(][^}\])]*\Z")
_PASSWORD_LIKE = lazy(
    r"(?<![\w/.@-])([A-Z][a-z]{3,20})(?:[@#!_]?\d{3,8}[!@#$%]?|\d{1,2}[!@#$%])(?![\w/@-]|\.\w)"
)
_OTHER_USE = lazy(
    r"(?<!/\.)cache|hash|sha\d|md5|digest|checksum|commit|revision|request(?!s\.)|graph|block|chunk|store|public"
    r"|fingerprint|(?<![a-z])ids?(?![a-z])"
)
_DATA = lazy(
    _OTHER_USE.pattern + r"|sha|uuid|nonce|seed|b64|base64|image|audio|data|prompt|(?<!write_)text"
    r"|content|needle|expected|kernel|symbol|://[^\s\"']*\Z|[a-z0-9+/]{60}"
)
# What a hash or an id may be called or used for, besides.
_HASH_USE = lazy(
    _OTHER_USE.pattern + r"|sha|uuid|guid|git |checkout|snapshot|wheel|version|assert|trace|hex"
    r"|fixed|broke|regress|baseline|bisect|nightly|pinned|ckpt|checkpoint"
    r"|(?<![a-z])(?:rev|ref|tag|good|bad|base|head|old|new|run|job|req|rid|etag|name|model)s?(?![a-z])"
)
_CREDENTIAL = lazy(r"cookie|secret|passw|token\b|api_?key")
_WHOLE_VALUE = lazy(r"(?:(\w+)[\"']?(?: ?=|:) ?[\"']?|[\"'])\Z")
_OTHER_WORDS = ("/", "_Z", "call_", "toolu_", "msg_", "resp_", "req_", "file-", "ssh-", "AAAA")
_WORD_CHARACTERS = string.ascii_letters + string.digits + "_+/-"
_REACH = 48


def find_nearby(source: SearchText) -> Iterator[Span]:
    """Long random words that follow a mention of a key, whatever syntax lies between."""
    for mention in _MENTIONS:
        pattern = rf"{mention}(?=[^{WORD_END}]{{0,{_REACH}}}?(?<![a-z0-9])({UUID}|{_RUN}))"
        reached = 0
        for found in source.find(pattern, re.split(r"\(|s\?", mention)[0]):
            start, end = found.span(1)
            if start < reached:
                continue
            reached, word = end, source.text[start:end]
            before = source.lower[max(found.start() - 24, 0) : start]
            before = re.split(f"[\n{WORD_END}]", before[:24])[-1] + before[24:]
            if is_mixed_random(word):
                is_key = not (mention.startswith("key") and _OTHER_USE.search(before))
            else:
                held = _HOLDER.search(before)
                context = before[: held.start()] + before[-12:] if held else before
                if not held and not mention.startswith("key"):  # Only keys have so many uses.
                    context = source.lower[found.start() : start]
                is_introduced = held or _AT_ONCE.search(before)
                is_key = bool(is_introduced) and not _OTHER_USE.search(context) and is_opaque(word)
            if is_key and not _REQUEST_ID.search(before):
                yield from _secret(source, start, end)
                yield from _alike_after(source, start, end)
    for found in source.find(rf"value: [\"']?({_RUN})[\"']?\s+name: (\w+)", "value: name:"):
        if re.search("token|key|secret|passw", found[2]):
            yield from _secret(source, *found.span(1))


def _alike_after(source: SearchText, start: int, end: int) -> Iterator[Span]:
    """A line that gives one key often gives the next, which is as long."""
    line = source.after(end, 400).partition(WORD_END)[0]
    for word in re.finditer(rf"(?<![\w/-])[\w-]{{{end - start}}}(?![\w/-])", line):
        if is_opaque(word[0]) and not _HASH_USE.search(line[: word.start()].lower()):
            yield from _secret(source, end + word.start(), end + word.end())


def find_password_like(source: SearchText) -> Iterator[Span]:
    """A word as people choose one, such as `Sunflower2024`, shortly after talk of logging in."""
    for mention in ("pass", "pw", "login", "cred", "sudo", "secret", "auth", "admin", "postgres"):
        reached = 0
        for found in source.find(rf"{mention}(?<![a-z]{mention})(?!ed|es|ing|or\b|_\d)", mention):
            start, reached = max(found.end(), reached), found.end() + 2 * _REACH
            for word in _PASSWORD_LIKE.finditer(source.text, max(start - 32, found.end()), reached):
                if not is_ordinary(word[1]) and word[1] != "Errno" and word.end() < reached:
                    yield source.span(*word.span(), "password")


def find_unexplained(source: SearchText) -> Iterator[Span]:
    """In a script or a config file, a random word is a key unless it is called something else.

    One in a single case is more often a hash, so it must be a whole value that nothing uses as one.
    """
    hash_words = cache(lambda: _words_beside_hashes(source))
    for found in source.find_in_words(_RANDOM):
        start, end = found.span()
        word, line = (
            source.text[start:end],
            source.before(start, 60).rpartition(WORD_END)[2].lower(),
        )
        above = source.lower[max(start - 100, 0) : start]
        if source.after(end, 1).isalnum() or re.search(r"[a-z0-9+/]{56}", above):
            continue
        if _DATA.search(line) and not _CREDENTIAL.search(line[-32:]):
            continue
        if is_mixed_random(word):
            yield from _secret(source, start, end)
        elif (value := _WHOLE_VALUE.search(line)) and _is_whole_key(source, word, end):
            context = f"{_heading(source, start)} {line} {source.after(end, 60).lower()}"
            if not _HASH_USE.search(context) and value[1] not in hash_words():
                yield from _secret(source, start, end)


def _is_whole_key(source: SearchText, word: str, end: int) -> bool:
    is_shaped = re.fullmatch(rf"[a-z0-9]{{32,}}|{UUID}", word.lower()) and is_opaque(word)
    return bool(is_shaped) and not re.match(r"[.:]\w", source.after(end, 2))


def _heading(source: SearchText, position: int) -> str:
    """The line that opens the list, call or mapping in which a place is indented."""
    *above, line = source.lower[max(position - 4000, 0) : position].split("\n")
    indent = line[: len(line) - len(line.lstrip(" \t-"))].replace("-", " ")
    heading = next((one for one in reversed(above) if one and not one.startswith(indent)), "")
    return "" if re.match(r"\s*(?:async|def|class|if|for|with)\b", heading) else heading


def _words_beside_hashes(source: SearchText) -> set[str]:
    """The variables that are used where a hash belongs: `revision=fixed`."""
    lines = filter(_HASH_USE.search, source.lower.split("\n"))
    return {word for line in lines for word in re.findall(r"\w+", line)}


def _secret(source: SearchText, start: int, end: int) -> Iterator[Span]:
    start -= len(source.word_before(start, _WORD_CHARACTERS, _REACH))
    if start and (escape := ESCAPED_START.match(source.text, start - 1)):
        start = escape.end()
    start += source.text.startswith(":-", start - 1)  # A shell's default.
    word = source.text[start:end]
    # A path, a C++ symbol, or the id of a request or a tool call.
    if not (word.startswith(_OTHER_WORDS) or "cmpl-" in word or PREFIX in word):
        yield source.span(start, end, "secret")
