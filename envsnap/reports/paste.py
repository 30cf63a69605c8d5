"""Undoes what pasting does to text: quoting, Markdown, HTML, colour codes and odd spaces."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from envsnap.failure.lines import peel
from envsnap.reports.exports import exported_text
from envsnap.reports.reflow import reflowed
from envsnap.reports.shapes import is_output
from envsnap.reports.viewers import as_printed
from envsnap.text import strip_escapes

# Terminals, browsers and editors each spell the escape character their own way, or lose it.
_DEAD_COLOUR = re.compile(
    r"(?:\ufffd|␛|←|\^\[|#033|\\(?:x1b|033|e|u001b))\[[\d;]{0,16}[mKA]|\[\d{1,2}(?:;\d{1,3}){0,5}m(?!\])"
)
_INVISIBLE = re.compile("[\0\ufeff\u200b-\u200f\u2060\u00ad\x1a]")
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")
_ENTITY = re.compile(r"&(?:quot|lt|gt|amp|apos|nbsp|#\d{1,6}|#x[\da-fA-F]{1,5});")
_QUOTE = re.compile(r" {0,4}(?:> ?){1,8}")
_FENCE = re.compile(r"\s{0,16}(`{3,}|~~~~?(?=\w{0,12}\s*$))[ \t]?([\w+-]{0,16}\s*$)?")
_BLOCK_TAG = re.compile(
    r"</?(?:details|summary|p|div|li|ul|ol|h[1-6]|blockquote|body|html)"
    r"(?: [^<>]{0,300})?>|<br ?/?>|<!--[^<>]{0,2000}-->",
    re.IGNORECASE,
)
_PRE_TAG = re.compile(r"<pre(?: [^<>]{0,300})?>(?:<code[^<>]{0,300}>)?|(?:</code>)?</pre>")
_CODE_TAG = re.compile(r"</?code(?: [^<>]{0,300})?>")
_STYLE_TAG = re.compile(r"</?(?:b|strong|em|span)(?: [^<>]{0,300})?>")
_MARKDOWN_ESCAPE = re.compile(r"\\([_*\[\]<>#=.()+|-])")
_ENVIRONMENT_START = re.compile(
    r"Collecting environment information|(?:PyTorch version|OS) {0,40}: |Python: 3\.|\[pip3\] "
)
# Only this much of each end is read line by line, which bounds the cost of a huge log.
_EDGE = 2**20
_EDGE_LINES = 10_000


class Line(NamedTuple):
    text: str
    block: int = 0  # Changes at each edge of a code fence, and is odd inside one.
    is_bulk: bool = False  # The whole middle of a very long text, which is taken to be a log.

    @property
    def fenced(self) -> bool:
        return self.block % 2 == 1


def lines_of(text: str) -> list[Line]:
    text = _INVISIBLE.sub("", exported_text(text) or text)
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
    text = strip_escapes(text).replace("\r", "\n")
    head = sum(len(row) + 1 for row in text[:_EDGE].split("\n", _EDGE_LINES)[:-1])
    tail = sum(len(row) + 1 for row in text[-_EDGE:].rsplit("\n", _EDGE_LINES)[1:])
    if len(text) - head - tail < _EDGE // 8:
        return _lines(text, 0)
    first = _lines(text[:head], 0)
    block = first.pop().block
    middle = Line(text[head : len(text) - tail], block, is_bulk=True)
    return [*first, middle, *_lines(text[len(text) - tail + 1 :], block)]


def _lines(text: str, block: int) -> list[Line]:
    escaped = "<module>" not in text and bool(_ENTITY.search(text))
    lines = []
    for line in _unfenced(_unlabelled(as_printed(_rows(text))), block):
        row = _ENTITY.sub(_entity, line.text) if escaped else line.text
        lines += [Line(part.rstrip(), line.block) for part in reflowed(row)]
    return lines


def _entity(found: re.Match[str]) -> str:
    return html.unescape(found[0]).replace("\u00a0", " ").replace("\n", " ").replace("\r", " ")


def _rows(text: str) -> list[str]:
    text = _ODD_SPACE.sub(" ", _DEAD_COLOUR.sub("", text))
    if "\\[pip3\\]" in text or "\\_\\_" in text or "collect\\_env" in text:
        text = _MARKDOWN_ESCAPE.sub(r"\1", text)
    text = re.sub(r"File “([^”\n]{1,1000})”, line", r'File "\1", line', text)  # As forums set it.
    rows = re.sub(r"<br ?/?>\n", "\n", text).split("\n")
    return [row[quote.end() :] if (quote := _QUOTE.match(row)) else row for row in rows]


def _unlabelled(rows: list[str]) -> Iterator[str]:
    """An environment that a job or a container printed has their label on every line."""
    inside = False
    for row in rows:
        if inside or _ENVIRONMENT_START.search(row, 1, 300):
            line = peel(row)
            is_labelled = line.text != row and not line.level and not row.lstrip().startswith("|")
            starts = _ENVIRONMENT_START.match(line.text.lstrip())
            inside = is_labelled and bool(starts or (inside and not is_output(line.text)))
            if inside:
                yield line.text
                continue
        yield row


def _unfenced(rows: Iterable[str], block: int) -> Iterator[Line]:
    """The rows without their fences and tags."""
    opener = "```" if block % 2 else ""
    for row in rows:
        if "<" not in row and "``" not in row and "~~" not in row:
            yield Line(row, block)
            continue
        for part in _untagged(row, in_fence=opener[:1] in ("`", "~")):
            if part is None:
                block, opener = block + 1, "" if opener else "<pre>"
                continue
            fence = _FENCE.match(part)
            if fence and opener and (fence[1][0] != opener[0] or len(fence[1]) < len(opener)):
                fence = None
            if fence:
                # A fence that names a language opens a block, even if the last was left open.
                reopens = bool(opener and (fence[2] or "").strip())
                block += 2 if reopens else 1
                opener = fence[1] if block % 2 else ""
                part = part[fence.end() :]
            closes = opener == "```" and part.rstrip().endswith("```")
            if closes or not fence or part:
                yield Line(part.rstrip().removesuffix("```") if closes else part, block)
            if closes:
                block, opener = block + 1, ""


def _untagged(row: str, in_fence: bool) -> Iterator[str | None]:
    """The lines that a row of HTML shows, with None for each edge of a `<pre>`."""
    if in_fence or "<" not in row:
        yield row
        return
    pieces = _PRE_TAG.split(row)
    for number, piece in enumerate(pieces):
        if number:
            yield None
        parts = _BLOCK_TAG.split(_STYLE_TAG.sub("", piece))
        if len(pieces) > 1 or len(parts) > 1:
            parts = [part for part in parts if part.strip()] or [""] * (len(pieces) == 1)
        for part in parts:
            is_inline = "<code" in part and "</code>" in part
            yield _CODE_TAG.sub("`" if is_inline else "", part)
