"""Puts back the line breaks that rendered Markdown, a form field or a missing newline lost."""

import re
from functools import cache

from envsnap.reports.labels import DISTINCTIVE, SHARED

_PREFIX = r"(?:\([\w =,.]{1,60}pid=\d{1,10}\) ){0,3}"
_STAMP = r"(?:DEBUG|INFO|WARNING|ERROR|CRITICAL) \d\d-\d\d \d\d:\d\d:\d\d "
_RAISED = r"[A-Za-z_][\w.]{0,120}(?:Error|Exception|Interrupt)(?::|$)"
_CHAINS = r"The above exception was the direct cause|During handling of the above exception"
_FRAME = r'File "[^"]{1,400}", line \d{1,9}, in \S{1,120}'
_TRACEBACK = r"Traceback \(most recent call last\):"
_SECTIONS = (
    "System Info|PyTorch Info|Python Environment|CUDA / GPU Info|CPU Info|vLLM Info|Legend:"
    "|Environment Variables|Versions of relevant libraries|Collecting environment information"
    r"|Architecture:|Model name:|CPU\(s\):(?<!node\d CPU\(s\):)|Socket\(s\):|Flags:(?<!Build Flags:)"
)


@cache
def _labels() -> re.Pattern[str]:
    names = "|".join(re.escape(name) for name in DISTINCTIVE + SHARED if name != "GPU")
    return re.compile(rf"(?<!Is )(?:\b|(?=ROCM Version))(?:{names}) {{0,30}}:|\[(?:pip3?|conda)\] ")


def reflowed(row: str) -> list[str]:
    """The lines that `row` was, when it is plainly several."""
    if len(row) < 40:
        return [row]
    rows = _environment(row) if len(_labels().findall(row, 0, 4000)) > 1 else [row]
    return [line for part in rows for line in _output(part)]


def _broken(pattern: str, row: str) -> list[str]:
    starts = [0, *(found.start() for found in re.finditer(pattern, row)), len(row)]
    parts = (row[start:end] for start, end in zip(starts, starts[1:], strict=False))
    return [part for part in parts if part.strip()]


def _environment(row: str) -> list[str]:
    others = (
        r"={30,}|\bGPU \d{1,2}: |\b(?:GPU|NIC)\d{1,2}\s{1,8}(?:X|SYS|NODE|PHB|PXB|PIX|NV\d)"
        r"|(?<= )[A-Z][A-Z0-9]{1,20}_[A-Z0-9_]{1,60}=|(?:🐛 )?Describe the bug"
    )
    return _broken(f"{_labels().pattern}|{_SECTIONS}|{others}", row)


def _output(row: str) -> list[str]:
    if row.startswith("{") or "\\n" in row:  # A JSON record keeps its own line breaks.
        return [row]
    if row.count(":") > 3 and len(re.findall(_STAMP, row[:20_000])) > 2:
        return [line for part in _broken(_PREFIX + _STAMP, row) for line in _traceback(part)]
    return _traceback(row)


def _traceback(row: str) -> list[str]:
    if 'File "' not in row or not re.search(rf'{_TRACEBACK} {{1,8}}File "', row):
        return [row]
    lines = []
    for part in _broken(rf"{_TRACEBACK}|{_FRAME}|{_CHAINS}|(?<= ){_RAISED}", row):
        frame = re.match(_FRAME, part)
        source = part[frame.end() :].strip() if frame else ""
        lines += [f"  {frame[0]}", f"    {source}"][: 1 + bool(source)] if frame else [part]
    return lines
