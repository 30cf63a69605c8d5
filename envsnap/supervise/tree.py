"""The processes that a command has started, also those whose parent has since died."""

import os
import threading
from collections.abc import Iterable
from typing import NamedTuple

from envsnap.supervise.inherit import split_environ


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    state: str  # As ps(1) gives it: "T" is stopped, "Z" a zombie.
    started: int  # In ticks since boot. With the pid, it names a process for good.
    cpu_ticks: int
    threads: int
    mapped_bytes: int
    resident_bytes: int


def proc_file(pid: int, name: str) -> bytes:
    """Empty if the process is gone, or not ours to read."""
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def read_process(pid: int) -> Process | None:
    start, _, rest = proc_file(pid, "stat").rpartition(b") ")
    if not start:
        return None
    state, *fields = rest.split()[:22]
    parent, *_, user, system, _, _, _, _, threads, _, started, mapped, pages = map(int, fields)
    name = start.partition(b"(")[2].decode(errors="replace")
    resident = pages * os.sysconf("SC_PAGE_SIZE")
    return Process(
        pid, parent, name, state.decode(), started, user + system, threads, mapped, resident
    )


def arguments_of(pid: int) -> tuple[str, ...]:
    line = proc_file(pid, "cmdline").rstrip(b"\0")
    return tuple(map(os.fsdecode, line.split(b"\0"))) if line else ()


def environment_of(pid: int) -> dict[str, str]:
    return split_environ(proc_file(pid, "environ"))


def has_signal(pid: int, mask: str, number: int) -> bool:
    """Whether a mask of its /proc status, "SigIgn" or "SigCgt", holds that signal."""
    found = proc_file(pid, "status").partition(f"\n{mask}:".encode())[2].split()
    return bool(found and int(found[0], 16) >> (number - 1) & 1)


def all_pids() -> set[int]:
    try:
        return {int(name) for name in os.listdir("/proc") if name.isdecimal()}
    except OSError:
        return set()


class ProcessTree:
    """Of the machine's other processes, each is read once at most, and only for its parent."""

    def __init__(self, root: int, strangers: Iterable[int] = ()) -> None:
        self._lock = threading.Lock()
        self._members: dict[int, int | None] = {root: None}  # Start times, by pid.
        self._looked_at = set(strangers)

    def processes(self) -> list[Process]:
        """Those alive now, parents first."""
        with self._lock:
            pids = all_pids()
            unsorted = (pids - self._looked_at) | self._members.keys()
            self._looked_at = pids
            found = filter(None, map(read_process, unsorted))
            members: dict[int, Process] = {}
            for process in sorted(found, key=lambda process: (process.started, process.pid)):
                known = self._members.get(process.pid, -1) in (None, process.started)
                if known or process.parent in members:
                    members[process.pid] = process
            self._members = {pid: process.started for pid, process in members.items()}
            return [process for process in members.values() if not _is_dead(process)]

    def adopt(self, processes: Iterable[Process]) -> None:
        with self._lock:
            self._members.update({process.pid: process.started for process in processes})
            self._looked_at = set()


def children_of(parent: int) -> list[Process]:
    return [p for p in filter(None, map(read_process, all_pids())) if p.parent == parent]


def writers_to(outputs: Iterable[os.stat_result]) -> list[Process]:
    """The processes whose stdout or stderr is one of these pipes or terminals."""
    wanted = {(output.st_dev, output.st_ino) for output in outputs}

    def writes(pid: int, stream: int) -> bool:
        path = f"/proc/{pid}/fd/{stream}"
        try:  # Looking at any other kind of file could hang on its file system.
            found = os.readlink(path).startswith(("pipe:", "/dev/pts/")) and os.stat(path)
        except OSError:
            return False
        return bool(found and (found.st_dev, found.st_ino) in wanted)

    pids = [pid for pid in all_pids() if writes(pid, 1) or writes(pid, 2)]
    return list(filter(None, map(read_process, pids)))


def _is_dead(process: Process) -> bool:
    """A zombie with threads has only lost its main one."""
    return process.state in "ZX" and process.threads <= 1
