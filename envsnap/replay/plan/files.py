"""The reporter's files in the replay, and those that the run needs but the bundle lacks."""

import re
from collections.abc import Iterator

from envsnap.engines.command import Invocation
from envsnap.model.snapshot import Recording, Snapshot
from envsnap.redact.placeholders import bind_bytes
from envsnap.replay.plan.paths import absolute, working_directory
from envsnap.replay.row import Row

_INSTALLED = re.compile(r"(site|dist)-packages/|/lib(64)?/python3|^<")


def recorded_files(recording: Recording) -> tuple[dict[str, bytes], tuple[str, ...]]:
    """Contents by absolute path, and which of them are programs. Patches go elsewhere."""
    cwd = working_directory(recording.snapshot)
    files, executables = {}, []
    for file in recording.snapshot.files:
        if file.package is None and file.member in recording.members:
            path = absolute(file.path, cwd)
            files[path] = bind_bytes(recording.members[file.member])
            executables += [path] * file.executable
    return files, tuple(executables)


def file_rows(snapshot: Snapshot, files: dict[str, bytes], invocation: Invocation) -> Iterator[Row]:
    for path in files:
        is_code = path.endswith((".py", ".sh")) or files[path].startswith(b"#!")
        why = "the reporter's code" if is_code else ""
        name = path.removeprefix(working_directory(snapshot).rstrip("/") + "/")
        yield Row(f"files.{name}", "included", "laid out", why, attention=is_code)
    for name in dict.fromkeys(_missing(snapshot, files, invocation)):
        yield Row(f"files.{name}", "used", None, "the reporter's code is left out", gap=True)
    for what in snapshot.report.missing_code if snapshot.report else ():
        yield Row("files", "used", None, what.rstrip("."), gap=True)


def _missing(snapshot: Snapshot, files: dict[str, bytes], invocation: Invocation) -> Iterator[str]:
    cwd = working_directory(snapshot)
    failure = snapshot.failure
    never_there = failure and "can't open file" in failure.message
    if invocation.script and absolute(invocation.script, cwd) not in files and not never_there:
        yield invocation.script
    if snapshot.origin == "import" or failure is None:
        return  # A pasted traceback's paths say nothing of what was installed where.
    checkouts = tuple(
        absolute(package.location) + "/"
        for package in snapshot.machine.packages
        if package.location
    )
    for frame in failure.frames:
        path = absolute(frame.file, cwd)
        own = frame.file.startswith("/") and path.endswith(".py") and "/.cache/" not in path
        installed = _INSTALLED.search(path) or path.startswith(checkouts)
        if own and not installed and path not in files:
            yield frame.file
