"""Undoes what pasting does to text: quoting, Markdown, HTML, colour codes and odd spaces.

Also what a log's viewer did before: line numbers, a box, hard wrapping, newest line first.
"""

import html
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from envsnap.failure.lines import DEAD_COLOUR, peel
from envsnap.reports.exports import exported_text
from envsnap.reports.reflow import reflowed
from envsnap.reports.shapes import is_output
from envsnap.text import strip_escapes

_INVISIBLE = re.compile("[\0\ufeff\u200b-\u200f\u2060\u00ad\x1a]")
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u3000]")
_ENTITY = re.compile(r"&(?:quot|lt|gt|amp|apos|nbsp|#\d{1,6}|#x[\da-fA-F]{1,5});")
_QUOTE = re.compile(r" {0,4}(?:> ?){1,8}")
_REDIRECT = re.compile(r" *>>? ?\S+(?:\.(?:log|txt|out)|/null)\b")
_AUTOLINK = re.compile(r"\[([^\s\[\]]{1,300})\]\((?:https?://)?\1/?\)")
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
# Bold, as a pair or at one end of several lines. Python's `**kwargs` and `a**2` are neither.
_BOLD = re.compile(
    r"(?<![^\s\]'])\*\*([^\s*/][^*]{0,2000}?)(?<![\s(,])\*\*(?![^\s.,:'])"
    r"|^\*\*(?=[A-Z]|python|vllm)|(?<=[\w)'\"])\*\*$"
)
_INLINE_CODE = re.compile(r"\s*`([^`]+)(?:`\.?)?$")  # A whole line, or the first of several.
_ENVIRONMENT_START = re.compile(
    r"Collecting environment information|(?:PyTorch version|OS) {0,40}: |Python: 3\.|\[pip3\] "
)
# Only this much of each end is read line by line, which bounds the cost of a huge log.
_EDGE = 2**20
_EDGE_LINES = 10_000
_NUMBER = re.compile(r" {0,8}(\d{1,9})(?:[:-](?!\d\d[:-])|\t|$)")
_STAMP = re.compile(r"(?:[A-Z]{4,8} )?(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.,\d]{0,10})")
_PRINTED = re.compile(r'\d\d:\d\d:\d\d|File "')
_BOXED = re.compile(r" {0,8}(?:[│┃║]|\|(?=.* \| *$)) ?")
_IN_A_LOG = re.compile(r'File "[^"]+", line \d|[A-Z] \d\d-\d\d \d\d:\d\d:\d\d')
_FEWEST = 3  # Lines that must agree, before it is taken for more than chance.
_NARROWEST_TERMINAL = 60


class PastedLine(NamedTuple):
    """A line of a paste, less its markup."""

    text: str
    block: int = 0  # Changes at each edge of a code fence, and is odd inside one.
    is_bulk: bool = False  # The whole middle of a very long text, which is taken to be a log.

    @property
    def fenced(self) -> bool:
        """Whether it stands in a code block."""
        return self.block % 2 == 1


Lines = Sequence[PastedLine]
END_OF_PART = PastedLine("## End", -2)  # A heading between the files of one report.


def lines_of(text: str) -> list[PastedLine]:
    """The lines of a paste, as they were before pasting."""
    text = _INVISIBLE.sub("", exported_text(text) or text)
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
    text = strip_escapes(text).replace("\r", "\n")
    head = sum(len(row) + 1 for row in text[:_EDGE].split("\n", _EDGE_LINES)[:-1])
    tail = sum(len(row) + 1 for row in text[-_EDGE:].rsplit("\n", _EDGE_LINES)[1:])
    if len(text) - head - tail < _EDGE // 8:
        return _lines(text, 0)
    first = _lines(text[:head], 0)
    block = first.pop().block
    middle = PastedLine(text[head : len(text) - tail], block, is_bulk=True)
    return [*first, middle, *_lines(text[len(text) - tail + 1 :], block)]


def _lines(text: str, block: int) -> list[PastedLine]:
    escaped = "<module>" not in text and bool(_ENTITY.search(text))
    lines = []
    for line in _unfenced(_unlabelled(as_printed(_rows(text))), block):
        row = _ENTITY.sub(_entity, line.text) if escaped else line.text
        row = _BOLD.sub(r"\1", row.rstrip()) if "**" in row else row.rstrip()
        if "`" in row and not line.fenced and (code := _INLINE_CODE.match(row)):
            row = code[1]
        elif row.endswith("`") and row.count("`") % 2 and not row.endswith(" `"):
            row = row[:-1]  # The end of inline code that began lines ago.
        lines += [PastedLine(part.rstrip(), line.block) for part in reflowed(row)]
    return lines


def _entity(found: re.Match[str]) -> str:
    return re.sub("[\u00a0\n\r]", " ", html.unescape(found[0]))


def _rows(text: str) -> list[str]:
    text = _ODD_SPACE.sub(" ", DEAD_COLOUR.sub("", text))
    if "\\[pip3\\]" in text or "\\_\\_" in text or "collect\\_env" in text:
        text = _MARKDOWN_ESCAPE.sub(r"\1", text)
    text = re.sub(r"File “([^”\n]{1,1000})”, line", r'File "\1", line', text)  # As forums set it.
    text = _AUTOLINK.sub(r"\1", text) if "](http" in text else text
    rows = re.sub(r"<br ?/?>\n", "\n", text).split("\n")
    return [_unquoted(row, above) for above, row in pairwise(["", *rows])]


def _unquoted(row: str, above: str) -> str:
    quote = _QUOTE.match(row)
    if quote is None or (above.endswith("\\") and not _QUOTE.match(above) and _REDIRECT.match(row)):
        return row
    return row[quote.end() :]


def _unlabelled(rows: list[str]) -> Iterator[str]:
    """An environment that a job or a container printed has their label on every line."""
    inside = False
    for row in rows:
        if inside or _ENVIRONMENT_START.search(row, 1, 300):
            line = peel(row)
            is_labelled = line.text != row and not line.place and not row.lstrip().startswith("|")
            starts = _ENVIRONMENT_START.match(line.text.lstrip())
            inside = is_labelled and bool(starts or (inside and not is_output(line.text)))
            if inside:
                yield line.text
                continue
        yield row


def _unfenced(rows: Iterable[str], block: int) -> Iterator[PastedLine]:
    """The rows without their fences and tags."""
    opener = "```" if block % 2 else ""
    for row in rows:
        if "<" not in row and "``" not in row and "~~" not in row:
            yield PastedLine(row, block)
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
                yield PastedLine(part.rstrip().removesuffix("```") if closes else part, block)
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


def as_printed(rows: list[str]) -> list[str]:
    """The rows as the program printed them."""
    ordered = _oldest_first(_unboxed(_unnumbered(rows)))
    # Each code block may come from a terminal of another width.
    blocks = groupby(ordered, lambda row: row.startswith("```"))
    return [row for _, block in blocks for row in _unwrapped(list(block))]


def _unnumbered(rows: list[str]) -> list[str]:
    """As `cat -n` and `grep -n` number them. Slurm's ranks look alike, but each comes back."""
    found = [_NUMBER.match(row) for row in rows]
    numbered = [(at, int(one[1]), one.end()) for at, one in enumerate(found) if one]
    uses = Counter(number for _, number, _ in numbered)
    result = list(rows)
    # Neighbouring rows whose numbers count up are as far from their place in `numbered`.
    offsets = [(at - count, number - count) for count, (at, number, _) in enumerate(numbered)]
    for _, group in groupby(zip(offsets, numbered, strict=True), lambda pair: pair[0]):
        run = [entry for _, entry in group]
        is_unique = all(uses[number] == 1 for _, number, _ in run)
        if len(run) >= _FEWEST and is_unique and any('File "' in rows[at] for at, *_ in run):
            for at, _, end in run:
                result[at] = rows[at][end:]
    return result


def _unboxed(rows: list[str]) -> Iterator[str]:
    """A plain log in a panel. The tracebacks that rich draws have no such lines, and stay."""
    for is_boxed, group in groupby(rows, lambda row: bool(_BOXED.match(row))):
        run = list(group)
        if is_boxed and any(_IN_A_LOG.search(row, 0, 400) for row in run):
            run = [_BOXED.sub("", row, 1).rstrip().rstrip("│┃║|") for row in run]
        yield from run


def _oldest_first(rows: Iterable[str]) -> Iterator[str]:
    for is_stamped, group in groupby(rows, lambda row: bool(_STAMP.match(row))):
        run = list(group)
        stamps = [found[1] for row in run if is_stamped and (found := _STAMP.match(row))]
        is_backwards = len(set(stamps)) > _FEWEST and stamps == sorted(stamps, reverse=True)
        yield from reversed(run) if is_backwards else run


def _unwrapped(rows: list[str]) -> list[str]:
    """A terminal's width shows where several different lines end at the widest column."""
    printed = [row for row in rows if _PRINTED.search(row[:300])]
    width = max(map(len, printed), default=0)
    full = {re.sub(r"\d", "", row) for row in printed if len(row) == width}
    if width < _NARROWEST_TERMINAL or sum(row[-1:] not in " │|" for row in full) < _FEWEST:
        return rows
    lines: list[list[str]] = []
    for row in rows:
        pieces = lines[-1] if lines else [""]
        if len(pieces[-1]) == width and _is_printed(pieces[0]) and not _starts_a_line(row):
            pieces.append(row)
        else:
            lines.append([row])
    return ["".join(pieces) for pieces in lines]


def _is_printed(row: str) -> bool:
    return bool(_PRINTED.search(row)) or is_output(row)


def _starts_a_line(row: str) -> bool:
    line = peel(row)
    return bool(line.level or line.process) or row.startswith(("```", "    ", '  File "'))
