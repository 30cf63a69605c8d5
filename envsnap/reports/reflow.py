"""Puts back the line breaks that rendered Markdown, a form field or a missing newline lost."""

import re
from functools import cache
from itertools import pairwise

from envsnap.reports.labels import DISTINCTIVE, SHARED
from envsnap.reports.shapes import is_sentence

_PREFIX = r"(?:\([\w =,.]{1,60}pid=\d{1,10}\) ){0,3}"
_STAMP = r"(?:DEBUG|INFO|WARNING|ERROR|CRITICAL) \d\d-\d\d \d\d:\d\d:\d\d "
_RAISED = r"[A-Za-z_][\w.]{0,120}(?:Error|Exception|Interrupt)(?::|$)"
_CHAINS = r"The above exception was the direct cause|During handling of the above exception"
_FRAME = r'File "[^"]{1,400}", line \d{1,9}, in \S{1,120}'
_TRACEBACK = r"Traceback \(most recent call last\):"
_VARIABLE = r"(?<= )[A-Z][A-Z\d]{1,20}_[A-Z\d_]{1,60}="
_MATRIX_ROW = r"\b(?:GPU|NIC)\d{1,2}\s{1,8}(?:X|SYS|NODE|PHB|PXB|PIX|NV\d)"
_PIN = r"(?<![^ ])[\w.-]{1,100}==\d"
_OTHER_STARTS = (
    r"={30,}|\bGPU \d[\d,]{0,40}(?: Compute Capability)?: |(?:🐛 )?Describe the bug|Legend:"
    "|(?:System|PyTorch|CUDA / GPU|CPU|vLLM) Info|Python Environment|Environment Variables"
    "|Versions of relevant libraries|Collecting environment information"
    r"|(?<= )(?!(?:list|core|socket|sizes|cache|family):)"  # The last words of lscpu's labels.
    r"(?:PyTorch|Python|CUDA Driver Version|NVIDIA Topology|[a-z][a-z_-]{1,40}): (?=\d|Module|$)"
    r"|\b(?:CPU|Architecture|Model name|Model|CPU op-mode\(s\)|CPU family|Vendor ID|Stepping):"
    r"|NUMA node\d{1,3} CPU\(s\):|(?:NUMA node|Socket|Thread|Core|On-line CPU)\(s\)|CPU\(s\):"
    r"|(?<!Build )Flags:|Virtualization|Hypervisor vendor:|L[123]\w? cache:|Vulnerability "
)


@cache
def _labels() -> re.Pattern[str]:
    names = "|".join(re.escape(name) for name in DISTINCTIVE + SHARED if name != "GPU")
    return re.compile(rf"(?<!Is )(?:\b|(?=ROCM Version))(?:{names}) {{0,30}}:|\[(?:pip3?|conda)\] ")


def reflowed(row: str) -> list[str]:
    """The lines that `row` was, when it is plainly several."""
    if len(row) < 40 or row.startswith("{") or "\\n" in row:  # JSON keeps its own line breaks.
        return [row]
    head = row[:4000]
    is_titled = head.startswith("=" * 30 + " ") and "=" * 30 in head[31:] and "ROCm" not in head
    is_lscpu = re.match(r"(?:CPU: )?Architecture:.*:", head)
    is_gpus = re.match(r"GPU 0: .* GPU 1: ", head)
    if is_titled or is_lscpu or is_gpus or len(_labels().findall(head)) > 1:
        starts = (_labels().pattern, _OTHER_STARTS, _MATRIX_ROW, _VARIABLE)
        return [line for part in _broken("|".join(starts), row) for line in _output(part)]
    if re.match(rf"(?:{_PIN}\S{{0,100}} ){{3}}", head):
        return _broken(_PIN, row)
    if re.match(r"[A-Z\d_]{3,80}=", head) and not re.search(r"\\|vllm |python|docker ", head):
        return _broken(_VARIABLE, row)
    return _output(row)


def _broken(pattern: str, row: str) -> list[str]:
    starts = [0, *(found.start() for found in re.finditer(pattern, row)), len(row)]
    return [row[start:end] for start, end in pairwise(starts) if row[start:end].strip()]


def _output(row: str) -> list[str]:
    # Two processes that write at once do join two lines, so a third is the sign.
    stamps = len(re.findall(_STAMP, row[:20_000])) if row.count(":") > 3 else 0
    if stamps > 2 or (stamps and (row.startswith("$ ") or is_sentence(row))):
        return [line for part in _broken(_PREFIX + _STAMP, row) for line in _traceback(part)]
    return _traceback(row)


def _traceback(row: str) -> list[str]:
    header = 'File "' in row and re.search(rf'{_TRACEBACK} (.{{0,80}}?)File "', row)
    if header and (prefix := header[1].strip()):  # It stands before each line.
        return _broken(re.escape(prefix), row)
    # The top of a traceback may be cut off.
    header = header or ('File "' in row and re.search(rf"{_FRAME} .{{0,2000}} {_RAISED}", row))
    if not header:
        return [row]
    before, rest = row[: header.start()], row[header.start() :]
    lines = [before] if before.strip() else []
    for part in _broken(rf"{_TRACEBACK}|{_FRAME}|{_CHAINS}|(?<= ){_RAISED}", rest):
        frame = re.match(_FRAME, part)
        source = part[frame.end() :].strip(" ^~") if frame else ""
        lines += [f"  {frame[0]}", f"    {source}"][: 1 + bool(source)] if frame else [part]
    return lines
