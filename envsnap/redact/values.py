"""Reading the value that follows a name, in a shell line, JSON, YAML, Python or a log."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from envsnap.redact.patterns import lazy
from envsnap.redact.search import WORD_END

_OPENING = lazy(
    r"""(?:SecretStr\(|\(\s{0,80})?[bfru$]{0,2}(\\{0,7}(?:"{3}|'{3}|["'])|`(?=[^\s`]+`)|&quot;|%22)"""
)
_BARE = lazy(r"""(?:[^\s"'`,;&<>\\]|[,;&](?=[^\s"'`,;&<>\\=]+(?:\s|\Z))|\\/)+""")
# Whoever masks a value by hand may delete its closing quote, and the next item follows.
_UNCLOSED = lazy(r"[^\s,=]+=*(?=, (?:\w+=|\Z))")
_LIST_START = lazy(r"[\[(]\s{0,80}")
_LIST_NEXT = lazy(r"""\s{0,80},\s{0,80}|\s{1,80}(?=["']|\w{20})""")
_BLOCK_START = lazy(r"([|>][+-]?)?[ \t]*\r?\n")
_BLOCK_LINE = lazy(r"([ \t]*)(- +)?(?=\S)")
_LINE = lazy(r"[^\r\n\x1f\"']*")
_WORD = lazy(rf"[^\n{WORD_END}]*(?={WORD_END})")
_LONGEST = 16_384


class Value(NamedTuple):
    """A value's place and text, without its quotes."""

    start: int
    end: int
    after: int  # Past its closing quote.
    text: str
    quoted: bool


def at(text: str, start: int, *, whole: bool = False, block: bool = False) -> Iterator[Value]:
    """The value at `start`, or each item if it is a list. A `whole` one may hold spaces."""
    if value := quoted(text, start):
        if unclosed := _UNCLOSED.match(value.text):
            end = value.start + unclosed.end()
            value = Value(value.start, end, end, unclosed[0], True)
        yield value
    elif opening := _LIST_START.match(text, start):
        yield from _items(text, opening.end())
    elif block and (opening := _BLOCK_START.match(text, start)):
        yield from _block(text, opening.end(), is_scalar=bool(opening[1]))
    elif text.startswith("{", start):
        return
    elif whole and (word := _WORD.match(text, start, start + _LONGEST)):
        yield Value(start, word.end(), word.end(), word[0], False)
    elif value := _bare(text, start):
        yield value


def quoted(text: str, start: int, longest: int = _LONGEST) -> Value | None:
    """The string in quotes at `start`. One that is cut short ends with its line."""
    if not (opening := _OPENING.match(text, start)):
        return None
    quote, start = opening[1], opening.end()
    found = _inside(quote).match(text, start, start + longest)
    end = found.end() if found else start
    after = end + len(quote) if text.startswith(quote, end) else end
    return Value(start, end, after, text[start:end], True)


@cache
def _inside(quote: str) -> re.Pattern[str]:
    ending = "" if quote.endswith(('"""', "'''")) else rf"\n{WORD_END}"
    if len(quote) == 1:
        return re.compile(rf"[^{quote}\\{ending}]*(?:\\[^\n][^{quote}\\{ending}]*)*")
    return re.compile(rf"(?:(?!{re.escape(quote)})[^\0{ending}])*")


def rest_of_line(text: str, start: int) -> Value:
    """All from `start` to the end of the line, or to a quote."""
    found = _LINE.match(text, start)
    end = found.end() if found else start
    return Value(start, end, end, text[start:end], False)


def _bare(text: str, start: int) -> Value | None:
    if not (found := _BARE.match(text, start, start + _LONGEST)):
        return None
    word = found[0]
    for opening, closing in ("()", "[]", "{}"):
        if closing in word[-64:] and opening not in word:
            word = word[:-64] + re.sub(rf"\{closing}\W*\Z", "", word[-64:])
    word = word.rstrip(".:")
    return Value(start, start + len(word), start + len(word), word, False) if word else None


def _items(text: str, start: int) -> Iterator[Value]:
    while value := quoted(text, start) or _bare_item(text, start):
        yield value
        if not (comma := _LIST_NEXT.match(text, value.after)):
            return
        start = comma.end()


def _bare_item(text: str, start: int) -> Value | None:
    found = re.compile(r"[\w+/=.-]+(?=[,\]])|[A-Za-z0-9-]{20,}(?=[\s)])").match(text, start)
    if not found or found[0].isupper():  # "[REDACTED]" is a mask.
        return None
    return Value(start, found.end(), found.end(), found[0], False)


def _block(text: str, start: int, is_scalar: bool) -> Iterator[Value]:
    """YAML's `- item` lines, or the lines of a `|` scalar."""
    indent = None
    while line := _BLOCK_LINE.match(text, start):
        indent = line[1] if indent is None else indent
        if line[1] != indent or not (indent if is_scalar else line[2]):
            return
        value = quoted(text, line.end()) or rest_of_line(text, line.end())
        if not value.quoted:
            if re.search(r":(?: |\Z)", value.text):
                return
            word = value.text.partition(" #")[0].rstrip()
            value = value._replace(end=value.start + len(word), text=word, quoted=True)
        yield value
        if not (start := text.find("\n", value.end) + 1):
            return
