"""Secrets that were found once, and are then sought everywhere: escaped, encoded or in pieces."""

import base64
import html
import itertools
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, quote_plus

from envsnap.redact.search import SearchText, Span
from envsnap.redact.words import COMMON, is_hex, is_placeholder_wording, is_stand_in, looks_random

_WINDOW = 8  # The shortest piece that is noticed anywhere. It always holds an aligned block.
_BLOCK = 4
_SHORTEST = 4
_MOST_SHORT = 200  # Each short one costs a pass over the text.
_MOST_WINDOWS = 400_000  # Past it, secrets are sought only as they are written.
_MOST_CUTS = 1000
_MOST_ALIKE = 50  # Spellings that share a piece, and are still told apart.
_CUT = r"\n?\[envsnap: [\d,]{1,30} bytes left out\]\n?"
_BREAK_REACH = 200  # How far the rest of a wrapped or interrupted secret may lie.


def spellings(value: str) -> set[str]:
    """How a value reads in a URL, JSON, a repr, HTML and a shell line."""
    data = value.encode(errors="replace")
    in_json = json.dumps(value)[1:-1]
    in_urls = {quote(data), quote(data, safe=""), quote_plus(data), quote(quote(data, safe=""))}
    return {
        *(value, in_json, in_json.replace("/", "\\/"), json.dumps(in_json)[1:-1]),
        *(json.dumps(value, ensure_ascii=False)[1:-1], repr(value)[1:-1], repr(data)[2:-1]),
        *(html.escape(value), value.replace("'", "'\"'\"'"), *in_urls),
        *(re.sub("%[0-9A-F]{2}", lambda found: found[0].lower(), url) for url in in_urls),
    }


def _encodings(value: str) -> Iterator[str]:
    """In base64, what a value gives depends on its offset in the encoded whole."""
    data = value.encode(errors="replace")
    yield base64.b64encode(data).decode()
    for offset in range(3):
        encoded = base64.b64encode(b"\0" * offset + data).decode()
        core = encoded[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]
        yield from (core, core.replace("+", "-").replace("/", "_"))
    yield data.hex()


class KnownSecrets:
    """The secrets that are known so far, and an index of their pieces."""

    def __init__(self) -> None:
        self._kinds: dict[str, str] = {}
        self._pending: list[str] = []
        self._short: dict[str, str] = {}  # From a spelling to its secret.
        self._long: dict[str, str] = {}
        self._windows: dict[str, str] = {}  # From a piece to the shortest spelling that holds it.
        self._by_edge: dict[str, list[str]] = {}  # From a first or last piece to spellings.
        self._blocks: set[int] = set()

    def add(self, value: str, kind: str) -> None:
        """Adds a secret, to be sought after the next `prepare`."""
        value = value.strip()
        if len(value) >= _SHORTEST and value not in self._kinds and not is_stand_in(value):
            self._kinds[value] = kind
            self._pending.append(value)

    def prepare(self, vocabulary: set[str]) -> None:
        """Indexes the new secrets. One that is a common word goes only where it is named."""
        for value in self._pending:
            is_number = re.fullmatch(r"\d{1,5}|\d+\.[\d.]+", value)
            is_flag_name = re.search(r"(?i)api[-_]key", value) and is_placeholder_wording(value)
            if value.lower() in COMMON or value.lower() in vocabulary or is_number or is_flag_name:
                continue
            if len(value) < _WINDOW or re.fullmatch(r"[a-z]{1,11}", value):
                if len(self._short) < _MOST_SHORT:
                    self._short.update(dict.fromkeys(spellings(value), value))
                forms = set(_encodings(value))
            elif len(self._windows) + 20 * len(value) < _MOST_WINDOWS:
                forms = {*spellings(value), *_encodings(value)}
            else:
                forms = {value}
            for form in sorted(forms):
                if len(form) >= _WINDOW:
                    self._index(form, value)
        self._pending.clear()

    def _index(self, form: str, value: str) -> None:
        self._long.setdefault(form, value)
        for piece in (form[:_WINDOW], form[-_WINDOW:]):
            if len(sharing := self._by_edge.setdefault(piece, [])) < _MOST_ALIKE:
                sharing.append(form)
        for start in range(len(form) - _WINDOW + 1):
            window = form[start : start + _WINDOW]
            if len(form) < len(self._windows.setdefault(window, form)):
                self._windows[window] = form
        for offset in range(_BLOCK):
            self._blocks.update(_blocks(form[offset:]))

    def find(self, source: SearchText) -> Iterator[Span]:
        """Every place of a known secret, or of a telling piece of one."""
        if source.style != "names":
            yield from self._short_ones(source)
        for start, end, forms in self._covered(source.text):
            yield from self._in_stretch(source, start, end, forms)
        for cut in itertools.islice(source.find(_CUT, "[envsnap:"), _MOST_CUTS):
            yield from self._at_cut(source, *cut.span())

    def occurs_in(self, data: bytes) -> bool:
        """Whether binary data holds a whole secret."""
        return any(form.encode(errors="replace") in data for form in self._long)

    def _span(self, start: int, end: int, value: str) -> Span:
        return Span(start, end, self._kinds[value], "SECRET", value)

    def _short_ones(self, source: SearchText) -> Iterator[Span]:
        for form, value in self._short.items():
            is_word = value.isalpha() or is_hex(value)
            for start in source.places_of(form):
                end = start + len(form)
                if not is_word or (
                    source.starts_word(start) and not source.after(end, 1).isalnum()
                ):
                    yield self._span(start, end, value)

    def _covered(self, text: str) -> Iterator[tuple[int, int, set[str]]]:
        """Stretches made of pieces of secrets, in one pass however many secrets there are."""
        if not self._blocks:
            return
        is_hit = map(self._blocks.__contains__, _blocks(text))
        start = end = 0
        forms: set[str] = set()
        for block in itertools.compress(itertools.count(0, _BLOCK), is_hit):
            for position in range(max(0, block - _BLOCK + 1), block + 1):
                if form := self._windows.get(text[position : position + _WINDOW]):
                    if position >= end:
                        if forms:
                            yield start, end, forms
                        start, forms = position, set()
                    end = position + _WINDOW
                    forms.add(form)
        if forms:
            yield start, end, forms

    def _in_stretch(
        self, source: SearchText, start: int, end: int, forms: set[str]
    ) -> Iterator[Span]:
        stretch = source.text[start:end]
        if source.style != "names" and (pieces := list(self._broken(source, start, end))):
            yield from pieces
        elif stretch in self._long:
            yield self._span(start, end, self._long[stretch])
        elif len(forms) > _MOST_ALIKE:
            yield self._span(start, end, self._long[min(forms)])
        else:
            whole = sorted(form for form in forms if form in stretch)
            for form in whole:
                for at in _occurrences(stretch, form):
                    yield self._span(start + at, start + at + len(form), self._long[form])
            if not whole or len(stretch) >= max(map(len, whole)) + _WINDOW:
                form = max(sorted(forms), key=lambda form: (stretch in form, len(form)))
                is_most = len(stretch) * 4 >= len(form) * 3
                if is_most or (source.style != "names" and _is_telling(stretch, self._long[form])):
                    yield self._span(start, end, self._long[form])

    def _broken(self, source: SearchText, start: int, end: int) -> Iterator[Span]:
        """Both pieces of a secret that was wrapped, or that other output interrupted."""
        stretch, text = source.text[start:end], source.text
        for form in self._by_edge.get(stretch[:_WINDOW], []) + self._by_edge.get(
            stretch[-_WINDOW:], []
        ):
            size = len(form) - len(stretch)
            if size >= 3 and form.startswith(stretch):
                found = text.find(form[-size:], end, end + _BREAK_REACH + size)
            elif size >= 3 and form.endswith(stretch):
                found = text.rfind(form[:size], max(0, start - _BREAK_REACH - size), start)
            else:
                continue
            if found >= 0 and form not in text[max(0, found - len(form)) : found + len(form)]:
                yield self._span(start, end, self._long[form])
                yield self._span(found, found + size, self._long[form])
                return

    def _at_cut(self, source: SearchText, start: int, end: int) -> Iterator[Span]:
        """Where the log was cut, even a few characters of a secret go."""
        before, after = source.before(start, 4096), source.after(end, 4096)
        for form, value in itertools.islice((self._short | self._long).items(), 2000):
            sizes = range(len(form) - 1, 2, -1) if len(form) < 512 else ()
            if before[-3:] in form and (
                size := next((n for n in sizes if before.endswith(form[:n])), 0)
            ):
                yield self._span(start - size, start, value)
            if after[:3] in form and (
                size := next((n for n in sizes if after.startswith(form[-n:])), 0)
            ):
                yield self._span(end, end + size, value)


def _is_telling(piece: str, secret: str) -> bool:
    """Whether a piece of a secret is unlike any word, constant or short number."""
    is_ordinary = re.fullmatch(r"[\d.]{8,11}|(.)\1*|\W?[A-Z_]+|.[^\dA-Z]*", piece)
    return looks_random(piece) or (looks_random(secret) and not is_ordinary)


def _blocks(text: str) -> "memoryview[int]":
    data = memoryview(text.encode("latin-1", "replace"))
    return data[: len(data) - len(data) % _BLOCK].cast("I")


def _occurrences(text: str, part: str) -> Iterator[int]:
    start = text.find(part)
    while start >= 0:
        yield start
        start = text.find(part, start + len(part))
