"""Undoes what a log's viewer did to it: line numbers, hard wrapping, and newest line first."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from envsnap.failure.lines import peel

_NUMBER = re.compile(r" {0,8}(\d{1,9})(?:[:-](?!\d\d[:-])|\t|$)")
_STAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.,\d]{0,10}")
_PRINTED = re.compile(r'\d\d:\d\d:\d\d|File "')
_FEWEST = 3  # Lines that must agree, before it is taken for more than chance.
_NARROWEST_TERMINAL = 60


def as_printed(rows: list[str]) -> list[str]:
    return _unwrapped(list(_oldest_first(_unnumbered(rows))))


def _unnumbered(rows: list[str]) -> list[str]:
    """As `cat -n` and `grep -n` number them. Slurm's ranks look alike, but each comes back."""
    found = [_NUMBER.match(row) for row in rows]
    numbered = [(at, int(one[1]), one.end()) for at, one in enumerate(found) if one]
    uses = Counter(number for _, number, _ in numbered)
    result = list(rows)
    for _, group in groupby(enumerate(numbered), _run_of):
        run = [entry for _, entry in group]
        is_unique = all(uses[number] == 1 for _, number, _ in run)
        if len(run) >= _FEWEST and is_unique and any('File "' in rows[at] for at, *_ in run):
            for at, _, end in run:
                result[at] = rows[at][end:]
    return result


def _run_of(entry: tuple[int, tuple[int, int, int]]) -> tuple[int, int]:
    """Equal for neighbouring rows whose numbers count up."""
    count, (at, number, _) = entry
    return at - count, number - count


def _oldest_first(rows: list[str]) -> Iterator[str]:
    for is_stamped, group in groupby(rows, lambda row: bool(_STAMP.match(row))):
        run = list(group)
        stamps = [found[0] for row in run if is_stamped and (found := _STAMP.match(row))]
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
        if len(pieces[-1]) == width and _PRINTED.search(pieces[0]) and not _starts_a_line(row):
            pieces.append(row)
        else:
            lines.append([row])
    return ["".join(pieces) for pieces in lines]


def _starts_a_line(row: str) -> bool:
    line = peel(row)
    return bool(line.level or line.process) or row.startswith(("```", "    ", '  File "'))
