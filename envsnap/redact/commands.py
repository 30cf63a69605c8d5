"""Secrets that only their place in a command or a header gives away: `mysql -pX`, `-u me:X`."""

import base64
import re
from collections.abc import Collection, Iterator
from itertools import pairwise, zip_longest
from typing import NamedTuple

from envsnap.engines.shell import Word, assignment, commands
from envsnap.redact import values
from envsnap.redact.labels import labelled
from envsnap.redact.patterns import lazy
from envsnap.redact.search import REFERENCE, WORD_END, SearchText, Span
from envsnap.redact.words import DOCUMENTED_KEY, is_opaque, is_stand_in, looks_random


class _Password(NamedTuple):
    """Where a program takes its password."""

    apart: tuple[str, ...] = ()  # Options that it follows as the next word, or joined.
    joined: tuple[str, ...] = ()  # Options that it must be joined to.
    after: str = ""  # A word that the command must have first.
    position: int = 0  # Or its place among the words after that one, options aside.


_PROGRAMS = {
    **dict.fromkeys(("mysql", "mariadb", "7z", "rar", "unrar"), _Password(joined=("-p",))),
    **dict.fromkeys(("sshpass", "mongo", "twine", "login"), _Password(("-p",))),
    **dict.fromkeys(("zip", "unzip", "ipmitool", "sqlcmd", "mosquitto"), _Password(("-P",))),
    "redis-cli": _Password(("-a",)),
    "ssh-keygen": _Password(("-N", "-P")),
    "ldap": _Password(("-w",)),
    "ossutil": _Password(("-k", "-i")),
    "obsutil": _Password(joined=("-k=", "-i=")),
    "openssl": _Password(("-k",), joined=("pass:",)),
    "swanlab": _Password(("-k",)),
    "wandb": _Password(after="login", position=1),
    "vault": _Password(after="login", position=1),
    "add-authtoken": _Password(position=1),
    "authtoken": _Password(position=1),
    "htpasswd": _Password(position=3),
    "mc": _Password(after="set", position=4),
    **dict.fromkeys(("curl", "psql", "ssh"), _Password()),
}
_LOGIN_OPTIONS = {"-u": "user", "-U": "user", "-l": "user", "-h": "host"}
_VARIANTS = r"(?:dump|admin|import|restore|export|sh|search|add|modify|whoami|_[ps]ub|64|a|r)?"
_READS_PASSWORD = lazy(
    r"\bsudo\b.* (?:-[a-zA-Z]*S|--stdin)|passw|passphrase|--with-token|\b(?:login|kinit|su)\b"
)
_TOKEN_FILE = lazy(r"\s*>>?\s*\S*(?:token|secret|passw|key|\.pgpass)")
_QUOTED_WORD = lazy(r"""[\s,]{0,80}(["'])(.{0,500}?)\1""")
_LONGEST_COMMAND = 1000

_GAP = r"(?:[ \x1f]{1,8}|[\"'],? *(?=[\"']))"  # In a shell line, in argv, or in a list of words.
_USER_FLAG = rf"-(?<![\w-]-)(?:u|-user|-proxy-user|-auth|-creds|-basic-auth)(?:=|{_GAP})?"
# A word to look for, and all from it to the password.
_BEFORE_PASSWORD = (
    ("<<<", r"(?:sudo -s|passw|--with-token)[^\n<]{0,200}<<< ?"),
    ("assword send", r"assword[^\n]{0,40}\s{1,80}[\w.]{0,30}send(?:line)?[ (](?:-- )?(?=[\"'])"),
    ("smbclient", r"smbclient[^\n]{0,200} -u ?[\"']?[\w.\\/@-]{1,64}%"),
    ("lftp", r"lftp[^\n]{0,200}-u ?[\"']?[\w.@-]{1,64},"),
    ("--from-literal", r"secret [^\n]{0,300}--from-literal[= ][\w.-]{1,64}="),
    ("identified by", r"identified by (?=[\"'])"),
    ("with password", r"with password (?=[\"'])"),
    ("password", r"password(?: is)? (?=\d{6})"),
    ("requirepass", r"requirepass[ \x1f](?![a-z]+ )"),
    ("auth", r"auth(?:=\(|\()[\"'][^\"'\n]{0,64}[\"'], ?(?=[\"'])"),
)
_IN_CHINESE = lazy(r"(?:密码|密钥|令牌|口令|提取码)[是为]? ?[:：=]? ?([!-~]{4,500})")
_BEFORE_HOST = r"(?<![^\s\"'=])[\w.-]{1,64}:([^\s\"'@/]{3,128})\Z"
_BEFORE_ORACLE = r"(?:sqlplus (?:-\w )?|thin:|[\"'])\w{1,30}/([^\s\"'@/]{4,64})\Z"
_VARIABLE = lazy(r"\$?\{(\w+)\}|\$([A-Za-z_]\w*)")


def find_in_commands(source: SearchText) -> Iterator[Span]:
    """Passwords in commands, whether a script, a log, argv or a list in Python holds them."""
    for program, password in _PROGRAMS.items():
        pattern = rf"{program}(?<![\w.-]{program}){_VARIANTS}(?=[ \x1f]|[\"'][, ])"
        for found in source.find(pattern, program):
            yield from _options(source, _words(source, *found.span()), password)
    for program in ("echo", "printf"):
        for found in source.find(rf"{program} (?=[^\n]{{1,500}}[|>])", program):
            yield from _piped(source, found.start())
    for needle, pattern in _BEFORE_PASSWORD:
        for found in source.find(pattern, needle):
            yield from _value_at(source, found.end())
    yield from _users_passwords(source)
    for found in () if source.text.isascii() else _IN_CHINESE.finditer(source.text):
        yield from _secret(source, *found.span(1))
    yield from _before_hosts(source)
    yield from _bearers(source)


def find_assigned(source: SearchText, names: Collection[str]) -> Iterator[Span]:
    """What a shell script assigns to variables that it uses where a secret belongs."""
    for words in commands(source.text) if names else ():
        for word in words:
            if (assigned := assignment(word.text)) and assigned[0] in names:
                yield from _word(source, word, len(assigned[0]) + 1)


def reference(value: str, start: int) -> Iterator[Span]:
    """A note of the variable that stands in the place of a secret, if `value` is one."""
    if found := _VARIABLE.fullmatch(value):
        yield Span(start, start, "", REFERENCE, found[1] or found[2])


def _line(source: SearchText, start: int) -> str:
    """The command at `start`, as far as the string that quotes it goes."""
    line = re.split(r"(?<![\\\r])\r?\n", source.text[start : start + _LONGEST_COMMAND], maxsplit=1)[
        0
    ]
    before = source.before(start, 200)
    opened = [quote for quote in "\"'" if before.count(quote) % 2]
    return re.split(rf"(?<!\\){opened[0]}", line, maxsplit=1)[0] if opened else line


def _commands(source: SearchText, start: int) -> Iterator[list[Word]]:
    for words in commands(_line(source, start)):
        yield [Word(word.text, word.start + start, word.end + start) for word in words]


def _words(source: SearchText, start: int, end: int) -> list[Word]:
    """The arguments of the program that is named between `start` and `end`."""
    text, limit = source.text, end + _LONGEST_COMMAND
    if text[end] == WORD_END:
        found = re.compile(rf"[^{WORD_END}]+").finditer(text, end, limit)
        return [Word(word[0], *word.span()) for word in found]
    if text[end] == " ":
        return next(_commands(source, start), [])[1:]
    words, position = [], end + 1
    while quoted := _QUOTED_WORD.match(text, position, limit):
        words.append(Word(quoted[2], *quoted.span(2)))
        position = quoted.end()
    return words


def _options(source: SearchText, words: list[Word], password: _Password) -> Iterator[Span]:
    texts = [word.text for word in words]
    if password.position and (not password.after or password.after in texts):
        rest = words[texts.index(password.after) + 1 :] if password.after else words
        plain = [word for word in rest if not word.text.startswith("-")]
        for word in plain[password.position - 1 : password.position]:
            if password.position > 1 or is_opaque(word.text) or word.text.startswith("$"):
                yield from _word(source, word)
    for word, following in pairwise(words):
        if re.match(r"-u\w", word.text):
            yield from labelled("user", word.text[2:].partition(":")[0], word.start + 2, ())
        elif label := _LOGIN_OPTIONS.get(word.text):
            start = following.start + source.text.startswith(("'", '"'), following.start)
            yield from labelled(label, following.text.partition(":")[0], start, ())
    for word, following in zip_longest(words, words[1:]):
        if word.text in password.apart and following:
            yield from _word(source, following)
        elif option := next(filter(word.text.startswith, password.apart + password.joined), None):
            yield from _word(source, word, len(option))
        else:
            continue
        if len(password.apart + password.joined) == 1:  # A second is another program's: `ssh -p`.
            return


def _piped(source: SearchText, start: int) -> Iterator[Span]:
    """`echo X | sudo -S`, and `echo X > token`."""
    words = next(_commands(source, start), [])
    if len(words) < 2:
        return
    rest = source.after(words[-1].end, 300)
    reader = rest.split("|")[1] if rest.lstrip().startswith("|") else ""
    printed = words[-1].text.removesuffix("\\n")
    if _READS_PASSWORD.search(reader) and not re.match(r"\s*(?:tee|grep|sed|awk)\b", reader):
        user = re.match(r"[\w.$-]+:", printed) if "chpasswd" in reader else None
        yield from _word(source, words[-1], user.end() if user else 0)
    elif _TOKEN_FILE.match(rest) and not re.search(r"[ =]", printed):
        yield from _word(source, words[-1])


def _word(source: SearchText, word: Word, skipped: int = 0) -> Iterator[Span]:
    """A word less its quotes, and less the `skipped` characters that it starts with."""
    text, (_, start, end) = source.text, word
    if text[start] in "\"'" and text[end - 1] == text[start]:
        start, end = start + 1, end - 1
    start += skipped
    if end - start > 1 and text[start] in "\"'" and text[end - 1] == text[start]:
        start, end = start + 1, end - 1
    yield from _secret(source, start, end)


def _value_at(source: SearchText, start: int) -> Iterator[Span]:
    before = source.before(start)
    whole = WORD_END in before and " " not in before.rpartition(WORD_END)[2]
    if value := next(values.at(source.text, start, whole=whole), None):
        yield from _secret(source, value.start, value.end)


def _secret(source: SearchText, start: int, end: int) -> Iterator[Span]:
    value = re.sub(r"(?:\\[rn])+\Z", "", source.text[start:end])
    yield from reference(value, start)
    if not is_stand_in(value) and not re.fullmatch(r"[\d:]+:\d+|-.*", value):
        yield source.span(start, start + len(value), "password")


def _users_passwords(source: SearchText) -> Iterator[Span]:
    for found in source.find(_USER_FLAG + r"[\"']?[\w.@+${}-]{0,64}:", "-"):
        user = re.split(r"[\s\"'=]", found[0])[-1].removeprefix("-u").rstrip(":")
        for span in _value_at(source, found.end()):
            is_owner = span.value in (user, "root", "nogroup", "users") or user.isdigit()
            is_owner |= span.type == REFERENCE
            is_owner &= "curl" not in source.before(found.start(), 300)
            if not is_owner and not span.value.startswith("/"):  # `docker -u 1000:1000`, a URL
                yield span


def _before_hosts(source: SearchText) -> Iterator[Span]:
    """`user:password@host` and Oracle's `user/password@host`, without a scheme."""
    for at in source.find(r"@(?!sha256:)(?://)?[a-z0-9]", "@"):
        before = source.before(at.start(), 200)
        found = ":" in before and re.search(_BEFORE_HOST, before)
        if "/" in before[-66:] and re.match(r"@/*[\w.-]+:\d", source.after(at.start())):
            found = re.search(_BEFORE_ORACLE, before) or found
        if found and not re.match(r"mailto|.*::|[\d.]+:\d+\Z", found[0]):
            yield from _secret(source, at.start() - len(found[1]), at.start())


def _bearers(source: SearchText) -> Iterator[Span]:
    for found in source.find(r"bearer(?: +|%20)([\w.~+/=-]{6,}|[$]?\{\w+\}|\$\w+)", "bearer"):
        span = source.span(*found.span(1), "authorization header")
        yield from reference(span.value, span.start)
        is_prose = re.fullmatch(r"[A-Za-z][a-z-]*\.?", span.value) and len(span.value) < 20
        if not is_prose and not is_stand_in(span.value) and span.value != DOCUMENTED_KEY:
            yield span
    for found in source.find(r"basic ([a-z0-9+/]{8,}={0,2})", "basic "):
        span = source.span(*found.span(1), "authorization header")
        if looks_random(span.value) and basic_password(span.value):
            yield span


def basic_password(encoded: str) -> str | None:
    """The password in base64 of `user:password`."""
    try:
        decoded = base64.b64decode(encoded, validate=True).decode()
    except ValueError:
        return None
    return decoded.partition(":")[2] if decoded.isprintable() else None
