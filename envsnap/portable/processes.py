"""The on-site reader of /proc. Of a process that has ended, or is not ours, all reads are empty."""

from __future__ import annotations

import os
from typing import Iterator, NamedTuple

from .files import names_in, read_text
from .wire import record


@record
class ProcessSeen(NamedTuple):
    """A running process. Of another user's, `program` and much else is unknown."""

    pid: int
    parent: int
    state: str
    started: int  # In clock ticks. Ages are read at different times, so cannot be compared.
    age_seconds: float
    argv: tuple[str, ...]
    env: dict[str, str]
    program: str | None
    cwd: str | None
    libraries: tuple[str, ...]
    path: str | None  # Where its first word led: for a virtual environment's Python, not `program`.


def _pids() -> list[int]:
    return sorted(int(name) for name in names_in("/proc") if name.isdigit())


def _stat(pid: int) -> list[str]:
    """The fields after its name, which may hold anything."""
    return read_text(f"/proc/{pid}/stat").rpartition(")")[2].split()


def _link(pid: int, name: str) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/{name}").replace(" (deleted)", "")
    except OSError:
        return None


def status(pid: int) -> dict[str, str]:
    """The lines of its `status` file, by name."""
    lines = (line.partition(":") for line in read_text(f"/proc/{pid}/status").splitlines())
    return {name: value.strip() for name, _, value in lines}


def arguments(pid: int) -> list[str]:
    """Its command line."""
    line = read_text(f"/proc/{pid}/cmdline")
    return line.rstrip("\0").split("\0") if line else []


def mapped_libraries(pid: int) -> set[str]:
    """The shared libraries that it has loaded, by the paths that it knows them under."""
    rows = read_text(f"/proc/{pid}/maps", 32 << 20).split("\n")
    return {row[row.find("/") :].replace(" (deleted)", "") for row in rows if ".so" in row}


def descendants(ancestor: int) -> list[int]:
    """All the processes below one, parents before their children. Zombies are left out."""
    children: dict[int, list[int]] = {}
    zombies = set()
    for pid in _pids():
        if fields := _stat(pid):
            children.setdefault(int(fields[1]), []).append(pid)
            if fields[0] == "Z" and fields[17] == "1":
                zombies.add(pid)
    found = children.pop(ancestor, [])
    for pid in found:
        found += children.pop(pid, [])
    return [pid for pid in found if pid not in zombies]


def describe(pid: int) -> ProcessSeen | None:
    """All that /proc says of a process; None if it has ended."""
    import shutil

    fields, argv, cwd = _stat(pid), arguments(pid), _link(pid, "cwd")
    if not fields or not argv:
        return None
    entries = (entry.partition("=") for entry in read_text(f"/proc/{pid}/environ").split("\0"))
    env = {name: value for name, equals, value in entries if name and equals}
    uptime = float((read_text("/proc/uptime") or "0").split()[0])
    word = os.path.normpath(os.path.join(cwd or "/", argv[0])) if "/" in argv[0] else argv[0]
    return ProcessSeen(
        pid=pid,
        parent=int(fields[1]),
        state=fields[0],
        started=int(fields[19]),
        age_seconds=max(0.0, uptime - int(fields[19]) / os.sysconf("SC_CLK_TCK")),
        argv=tuple(argv),
        env=env,
        program=_link(pid, "exe"),
        cwd=cwd,
        libraries=tuple(sorted(mapped_libraries(pid))),
        path=shutil.which(word, path=env.get("PATH")),
    )


def neighbours() -> Iterator[ProcessSeen]:
    """The other processes of this container, which may share its pids with others."""
    mounts = read_text("/proc/self/mountinfo")
    ours = (p for p in _pids() if p != os.getpid() and read_text(f"/proc/{p}/mountinfo") == mounts)
    return filter(None, map(describe, ours))
