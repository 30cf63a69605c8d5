"""The closing message: what went wrong, what the bundle holds, and what to do with it."""

import shlex

from envsnap.capture.assemble import LEFT_OUT
from envsnap.capture.options import Captured
from envsnap.model.snapshot import Recording, Snapshot
from envsnap.render.terminal import summary_lines
from envsnap.text import counted, one_line


def closing_message(captured: Captured) -> str:
    recording = captured.recording
    parts = [
        [f"envsnap: {_headline(captured)}"],
        summary_lines(recording) if recording else [],
        _contents(recording) if recording and captured.paths else [],
        [*(_advice(recording.snapshot) if recording else ()), *captured.notes],
        _next_steps(captured),
    ]
    return "\n" + "\n\n".join("\n".join(lines) for lines in parts if lines)


def _headline(captured: Captured) -> str:
    if captured.recording is None:
        return "no bundle could be made."
    command = captured.recording.snapshot.command
    if command.ending == "stalled" and command.exit_code is None:
        how_long = f" for {command.stall_seconds:g} s" if command.stall_seconds else ""
        return f"no progress{how_long}. The command is still running."
    if command.exit_code is None:
        what = f"`{one_line(shlex.join(command.argv), 80)}`" if command.argv else "what was left"
        return f"bundled {what}."
    how = f"died of {command.signal}" if command.signal else f"exited with {command.exit_code}"
    before = {
        "timeout": "the time was up, and ",
        "stalled": "it had stalled; in the end ",
        "interrupted": "interrupted; ",
    }
    return f"{before.get(command.ending, '')}the command {how}."


def _contents(recording: Recording) -> list[str]:
    snapshot = recording.snapshot
    files = [f"  {one_line(file.path, 500)} ({file.why})" for file in snapshot.files]
    configs = [
        name.removeprefix("model/") for name in recording.members if name.startswith("model/")
    ]
    files += [f"  the model's {', '.join(configs)}"] if configs else []
    lines = ["Included files:", *files] if files else ["Included files: none."]
    lines += [
        f"Not included: {one_line(field.removeprefix(LEFT_OUT), 500)}, because {why}."
        for field, why in snapshot.unavailable.items()
        if field.startswith(LEFT_OUT)
    ]
    if snapshot.requests:
        requests = counted(len(snapshot.requests), "request")
        lines.append(f"Included: {requests}, with prompts and the start of each answer.")
    removed = ", ".join(f"{kind} ({count})" for kind, count in sorted(snapshot.redactions.items()))
    return [*lines, f"Removed: {removed or 'nothing was found to remove'}."]


def _advice(snapshot: Snapshot) -> list[str]:
    lines = [
        f"No {field}: {snapshot.unavailable[field]}."
        for field in ("stacks", "requests")
        if field in snapshot.unavailable and snapshot.failure
    ]
    changed = [p for p in snapshot.machine.packages if p.changed_files and p.name != "vllm-envsnap"]
    if changed and not any(file.package for file in snapshot.files):
        where = ", ".join(f"{p.name} ({counted(len(p.changed_files), 'file')})" for p in changed)
        lines.append(
            f"Files were changed in {where}. Only their names are in the bundle:"
            " capture with --include-patches, so that a replay has them too."
        )
    command = snapshot.command
    was_ended = command.ending in ("interrupted", "timeout")
    if was_ended and snapshot.failure is None and command.stall_seconds is None:
        lines.append("If it was stuck, capture again with --stall SECONDS to record the hang.")
    return lines


def _next_steps(captured: Captured) -> list[str]:
    if not captured.paths:
        return [f"No bundle was written: {captured.problem}"]
    attach = captured.paths[-1]
    name = shlex.quote(str(attach))
    is_zip = attach.suffix.lower() == ".zip"
    return [
        f"Wrote {' and '.join(map(str, captured.paths))}.",
        "Redaction is best effort, and GitHub uploads a file as soon as it is dropped. Look first:",
        f"  envsnap show {name} --all    # all that would be shared",
        f"  envsnap redact {name} --also TEXT -o safer.zip    # to remove more",
        f"Attach {attach} to your report."
        if is_zip
        else f"Attach {attach} to your report; for GitHub, which refuses .zst, zip it first.",
    ]
