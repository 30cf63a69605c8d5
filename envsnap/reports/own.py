"""Reads envsnap's own text back: what `show --markdown` prints, and the end of `collect`.

A summary is reworded as collect_env and a shell transcript, which the other readers know.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from envsnap.model.failure import Failure, FailureKind, Frame
from envsnap.reports import shapes
from envsnap.reports.paste import Line

_TITLE = re.compile(
    r"(?:### )?(Root cause|Findings|Nodes|Command|Environment|Log|Stacks|Topology|Timeline|Requests"
    r"|End of the log|Packages|What is known|Source)(?: \(only some\)| up to the root cause)?$"
)
_LABELS = {
    "Root cause": "at|seen in|led to|fingerprint",
    "Command": "ended|model|arguments|directory|peak memory|variables|files",
    "Environment": "engine|Python|torch|packages|plugins|OS|GPUs|driver|libraries|CPU|ran in"
    "|limits|patched|from source|hidden copies",
}
_KINDS: tuple[tuple[str, FailureKind], ...] = (
    (r"Killed for lack of memory()", "oom-kill"),
    (r"Killed by (?:(SIG\w+)|a signal)", "signal"),
    (r"Hang()", "hang"),
    (r"Exit(?:ed| status (\d{1,3}))", "exit"),
    (r"(?!None\b|Unknown\b)([\w.]{1,100})", "exception"),
)
_FINDING = re.compile(r"[a-z\d-]{3,40}(?: \(note\))?: |\s|None$|=+$")
_WIDTH = 100
_Fields = dict[str, list[str]]


class Stated(NamedTuple):
    """What envsnap's text states, and other reports have no way to."""

    failure: Failure | None = None
    model: str | None = None
    arguments: dict[str, str] = {}
    package_count: int | None = None  # Of all that are installed.


def reworded(lines: Sequence[Line]) -> tuple[Sequence[Line], Stated]:
    lines, count = _without_extras(lines)
    sections, rest = _sections(lines)
    cause = _fields(sections, "Root cause")
    says_none = "".join(cause.get("", [])).startswith(("None", "Unknown:"))
    if "Environment" not in sections or not ("fingerprint" in cause or says_none):
        return lines, Stated(package_count=count)
    command, facts = _fields(sections, "Command"), _fields(sections, "Environment")
    environment = [
        *_environment(facts),
        *(row.replace("│", " ") for row in sections.get("Topology", ()) if "│" in row),
        *(f"[pip3] {row}" for row in sections.get("Packages", ()) if "==" in row),
        *_key_packages(facts),
        *command.get("variables", ()),
    ]
    typed = "\n".join(command.get("", ()))
    log = sections.get("Log") or sections.get("End of the log", [])
    blocks = (environment, f"$ {typed}".split("\n") if typed else (), log)
    new = [Line(row, 2 * number + 1) for number, rows in enumerate(blocks) for row in rows]
    total = re.search(r"([\d,]{1,7}) in all", " ".join(facts.get("packages", ())))
    return [*new, Line(""), *rest], Stated(
        failure=_failure(cause),
        model=next((row.split(", ")[0] for row in command.get("model", ())), None),
        arguments=dict(row.partition("=")[::2] for row in command.get("arguments", ())),
        package_count=int("0" + total[1].replace(",", "")) if total else None,
    )


def _without_extras(lines: Sequence[Line]) -> tuple[Sequence[Line], int | None]:
    """`collect` ends with sections whose findings quote errors that are not this report's."""
    start = next((at for at, line in enumerate(lines) if line.text.strip() == "envsnap Info"), None)
    if start is None:
        return lines, None
    end, in_findings, count = start, False, None
    while end < len(lines) and lines[end].block == lines[start].block:
        text = lines[end].text
        after_gap = in_findings and not lines[end - 1].text and text and not _FINDING.match(text)
        if after_gap or shapes.is_heading(text):
            break
        in_findings = in_findings or text.strip() == "envsnap Findings"
        if listed := re.match(r"packages {1,20}(\d[\d,]{0,6}), all listed", text):
            count = int(listed[1].replace(",", ""))
        end += 1
    return [*lines[:start], *lines[end:]], count


def _sections(lines: Sequence[Line]) -> tuple[dict[str, list[str]], list[Line]]:
    """The rows under each title, and the lines that stand under none."""
    sections: dict[str, list[str]] = {}
    rest: list[Line] = []
    rows, block = None, 0
    for line in lines:
        title = _TITLE.match(line.text.strip())
        if title and title[1] not in sections and (sections or title[1] == "Root cause"):
            rows = sections[title[1]] = []
        elif rows is None or (rows and line.block != block):
            rows = None
            rest.append(line)
        elif rows or line.text:
            rows.append(line.text)
            block = line.block
    return sections, rest


def _fields(sections: dict[str, list[str]], title: str) -> _Fields:
    """Rows by their label. Those before the first label are under ""."""
    fields: _Fields = {}
    label = ""
    for row in filter(None, sections.get(title, ())):
        found = re.match(rf"({_LABELS[title]})\s{{2,30}}(.*)", row)
        label = found[1] if found else label
        fields.setdefault(label, []).append(found[2] if found else row.strip() if label else row)
    return fields


def _environment(facts: _Fields) -> Iterator[str]:
    parts = {label: " ".join(rows).split(", ") for label, rows in facts.items()}
    yield "Summary by: envsnap"
    engine = re.match(r"(vllm|sglang) (\S+)", parts.get("engine", [""])[0])
    if engine:
        yield f"{engine[1]} version: {engine[2]}"
    for label in ("Python", "torch", "driver", "OS"):
        if label in parts:
            yield f"{label}: {parts[label][0]}"
    everything = ", ".join(part for label in parts for part in parts[label])
    for pattern, label in (
        (r"built for CUDA ([\d.]+)", "CUDA used to build PyTorch"),
        (r"built for HIP ([\w.-]+)", "ROCM used to build PyTorch"),
        (r"CUDA toolkit ([\d.]+)", "CUDA runtime version"),
        (r"\b(glibc-[\d.]+)", "Libc version"),
        (r", image ([^\s,]+)", "Container image"),
    ):
        if found := re.search(pattern, everything):
            yield f"{label}: {found[1]}"
    gpus = " ".join(facts.get("GPUs", ()))
    kinds = re.findall(r"\b(\d{1,2}) x ([^,;]{1,100})", gpus)[:8]
    names = [name for count, name in kinds for _ in range(int(count))]
    yield from (f"GPU {index}: {name}" for index, name in enumerate(names))
    if gpus == "none":
        yield "GPU models and configuration: No CUDA"


def _key_packages(facts: _Fields) -> list[str]:
    """A long list of packages is cut, but these are always named."""
    named = re.findall(r"([a-z][\w-]{1,40}) (\d[^\s,]{1,80})", " ".join(facts.get("packages", ())))
    return [f"[pip3] {name}=={version}" for name, version in named]


def _unwrapped(rows: list[str]) -> str:
    """A row was wrapped if the next word would not have fitted on it."""
    breaks = [
        " " if len(row) + len(following.split()[0]) >= _WIDTH else "\n"
        for row, following in pairwise(rows)
    ]
    return "".join(row + end for row, end in zip(rows, [*breaks, ""], strict=False))


def _failure(cause: _Fields) -> Failure | None:
    said = _unwrapped(cause.get("", []))
    places = (
        re.match(r"(.+?)(?::(\d{1,9}))? in (\S+)( \(native\))?$", row)
        for row in cause.get("at", ())
    )
    frames = [
        Frame(at[1], at[3], int(at[2]) if at[2] else None, bool(at[4])) for at in places if at
    ]
    for pattern, kind in _KINDS:
        if found := re.match(rf"{pattern}( \(probably\))?(?:: |$)", said):
            return Failure(
                kind=kind,
                exception=found[1] if kind == "exception" else None,
                message=said[found.end() :],
                frames=tuple(reversed(frames)),
                signal=found[1] if kind == "signal" else None,
                exit_code=int(found[1]) if kind == "exit" and found[1] else None,
                probable=bool(found[2]),
            )
    return None
