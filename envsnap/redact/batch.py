"""Many strings, searched as one text and rewritten one by one."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence

from envsnap.redact.literals import PythonText
from envsnap.redact.patterns import lazy
from envsnap.redact.placeholders import PLACEHOLDER, PREFIX
from envsnap.redact.search import WORD_END, SearchText, Span, Style, colour_codes

# Links and window titles, which hide text from whoever previews the log.
_HIDDEN_TEXT = lazy(r"\x1b[\]PX^_][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)")
_LINE = lazy(r"[^\s\\](?:[^\r\n\\]|\\(?![\r\n]))*")  # Less a backslash that continues it.


class TextBatch:
    """`items` are texts, each after a lead that gives it context and is not rewritten."""

    def __init__(self, style: Style, items: Sequence[tuple[str, str]], end: str = WORD_END) -> None:
        parts: list[str] = []
        self._ranges: list[tuple[int, int]] = []
        position = 0
        for lead, text in items:
            text = _HIDDEN_TEXT.sub("", text) if "\x1b" in text else text
            start = position + len(lead)
            self._ranges.append((start, start + len(text)))
            parts += (lead, text, end)
            position = start + len(text) + len(end)
        self.source = SearchText("".join(parts), style)
        self.spans: list[Span] = []
        self.code = PythonText.parse(self.source.text) if style == "code" else None
        # What the finders of plain text may read, which in Python is the strings and comments.
        self.data = SearchText(self.code.without_code(), "facts") if self.code else self.source

    def rewritten(self, write: Callable[[Span], str]) -> list[str]:
        """The texts, with what `write` gives in the place of each span."""
        spans = [span for span in self.spans if span.start < span.end]
        spans = list(self.code.fitted(spans)) if self.code else spans
        raw, starts = self.source.raw, [start for start, _ in self._ranges]
        parts: list[list[str]] = [[] for _ in starts]
        reached = starts.copy()
        for span in _apart(_outside_placeholders(self.source, spans)):
            start, end = self.source.raw_range(span.start, span.end)
            index = max(bisect_right(starts, start) - 1, 0)
            while index < len(starts) and starts[index] < end:
                first, last = max(start, reached[index]), min(end, self._ranges[index][1])
                if first < last:
                    parts[index] += (
                        raw[reached[index] : first],
                        _lines(raw[first:last], write(span)),
                    )
                    reached[index] = last
                index += 1
        return [
            "".join((*pieces, raw[start:end]))
            for pieces, start, (_, end) in zip(parts, reached, self._ranges, strict=True)
        ]


def _lines(removed: str, placeholder: str) -> str:
    """Keeps line numbers, indentation and the state of the colours."""
    if "\n" not in removed:
        return placeholder + colour_codes(removed)
    return _LINE.sub(lambda line: placeholder + colour_codes(line[0]), removed)


def _outside_placeholders(source: SearchText, spans: list[Span]) -> Iterator[Span]:
    """So that redacting twice changes nothing, whatever is sought."""
    found = PLACEHOLDER.finditer(source.text) if PREFIX in source.text else ()
    taken = [placeholder.span() for placeholder in found]
    ends = [end for _, end in taken]
    for span in spans:
        index = bisect_right(ends, span.start)
        if index == len(taken) or taken[index][0] >= span.end:
            yield span
            continue
        start, end = taken[index]
        if span.start <= start and end <= span.end and span.end - span.start > end - start:
            yield span


def _apart(spans: Iterable[Span]) -> Iterator[Span]:
    """In order, without overlaps. Of two equal spans, the one that was found first counts."""
    reached = 0
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if span.end > reached:
            yield span if span.start >= reached else span._replace(start=reached)
            reached = span.end
