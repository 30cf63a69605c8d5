"""Secrets that are told by the name they are given: `api_key="..."`, `--hf-token ...`, headers."""

import re
import string
from collections.abc import Iterator

from envsnap.engines.names import name_words, word_set
from envsnap.redact import values
from envsnap.redact.commands import reference
from envsnap.redact.patterns import lazy
from envsnap.redact.search import ESCAPED_START, WORD_END, SearchText, Span
from envsnap.redact.secret_names import SCHEME, Certainty, SecretName, holds_secret, secret_name
from envsnap.redact.values import Value
from envsnap.redact.words import COMMON, DOCUMENTED_KEY, is_opaque, is_stand_in, looks_random

_ANCHORS = (
    *("token(?!s|iz)", "key", "secret", "pass", "pw", "psw", "auth", "cred", "cookie"),
    *("_pat", "_sk(?![a-z_])", "_ak(?![a-z_])", "_pin(?![a-z_])"),
)
_QUOTE = r"""(?:\\{0,7}["']|&quot;|%22)"""
_AFTER_NAME = (
    rf"[\w-]{{0,24}}(?P<end>)(?P<quote>{_QUOTE}\]?)?(?:\*\*|`)?(?P<separator>"
    r": ?(?:str|optional\[str\]|str \| none) ?= ?"
    r"|:-(?=[^\s}]{1,500}\})"  # A shell's default
    r"|\s{1,40}value(?:: ?|=)|, ?[\"']value[\"']: ?|</name>\s{0,40}<value>"  # A pair
    r"|[ \t]{0,8}\r?\n[ \t]{0,60}- "  # The next item of a YAML list
    r"| {1,80}(?:[|?]|\.{4,80}) {1,80}"  # A table's next cell: `lower` has "?" for a drawn rule
    r"|(?: provided| is)?[ \t]{0,40}(?::=|=>|==|[:=]|%3d|%3a)[ \t]{0,40}"
    r"|,\s{0,40}(?:(?:type=str, ?)?default=)?|>|[ \t\x1f]{1,8}(?:is )?(?:\\\r?\n\s{0,40})?)"
)
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"
_FIRST_WORDS = ("api ", "access ", "secret ", "private ", "license ", "hf ", "auth ")
_NEXT_WORD = lazy(rf"[ \t]+(?![-\\#])|{WORD_END}(?!-)|,\s*(?=[\"'](?!-))")
_DEFAULT = lazy(r"""["']?\$\{\w+:?[-=]["']?([^}"'\n]{1,500})["']?\}""")
_PLAIN_WORD = lazy(r"(?!bearer|basic|token \S{16})[a-z]{1,15}\s")
_CELL = lazy(r"[|?]|\.{4,}")
_EXPRESSION = lazy(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+|[A-Za-z_][\w.]*(?:[(\[]|\)\.).*")
_CLASS_NAME = r"_?(?:[A-Z][a-z]+){1,8}Token(?:[A-Z][a-z]+){0,3}"
_AFTER_FLAG = word_set("""
    and are argument but can flag for has if in instead must not of option or parameter requires
    should so that the to was when which will with
""")


def find_named(source: SearchText) -> Iterator[Span]:
    """The values that follow a secret's name, in whatever syntax."""
    for anchor in _ANCHORS:
        reached = 0
        for found in source.find(anchor + _AFTER_NAME, anchor.partition("(")[0]):
            if found.start() < reached or _is_sentence(source, found):
                continue
            name = _name(source, found.start(), found.start("end"))
            if meaning := secret_name(name):
                for value in _values(source, found, name):
                    span = _secret(source, found, name, meaning, value)
                    if span or len(value.text) > 256:
                        reached = value.end
                    if span:
                        yield span


def find_in_kubernetes_secrets(source: SearchText) -> Iterator[Span]:
    """Every value of a Secret's data, whatever its name."""
    data = r"(?m)^( *)(?:string)?data:\s*\n((?:\1 +[\w.-]+: .*\n?)+)"
    for block in source.find(data) if any(source.find("kind: secret\\b", "kind: secret")) else ():
        document = source.lower[max(block.start() - 1000, 0) : block.end() + 200]
        for line in (
            re.finditer(r": +[\"']?([^\s\"']+)", block[2]) if "configmap" not in document else ()
        ):
            start = block.start(2) + line.start(1)
            span = source.span(start, start + len(line[1]), "secret")
            if not is_stand_in(span.value):
                yield span


def _is_sentence(source: SearchText, found: re.Match[str]) -> bool:
    """A short cut past the commonest match: "the token is invalid"."""
    return (
        found["separator"] in (" ", " is ")
        and _PLAIN_WORD.match(source.lower, found.end()) is not None
        and source.text.rfind("--", max(found.start() - 48, 0), found.start()) < 0
    )


def _name(source: SearchText, anchor: int, end: int) -> str:
    start = anchor - len(source.word_before(anchor, _NAME_CHARACTERS, 48))
    if start and (escape := ESCAPED_START.match(source.text, start - 1, anchor)):
        start = escape.end()
    elif start == anchor and source.lower.endswith(_FIRST_WORDS, 0, start):
        start -= len(source.word_before(start - 1, string.ascii_letters, 8)) + 1
    return source.text[start:end]


def _values(source: SearchText, found: re.Match[str], name: str) -> Iterator[Value]:
    separator, start = found["separator"], found.end()
    is_flag = name.startswith("--")
    before = source.before(found.start("end") - len(name), 24)
    if before.endswith("$") and not (found["quote"] and ":" in separator):  # Used, not set.
        return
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
    start = found.start("end") - len(name) - 2 if separator == ":-" else start
    if default := _DEFAULT.match(source.text, max(start, 0)):
        yield Value(*default.span(1), default.end(), default[1], True)
        return
    start = found.end()
    if separator in (": ", " = ") and source.style == "settings" and not before.strip("- "):
        line = values.rest_of_line(source.text, start).text.partition(" #")[0].rstrip()
        if re.match(r"[^\W_]", line) and not re.search(r"[(\[]|,\Z", line):
            yield Value(start, start + len(line), start + len(line), line, True)
            return
    is_whole = not found["quote"] and (WORD_END in separator or before[-1:] in ("", WORD_END))
    if name.lower().endswith("cookie") and not found["quote"] and separator.startswith(":"):
        yield values.rest_of_line(source.text, start)
        return
    if scheme := SCHEME.match(source.text, start):
        start = scheme.end()
    last = None
    for last in values.at(source.text, start, whole=is_whole, block=separator.startswith(":")):
        yield last
    if last and is_flag and name_words(name) == ["api", "key"] and "=" not in separator:
        yield from _further_keys(source, last)


def _further_keys(source: SearchText, last: Value) -> Iterator[Value]:
    """`--api-key` takes several. In a sentence, the words that follow are not among them."""
    while gap := _NEXT_WORD.match(source.text, last.after):
        is_word = gap[0] == WORD_END
        following = next(values.at(source.text, gap.end(), whole=is_word), None)
        if following is None:
            return
        is_plain = re.fullmatch(r"[A-Za-z]+[.:]?|\W.*|\d|.*[/=].*", following.text)
        if is_plain and not (is_word or following.quoted or looks_random(following.text)):
            return
        yield (last := following)


def _secret(
    source: SearchText, found: re.Match[str], name: str, meaning: SecretName, value: Value
) -> Span | None:
    start, text = value.start, value.text
    if scheme := SCHEME.match(text):
        start, text = start + scheme.end(), text[scheme.end() :]
    if is_stand_in(text):
        return next(reference(text, start), None) if meaning.certainty == Certainty.SURE else None
    if not _is_credible(source, found, name, meaning, value._replace(text=text)):
        return None
    # A bare number in JSON must become a string, or the file would no longer load.
    quote = (found["quote"] or "").rstrip("]")
    needs_quotes = not value.quoted and text.isdigit() and not name.startswith("--")
    form = f"{quote}{{}}{quote}" if needs_quotes else "{}"
    return Span(start, value.end, meaning.kind, "SECRET", text, form)


def _is_credible(
    source: SearchText, found: re.Match[str], name: str, meaning: SecretName, value: Value
) -> bool:
    separator, text = found["separator"].strip(" \t\\\r\n"), value.text
    is_quoted_name = source.text.startswith("`", found.start("end"))  # As prose mentions a flag.
    is_flag = name.startswith("--") and separator != ":" and not is_quoted_name
    is_sure = meaning.certainty == Certainty.SURE
    if is_flag and separator != "=" and _is_no_value(name, text):
        return False
    if name.lower() == "pwd" and text.startswith(("/", "~", ".")):
        return False
    is_in_list = separator.startswith(",") or (is_flag and found["quote"] and not separator)
    if not value.quoted and (is_in_list or re.fullmatch(_CLASS_NAME, text)):
        return False
    if is_flag and is_sure:  # A server has this key, however short or well known it is.
        return holds_secret(meaning, text) or text == DOCUMENTED_KEY or text.lower() in COMMON
    # Prose, a table, or a line of .netrc.
    if not is_flag and (separator in ("", "is", WORD_END) or _CELL.fullmatch(separator)):
        has_digit = len(text) >= 6 and re.search(r"[A-Za-z]", text) and re.search(r"\d", text)
        is_word = re.fullmatch(r"[^\s()\[\]]+", text) and not text.endswith("---")
        return is_sure and bool(has_digit and is_word) and holds_secret(meaning, text)
    if not value.quoted and not is_flag and _is_code_or_prose(source, found, name, value):
        return False
    if value.quoted and re.search(r"\{[\w.\[\]()]+\}|\$\{|^\s|\s$", text):
        return is_opaque(text) and looks_random(text)
    if name.endswith("_TOKEN") and separator == "=" and not (value.quoted or text.isdigit()):
        meaning = meaning._replace(certainty=Certainty.SURE)
    return holds_secret(meaning, text)


def _is_no_value(flag: str, word: str) -> bool:
    """After a flag may come the next flag, the rest of a sentence, or argparse's help."""
    is_metavar = word == flag[2:].upper().replace("-", "_")
    return (
        is_metavar or word in _AFTER_FLAG or bool(re.fullmatch(r"--[\w.-]+(?:=.*)?|-\w{1,3}", word))
    )


def _is_code_or_prose(source: SearchText, found: re.Match[str], name: str, value: Value) -> bool:
    """Tracebacks quote source lines, where `api_key=args.key` holds no secret."""
    separator, text = found["separator"], value.text
    if (name.isupper() and separator == "=") or source.text.startswith(WORD_END, value.end):
        return False
    if separator == " = " and re.fullmatch(
        r"[A-Za-z_][\w.]*\(", text
    ):  # A call that goes on below.
        return True
    following = source.after(value.end, 2)
    if _EXPRESSION.fullmatch(text + following[:1].strip(",)}] \r")) and not is_opaque(text):
        return True
    if re.fullmatch(r"[A-Za-z_]+", text) and not is_opaque(text):
        is_variable = secret_name(text) and (text != text.lower() or "_" in text)
        if is_variable or ("_" in text and separator.startswith(" ")):
            return True
    if separator.strip() == "==":
        return not is_opaque(text)
    if ":" in separator:
        return bool(re.fullmatch(r"[A-Za-z]+ [A-Za-z|=(]|[A-Z][a-z]+Str.{0,2}", text + following))
    return text.lower() in COMMON and text.lower() in name.lower()
