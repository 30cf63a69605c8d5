"""What was run and how it ended, the requests that it got, and what is not known."""

import posixpath
import re
import shlex
from collections.abc import Sequence

from envsnap.model.run import Command, Request
from envsnap.model.snapshot import Snapshot
from envsnap.render.section import Line, Section, at_most, clipped, joined
from envsnap.text import counted, human_size, one_line, some_of

_REQUESTS_SHOWN = 8
_TELLING_METRICS = "num_requests|_reqs|cache_usage|preempt|(prompt|generation)_tokens_total|success"
_MOST_NAMED = 6


def duration(seconds: float) -> str:
    """A time in the largest unit that suits it: 90 s, 2.5 min."""
    for unit, size in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.{2 if seconds < 1 else 1}f}".removesuffix(".0") + " s"


def command_line(command: Command) -> str:
    """The command as a shell would take it. A long one is broken before its flags."""
    words = [shlex.quote(word) for word in command.argv]
    if sum(map(len, words)) + len(words) <= 88:
        return " ".join(words)
    return "".join(f" \\\n  {w}" if w.startswith("--") else f" {w}" for w in words).lstrip()


def command_section(snapshot: Snapshot) -> Section:
    """The command, how it ended, and its model, variables and files."""
    command, checkpoint = snapshot.command, snapshot.checkpoint
    model = snapshot.engine.model
    if checkpoint:
        revision = checkpoint.revision and f"revision {checkpoint.revision[:12]}"
        model = joined(checkpoint.id, revision, *checkpoint.architectures[:2], checkpoint.dtype)
    typed = {re.split("[=.]", word.lstrip("-"))[0].replace("_", "-") for word in command.argv}
    typed |= set(command.argv)
    arguments = [  # Those from a config file or the log.
        one_line(f"{name}={value}")
        for name, value in snapshot.engine.arguments.items()
        if not typed & {name, value, f"no-{name}"}
    ]
    peak = command.peak_memory_bytes
    lines = [
        Line(command_line(command)),
        Line(_ending(command), "ended"),
        Line(model or "", "model"),
        Line("\n".join(arguments), "arguments"),
        Line(command.cwd or "", "directory"),
        Line(human_size(peak) if peak else "", "peak memory"),
        Line("\n".join(one_line(f"{k}={v}") for k, v in sorted(command.env.items())), "variables"),
        Line("\n".join(one_line(f"{file.path} ({file.why})") for file in snapshot.files), "files"),
        *_usage_lines(snapshot),
    ]
    return Section("Command", [line for line in lines if line.text])


def _ending(command: Command) -> str:
    how = {
        "interrupted": "interrupted",
        "timeout": "ended at its time limit",
        "stalled": "stalled",
        "running": "still running",
        "stopped": "stopped once it was healthy",
    }.get(command.ending)
    status = command.signal or (
        command.exit_code is not None and f"exit status {command.exit_code}"
    )
    seconds = command.duration_seconds
    ready = {True: "it had become ready", False: "it never became ready", None: None}
    return joined(
        how, status, seconds and f"after {duration(seconds)}", ready[command.became_ready]
    )


def requests_section(snapshot: Snapshot) -> Section:
    """The last few requests, and before them any that failed or were in flight."""
    numbered = list(enumerate(snapshot.requests, 1))
    chosen = sorted(numbered, key=lambda item: (item[1].in_flight, _failed(item[1]), item[0]))
    lines = []
    for number, request in sorted(chosen[-_REQUESTS_SHOWN:], key=lambda item: item[0]):
        outcome = joined(
            "hand-written" if request.hand_written else request.status or "no answer",
            request.duration_seconds and f"took {duration(request.duration_seconds)}",
            not request.hand_written and f"sent at {duration(request.start_seconds)}",
            request.in_flight and "IN FLIGHT at the failure",
        )
        suspect = request.in_flight or _failed(request)
        asked = one_line(f"{request.method} {request.path}", 80)
        body = one_line(request.body_omitted or request.body[:1_000], 300 if suspect else 90)
        lines.append(Line(f"{asked}  {outcome}", f"#{number}", "warning" if suspect else "plain"))
        lines += [Line(body, " ", "quiet")] if body else []
    if len(numbered) > _REQUESTS_SHOWN:
        lines.append(Line(f"{len(numbered):,} in all; `--json` lists each", tone="quiet"))
    return Section("Requests", lines)


def _failed(request: Request) -> bool:
    return (request.status or 0) >= 500


def metrics_section(snapshot: Snapshot) -> Section:
    """The engine's metrics, with those of load and progress first."""
    names = sorted(snapshot.metrics, key=lambda name: not re.search(_TELLING_METRICS, name))
    lines = [Line(f"{one_line(name, 100)} {snapshot.metrics[name]:g}") for name in names]
    return Section("Engine metrics", at_most(12, lines, "metrics"))


def knowledge_section(snapshot: Snapshot) -> Section:
    """What was read, inferred, missing and redacted: how far the facts can be relied on."""
    machine, report = snapshot.machine, snapshot.report
    lines = []
    if report:
        read = joined(*report.read, report.date and f"dated {report.date}", report.url)
        lines += [Line(read, "read", prose=True)] if read else []
        if report.blamed:
            lines.append(Line(f"{joined(*report.blamed[:8])}, the reporter says", "comes with"))
        if report.works_on:
            lines.append(Line(f"{joined(*report.works_on[:8])}, the reporter says", "works on"))
        lines += [Line(what, "missing", "warning", prose=True) for what in report.missing_code[:20]]
        lines += [Line(what, "left out", prose=True) for what in report.left_out[:20]]
    lines += _by_reason("inferred", machine.inferred | snapshot.inferred)
    lines += _by_reason("missing", machine.unavailable | snapshot.unavailable)
    if dropped := snapshot.log_dropped_bytes:
        lines.append(Line(f"{human_size(dropped)} from the middle of the log", "left out"))
    if removed := [f"{kind} ({count:,})" for kind, count in snapshot.redactions.items()]:
        lines.append(Line(joined(*removed), "redacted", prose=True))
    return Section("What is known", lines)


def fields_by_reason(reasons: dict[str, str]) -> dict[str, list[str]]:
    """Each reason of `unavailable` or `inferred`, with the fields that it explains."""
    fields: dict[str, list[str]] = {}
    for field, why in reasons.items():
        fields.setdefault(why, []).append(field)
    return fields


def _by_reason(label: str, reasons: dict[str, str]) -> list[Line]:
    lines = []
    for why, names in fields_by_reason(reasons).items():
        more = len(names) > 6 and counted(len(names) - 6, "more field")
        lines.append(Line(clipped(f"{joined(*names[:6], more)}: {why}", 600), label, prose=True))
    return at_most(20, lines, "reasons")


def _usage_lines(snapshot: Snapshot) -> list[Line]:
    """What the run used beyond the bundle's files. A line with nothing to tell has no text."""
    usage, cwd = snapshot.usage, snapshot.command.cwd or "/"
    if usage is None:
        return []
    held = {posixpath.normpath(posixpath.join(cwd, file.path)) for file in snapshot.files}
    files = [
        f"{file.path.removeprefix(f'{cwd}/')} ({human_size(file.size or 0)})"
        for file in sorted(usage.files, key=lambda file: file.role in ("state", "system"))
        if file.path not in held
    ]
    if usage.stdin_bytes != 0:
        size = f" ({human_size(usage.stdin_bytes)})" if usage.stdin_bytes else ""
        files.insert(0, f"standard input{size}")
    named = snapshot.checkpoint and snapshot.checkpoint.id
    models = [f"{model.id} ({model.role})" for model in usage.models if model.id != named]
    return [
        Line(_first_names(files), "also read", prose=True),
        Line(_first_names(models), "also loaded", prose=True),
        Line(_first_names(usage.own_variables), "looked up", prose=True),
        Line(
            _first_names([posixpath.basename(p.path) for p in usage.programs]),
            "started",
            prose=True,
        ),
        Line(_first_names(usage.services), "reached", prose=True),
        Line(_first_names(usage.blind_spots, "; "), "not seen", "warning", prose=True),
    ]


def _first_names(names: Sequence[str], between: str = ", ") -> str:
    return some_of([one_line(name) for name in names], _MOST_NAMED, between)
