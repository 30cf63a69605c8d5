"""Unwrapping a log line: what a program printed, apart from what was put around it."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from envsnap.engines.signs import QUOTING_A_USER
from envsnap.failure.scanning import TRACEBACK_HEADER, lines_containing
from envsnap.text import strip_escapes

LONGEST_LINE = 8000
_MOST_PREFIXES = 12
_MOST_LEARNT = 64
_SAMPLE = 30_000
_LEVEL = r"DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,:]\d{1,9})?(?:Z| ?[+-]\d\d:?\d\d| UTC)?"
_TIME = rf"(?:(?:\d{{4}}[-/])?\d\d[-/]\d\d[T _])?{_CLOCK}"
_PLACE = r"[\w./<>-]{1,120}:\d{1,6}"
# A group named `label…` tells processes apart, `level…` is a log level, `place…` a logging call.
_PREFIXES = (
    r"\((?P<label_pid>[^()\n]{0,80}?pid=[\dXx.*]{1,10}[^()\n]{0,60})\)",
    rf"(?P<level_vllm>{_LEVEL}) {{1,5}}{_TIME} (?P<place_vllm>\[{_PLACE}\]|{_PLACE}\])",
    r"\[(?P<label_rank>(?:rank|default)\d{1,5})\]:",
    rf"\[?(?P<level_glog>[IWEF])\d{{3,4}} {_CLOCK} {{1,7}}(?:\d{{1,20}} )?"
    rf"(?P<place_glog>{_PLACE})\]",
    rf"(?:[A-Z][a-z]{{2}} [ \d]?\d {_CLOCK}|{_TIME}) \S{{1,80}} "
    r"(?P<label_journal>[\w.@-]{1,60}\[\d{1,10}\]):",
    rf"\[{_TIME}(?: (?P<label_sglang>(?:[A-Z_]{{2,12}}\d{{1,4}} ?){{1,8}}))?\]",
    rf"{_TIME}(?: std(?:out|err) [FP]| {{1,3}}[-|](?= ))?(?![^ \t])",
    r"\[(?P<label_pod>pod/[^\]\s]{1,200})\]",
    r"\[\d{1,4},(?P<label_mpi>\d{1,5})\]<std(?:out|err)>:",
    rf"(?:[\w.]{{1,80}} - )?(?P<level_dashed>{_LEVEL}) {{1,6}}[-|](?: {_PLACE} -)?(?= )",
    rf"\[(?P<level_bracket>{_LEVEL}) {{0,4}}\]:?",
    rf"(?P<level_plain>{_LEVEL})(?::[\w.]{{1,80}}:|: {{0,5}}| {_PLACE} --| {_TIME}|(?= ))",
    rf"(?:[\w./-]{{1,200}}:)?\d{{1,9}}[:-](?=\(\w+ pid=|\[rank|\[\d{{4}}-|(?:{_LEVEL}) )",  # grep
    r" {0,4}(?P<label_slurm>\d{1,5}):(?= |$)",
    r"(?P<label_compose>[A-Za-z][\w.-]{0,80}(?:[-_]\d{1,3} {1,40}| {2,40}))\|(?= |$)",
    r"#\d{1,3} \d{1,5}\.\d{1,3}(?= |$)",  # BuildKit, and below as it repeats a failed step.
    r"\d{1,5}\.\d{1,3}(?= {1,20}(?:(?:ERROR|error|CMake Error|make|ninja)\b|[×╰├]))",
    r" {0,3}(?P<gutter_quote>>)(?!>> )",
    r"(?P<gutter_pytest>E)(?:  (?= )| {0,2}$|(?= assert | [\w.]{1,200}(?:Error|Exception)\b))",
    r" {0,40}\|(?= |$)",
)
# Terminals, browsers and editors each spell the escape character their own way, or lose it.
DEAD_COLOUR = re.compile(
    r"(?:\ufffd|␛|←|\^\[|#033|\\(?:x1b|033|e|u001[bB]))\[[\d;]{0,16}[mKA]"
    r"|\[\d{1,2}(?:;\d{1,3}){0,5}m(?!\])|\^M(?=\n)"
)
_BAR_END = re.compile(r"\| \d{1,9}/\d{1,9} \[\d\d:[^\]]{1,200}\](?=\S)")
_SHORT_LEVELS = {"I": "INFO", "W": "WARNING", "WARN": "WARNING", "E": "ERROR", "F": "FATAL"}
_JSON_TEXT = ("log", "message", "msg", "MESSAGE", "textPayload", "event", "text", "line")
_JSON_TRACE = ("exc_info", "exc_text", "exception", "traceback", "stack_trace", "stacktrace")


class LogLine(NamedTuple):
    """What a program printed on one line, and what the prefixes around it said."""

    text: str  # With its indentation.
    process: str = ""
    level: str = ""  # "WARNING", "ERROR", ...
    place: str = ""  # The logging call, where each line of a record names it: "core.py:708".
    number: int = 0
    gutter: str = ""  # pytest's ">" before the failing line, or "E" before the error.
    prefixes: int = 0  # How many were taken off.


@cache
def _prefix() -> re.Pattern[str]:
    return re.compile("(?:" + "|".join(_PREFIXES) + r")[ \t]?")


def plain(log: str) -> str:
    """The log without prompts and answers, and without colour codes, also half-lost ones."""
    text = strip_escapes(log).removeprefix("\ufeff").replace("\xa0", " ")
    if "[0m" in text or "[0;0m" in text:
        text = DEAD_COLOUR.sub("", text)
    for sign in QUOTING_A_USER:
        if sign in text:
            value = r"""(?=\\?['"\[{])""" if sign.endswith(" ") else ""
            text = re.sub(rf"{re.escape(sign)}{value}[^\r\n]*", f"{sign}…", text)
    return text


def peel(raw: str, number: int = 0, learnt: re.Pattern[str] | None = None) -> LogLine:
    """One line without its timestamps, labels, log level, quoting and gutters."""
    labels: list[str] = []
    level = place = gutter = ""
    position = prefixes = 0
    match_prefix = _prefix().match
    while prefixes < _MOST_PREFIXES:
        found = match_prefix(raw, position)
        if not found and position == 0 and raw.startswith(" "):  # A log indented as a whole.
            found = match_prefix(raw, len(raw) - len(raw.lstrip(" ")))
        if found:
            group = found.lastgroup or ""
            if group in ("place_vllm", "place_glog"):
                place = found[group].strip("[]")
                level = found["level_vllm"] or found["level_glog"]
            elif group.startswith("label"):
                labels.append(found[group].strip())
            elif group.startswith("gutter"):
                gutter = "E" if gutter == "E" else found[group]
            elif group:
                level = found[group]
        elif learnt and (found := learnt.match(raw, position)):
            labels += re.findall(r"[A-Za-z]{2,40}(?:[-_=\[ ]?\d{1,10}(?![\d:.]))?", found[0])
        else:
            break
        position, prefixes = found.end(), prefixes + 1
    text = raw[position:]
    if "x across cluster]" in text:
        text = re.sub(r" ?\[repeated \d+x across cluster\].*", "", text)
    level = _SHORT_LEVELS.get(level, level)
    return LogLine(text, " ".join(labels), level, place, number, gutter, prefixes)


def learn_prefixes(text: str) -> re.Pattern[str] | None:
    """Prefixes of unknown styles: what stands before a frame, or before several engine lines."""
    frames = [
        text[start : min(end, start + 1000)] for start, end in lines_containing(text, ('File "',))
    ]
    sample = text[:_SAMPLE].split("\n")[:100] + text[-_SAMPLE:].split("\n")[-100:]
    shapes = set(_shapes_before(r'File "[^"]+", line \d+(?:,? in \S+)?\s*$', frames[:2000]))
    engine_line = rf"(?:\(\w+ pid=\d+\) )*(?:{_LEVEL}) {_TIME} \[?{_PLACE}\]"
    seen = Counter(_shapes_before(engine_line, dict.fromkeys(line[:400] for line in sample)))
    shapes |= {shape for shape, count in seen.items() if count > 2}
    longest_first = sorted(shapes, key=lambda shape: (-len(shape), shape))[:_MOST_LEARNT]
    return (
        re.compile(f" {{0,8}}(?:{'|'.join(longest_first)})(?:[ \t]|$|(?<=:))") if shapes else None
    )


def _shapes_before(pattern: str, lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        text = peel(line).text
        found = None if "\\n" in text or "\r" in text.rstrip() else re.search(pattern, text)
        before = text[: found.start()].strip().rstrip("| ") if found else ""
        if (1 < len(before) < 200 and "Error: " not in before) or before in ("#", "-", "+"):
            yield "".join(map(_shape, re.split(r"(\d+|\s+)", before)))


def _shape(part: str) -> str:
    if part.isdigit():
        return r"\d{1,20}"
    return r"\s{1,40}" if part.isspace() else re.escape(part)


def unwrap(
    raw: str, number: int = 0, learnt: re.Pattern[str] | None = None, depth: int = 3
) -> Iterator[LogLine]:
    """The lines in one line of a file: it may be a JSON record, or be redrawn after CRs."""
    if "%|" in raw:  # A progress bar leaves its line open for whatever is printed next.
        raw = _BAR_END.sub("\\g<0>\r", raw)
    for piece in [piece for piece in raw.split("\r") if piece] or [""]:
        line = peel(piece, number, learnt)
        outer = None
        if depth and line.text.startswith(("{", "time=", "ts=", "level=")):
            outer = _json_record(line) or _logfmt(line)
        if depth and not outer and TRACEBACK_HEADER in line.text:
            outer = _quoted_traceback(line)
        if outer is None:
            yield _shortened(line)
            continue
        for part in plain(outer.text).removesuffix("\n").split("\n"):
            for own in unwrap(part, number, learnt, depth - 1):
                process = f"{outer.process} {own.process}".strip()
                yield own._replace(process=process, level=own.level or outer.level)


def _shortened(line: LogLine) -> LogLine:
    if len(line.text) <= LONGEST_LINE:
        return line
    # The end stays too: a traceback may start there.
    return line._replace(text=f"{line.text[: LONGEST_LINE - 300]} … {line.text[-200:]}")


def _json_record(line: LogLine) -> LogLine | None:
    if not (line.text.startswith("{") and line.text.rstrip().endswith("}")):
        return None
    try:
        record = json.loads(line.text)
    except (ValueError, RecursionError):
        return None
    said = {key: value for key, value in record.items() if isinstance(value, str)}
    parts = [said.pop(key) for key in _JSON_TEXT + _JSON_TRACE if key in said]
    parts += [value for value in said.values() if TRACEBACK_HEADER in value]
    if not parts:
        return None
    level = record.get("levelname") or record.get("level") or record.get("severity") or line.level
    level = str(level).upper()
    process = record.get("process") or record.get("pid") or record.get("_PID") or line.process
    text = "\n".join(parts).encode(errors="replace").decode()
    return LogLine(text, str(process)[:80], _SHORT_LEVELS.get(level, level))


def _logfmt(line: LogLine) -> LogLine | None:
    """`time=… level=… msg="…"`, whose quoting is JSON's."""
    if line.text.startswith("{"):
        return None
    said = re.search(r' (?:msg|message)=("(?:[^"\\]|\\.)*")', line.text[:LONGEST_LINE])
    return _json_record(line._replace(text=f'{{"msg": {said[1]}}}')) if said else None


def _quoted_traceback(line: LogLine) -> LogLine | None:
    """A child's stderr, as `repr` shows it."""
    before, sign, rest = line.text.partition(TRACEBACK_HEADER + ":\\n")
    if not sign:
        return None
    rest = re.sub(r"""\\n['"][)\]},. ]{0,8}$""", "", rest)
    text = "\n".join((before.rstrip("b\"' "), TRACEBACK_HEADER, rest))
    return line._replace(text=re.sub(r"""\\(['"\\])""", r"\1", text.replace("\\n", "\n")))


def read_lines(log: str) -> Iterator[LogLine]:
    """Every line of a log, unwrapped."""
    text = plain(log)
    learnt = learn_prefixes(text)
    for number, raw in enumerate(text.split("\n"), 1):
        yield from unwrap(raw, number, learnt)
