"""Secrets that are told by the name they are given: `api_key="..."`, `--hf-token ...`, headers."""

import re
import string
from collections.abc import Iterator
from functools import lru_cache

from envsnap.engines.names import is_secret_name, name_words
from envsnap.redact import values
from envsnap.redact.page import ESCAPED_START, WORD_END, Page, Span
from envsnap.redact.placeholders import PREFIX
from envsnap.redact.values import Value
from envsnap.redact.words import COMMON, is_hex, is_stand_in, looks_random, word_set

_ANCHORS = (
    *("token(?!s|iz)", "key", "secret", "pass", "pwd", "auth", "credential", "cookie"),
    *("_pat", "_sk(?![a-z_])"),
)
_QUOTE = r"""(?:\\{0,7}["']|&quot;|%22)"""
_AFTER_NAME = (
    rf"[\w-]{{0,24}}(?P<end>)(?P<quote>{_QUOTE}\]?)?(?:\*\*|`)?(?P<separator>"
    r": ?(?:str|optional\[str\]|str \| none) ?= ?"
    r"|\s{1,40}value(?:: ?|=)|, ?[\"']value[\"']: ?"  # Kubernetes' name and value
    r"|[ \t]{0,8}\r?\n[ \t]{0,60}- "  # The next item of a YAML list
    r"| {1,80}(?:[|?]|\.{4,80}) {1,80}"  # A table's next cell: `lower` has "?" for a drawn rule
    r"|(?: provided| is)?[ \t]{0,40}(?::=|=>|==|[:=]|%3d|%3a)[ \t]{0,40}"
    r"|,\s{0,40}(?:(?:type=str, ?)?default=)?|>|[ \t\x1f]{1,8}(?:is )?(?:\\\n\s{0,40})?)"
)
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"
_FIRST_WORDS = ("api ", "access ", "secret ", "private ", "license ", "hf ", "auth ")
_NEXT_WORD = re.compile(rf"[ \t]+(?![-\\#])|{WORD_END}(?!-)|,\s*(?=[\"'](?!-))")
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|apikey|digest|negotiate)(?: +|%20)")
_PLAIN_WORD = re.compile(r"(?!bearer|basic|token \S{16})[a-z]{1,15}\s")
_CELL = re.compile(r"[|?]|\.{4,}")
_EXPRESSION = re.compile(
    r"[A-Za-z_]+(?:\.[A-Za-z_]\w*)+|[A-Za-z_][\w.]*(?:[(\[]|\)\.).*|[a-z]*_[a-z_]*"
)
_CLASS_NAME = r"_?(?:[A-Z][a-z]+){1,8}Token(?:[A-Z][a-z]+){0,3}"

_PASSWORDS = ("password", "passwords", "passwd", "passphrase", "pass", "pwd")
_SECRETS = ("secret", "apikey", "accesskey", "secretkey", "authtoken", "authorization")
_OWNERS = ("hf", "hub", "api", "auth", "access", "refresh", "session", "github", "gh", "bearer")
# Last words that say something about a secret, and do not hold it.
_ABOUT = word_set("""
    name names env var ref type kind mode method length len size count num id ids idx index url uri
    endpoint header field provider class cls enabled required prefix ttl timeout expiry file path
    dir sock error version format config
    """)
_AFTER_FLAG = word_set("""
    and are argument but can flag for has if in instead must not of option or parameter requires
    should so that the to was when which will with
""")


def find_named(page: Page) -> Iterator[Span]:
    for anchor in _ANCHORS:
        reached = 0
        for found in page.find(anchor + _AFTER_NAME, anchor.partition("(")[0]):
            if found.start() < reached:
                continue
            if _is_sentence(page, found):
                continue
            name = _name(page, found.start(), found.start("end"))
            if kind := _kind(name):
                for value in _values(page, found, name):
                    span = _secret(page, found, name, kind, value)
                    if span or len(value.text) > 256:
                        reached = value.end
                    if span:
                        yield span


def _is_sentence(page: Page, found: re.Match[str]) -> bool:
    """A short cut past the commonest match: "the token is invalid"."""
    return (
        found["separator"] in (" ", " is ")
        and _PLAIN_WORD.match(page.lower, found.end()) is not None
        and page.text.rfind("--", max(found.start() - 48, 0), found.start()) < 0
    )


def _name(page: Page, anchor: int, end: int) -> str:
    start = anchor - len(page.word_before(anchor, _NAME_CHARACTERS, 48))
    if start and (escape := ESCAPED_START.match(page.text, start - 1, anchor)):
        start = escape.end()
    elif start == anchor and page.lower.endswith(_FIRST_WORDS, 0, start):
        start -= len(page.word_before(start - 1, string.ascii_letters, 8)) + 1
    return page.text[start:end]


@lru_cache(maxsize=4096)
def _kind(name: str) -> str | None:
    words = name_words(name)
    if (
        PREFIX in name
        or not words
        or words[-1] in _ABOUT
        or name in ("PWD", "OLDPWD", "pwd", "pass", "PASS")
    ):
        return None
    if words[-1] in _PASSWORDS or words[-1].endswith(("password", "passwd")):
        is_compiler_pass = words[-1] == "pass" and not (name.isupper() or name.startswith("--"))
        return None if is_compiler_pass else "password"
    if name.endswith("_SK"):
        return "secret"
    if words[-1] in ("cookie", "authorization"):
        return f"{words[-1]} header"
    if words[-1].endswith(("key", "keys")):
        return "API key"
    if not (is_secret_name(name) or {"token", "key"} & set(words) or words[-1].endswith("token")):
        return None
    return "token" if any(word.endswith("token") for word in words) else "secret"


@lru_cache(maxsize=4096)
def _is_sure(name: str) -> bool:
    """Whether anything of this name is a secret, however harmless it looks."""
    *_, before, last = ["", *name_words(name)]
    if last == "token":
        return before in _OWNERS or (is_secret_name(name) and (name.isupper() or name == "--token"))
    if last in ("key", "keys"):
        return is_secret_name(f"{before}_{last}")
    return last in _PASSWORDS or last.endswith(("password", "cookie", *_SECRETS))


def _values(page: Page, found: re.Match[str], name: str) -> Iterator[Value]:
    separator, start = found["separator"], found.end()
    is_flag = name.startswith("--")
    before = page.before(found.start("end") - len(name), 24)
    if before.endswith("/") and separator == ":":  # A URL's user, as in `x-access-token:...@`.
        return
    if separator.startswith(",") and "value" not in separator:
        is_pair = found["quote"] and re.search(r"\(b?[\"']\Z", before)
        if not (found["quote"] and (is_flag or is_pair)):
            return
    elif separator.endswith("- "):
        if not (is_flag and re.search(r"- [\"']?\Z", before)):
            return
    elif separator == ">" and not before.endswith("<"):
        return
    is_whole = not found["quote"] and (WORD_END in separator or before[-1:] in ("", WORD_END))
    if name.lower().endswith("cookie") and not found["quote"] and separator.startswith(":"):
        yield values.rest_of_line(page.text, start)
        return
    if scheme := _SCHEME.match(page.text, start):
        start = scheme.end()
    last = None
    for last in values.at(page.text, start, whole=is_whole, block=separator.startswith(":")):
        yield last
    if last and is_flag and name_words(name) == ["api", "key"] and "=" not in separator:
        yield from _further_keys(page, last)


def _further_keys(page: Page, last: Value) -> Iterator[Value]:
    """`--api-key` takes several. In a sentence, the words that follow are not among them."""
    while gap := _NEXT_WORD.match(page.text, last.after):
        is_word = gap[0] == WORD_END
        following = next(values.at(page.text, gap.end(), whole=is_word), None)
        if following is None:
            return
        is_plain = re.fullmatch(r"[A-Za-z]+[.:]?|\W.*|\d|.*[/=].*", following.text)
        if is_plain and not (is_word or following.quoted or looks_random(following.text)):
            return
        yield (last := following)


def _secret(page: Page, found: re.Match[str], name: str, kind: str, value: Value) -> Span | None:
    start, text = value.start, value.text
    if scheme := _SCHEME.match(text):
        start, text = start + scheme.end(), text[scheme.end() :]
    if is_stand_in(text) or not _is_credible(page, found, name, text, value):
        return None
    # A bare number in JSON or Python must become a string, or the file would no longer load.
    quote = (found["quote"] or ('"' if page.style == "code" else "")).rstrip("]")
    needs_quotes = not value.quoted and text.isdigit() and not name.startswith("--")
    form = f"{quote}{{}}{quote}" if needs_quotes else "{}"
    return Span(start, value.end, kind, "SECRET", text, form)


def _is_credible(page: Page, found: re.Match[str], name: str, text: str, value: Value) -> bool:
    separator = found["separator"].strip(" \t")
    is_flag, is_sure = name.startswith("--") and separator != ":", _is_sure(name)
    if is_flag and separator != "=" and _is_no_value(name, text):
        return False
    if re.match(r"(?:~|\.{1,2})?/[\w.-]+/|[a-z]{2,9}://", text) and not looks_random(text):
        return False
    # Prose, a table, or a line of .netrc.
    if not is_flag and (separator in ("", "is", WORD_END) or _CELL.fullmatch(separator)):
        has_digit = len(text) >= 6 and re.search(r"[A-Za-z]", text) and re.search(r"\d", text)
        is_named = is_sure or name.lower() == "token"
        return is_named and bool(has_digit if is_sure else _is_opaque(text)) and " " not in text
    if not value.quoted and (separator.startswith(",") or re.fullmatch(_CLASS_NAME, text)):
        return False
    if not value.quoted and not is_flag and _is_code_or_prose(page, found, name, text, value):
        return False
    if (
        value.quoted
        and re.search(r"\{[\w.\[\]()]+\}|\$\{|^\s|\s$", text)
        and not looks_random(text)
    ):
        return False
    if "<" in text and ">" in text and name.lower().endswith("token"):  # One of a vocabulary.
        return False
    if is_sure:
        return not (separator.startswith(",") and re.fullmatch(r"[A-Z]+(?:_[A-Z]+)+", text))
    if is_secret_name(name) or (name.isupper() and not re.fullmatch(r"[a-z_-]+", text)):
        is_special = text[0] in "<[" or " " in text or re.fullmatch(r"[\d.e+-]+\w{0,2}", text)
        is_word = re.fullmatch(r"[A-Za-z][a-z]*(?:[_-][a-z]+)?|[A-Z_]+", text) and len(text) < 16
        return len(text) >= 8 and not is_special and not is_word
    return _is_opaque(text) and not is_hex(text)


def _is_no_value(flag: str, word: str) -> bool:
    """After a flag may come the next flag, the rest of a sentence, or argparse's help."""
    is_metavar = word == flag[2:].upper().replace("-", "_")
    return (
        is_metavar or word in _AFTER_FLAG or bool(re.fullmatch(r"--[\w.-]+(?:=.*)?|-\w{1,3}", word))
    )


def _is_opaque(text: str) -> bool:
    return len(text) >= 16 and looks_random(text) and bool(re.fullmatch(r"[\w+/=.-]+", text))


def _is_code_or_prose(page: Page, found: re.Match[str], name: str, text: str, value: Value) -> bool:
    """Tracebacks quote source lines, where `api_key=args.key` holds no secret."""
    separator = found["separator"]
    if page.style == "code" and not name.isupper() and not text.isdigit():
        return not (looks_random(text) and "#" in page.before(found.start(), 200))
    if name.isupper() and separator == "=":
        return page.style == "code" and bool(_EXPRESSION.fullmatch(text) or text.isupper())
    if page.text.startswith(WORD_END, value.end):
        return False
    following = page.after(value.end, 2)
    if _EXPRESSION.fullmatch(text + following[:1].strip(",)}] \r")) and not looks_random(text):
        names_a_secret = re.search("token|key|secret|passw|auth|cred|[.(\\[]", text + following[:1])
        return bool(names_a_secret) or separator.startswith(" ")
    if separator.strip() == "==" or (page.style == "code" and text.isidentifier()):
        return not looks_random(text)
    if ":" in separator:
        return bool(re.fullmatch(r"[A-Za-z]+ [A-Za-z|=(]|[A-Z][a-z]+Str.{0,2}", text + following))
    return text.lower() in COMMON and text.lower() in name.lower()
