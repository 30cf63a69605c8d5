"""Ending a command whose time is up, with all that it started."""

import contextlib
import os
import resource
import signal
import time
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from envsnap.failure.stacks import parse_faulthandler
from envsnap.model.failure import Stack
from envsnap.supervise.child import Child
from envsnap.supervise.tree import ProcessTree, has_signal, read_process

GRACE_SECONDS = 5.0
_DUMP_SECONDS = 10.0
_DUMP_START = b"Fatal Python error: Aborted"


def end_all(child: Child, tree: ProcessTree) -> None:
    """SIGTERM, once each; then SIGKILL for whatever outlasts the grace."""

    def alive() -> list[int]:
        """Parents first: a script that sees its child die runs on, and may even exit with 0."""
        running = [child.pid] if child.poll() is None else []
        return running + [process.pid for process in tree.processes() if process.pid != child.pid]

    def kill_the_rest() -> bool:
        _send(left := alive(), signal.SIGKILL)
        return not left

    _send(alive(), signal.SIGTERM)
    _send([process.pid for process in tree.processes() if process.state == "T"], signal.SIGCONT)
    if not _wait_until(lambda: not alive(), GRACE_SECONDS):
        _wait_until(kill_the_rest, 6 * GRACE_SECONDS)  # One stuck in a driver never goes.


def with_dumped_stacks(
    stacks: tuple[Stack, ...], read_log: Callable[[], bytes]
) -> tuple[Stack, ...]:
    """Fills in unreadable stacks from faulthandler's dump, which costs each process its life."""
    doomed = [
        s.pid for s in stacks if not s.threads and has_signal(s.pid, "SigCgt", signal.SIGABRT)
    ]
    _send(doomed, signal.SIGSTOP)  # So that none moves on when another dies.
    dumps = {pid: _dump(pid, read_log) for pid in reversed(doomed)}
    threads = {pid: parse_faulthandler(dump) for pid, dump in dumps.items()}
    return tuple(
        replace(stack, threads=threads[stack.pid], unavailable=None)
        if threads.get(stack.pid)
        else stack
        for stack in stacks
    )


def _dump(pid: int, read_log: Callable[[], bytes]) -> str:
    def is_dead() -> bool:
        process = read_process(pid)
        return process is None or process.state == "Z"

    def dumped() -> bytes:
        seen = read_log()
        return seen[seen.rfind(_DUMP_START) :] if seen.count(_DUMP_START) > earlier else b""

    earlier = read_log().count(_DUMP_START)
    with contextlib.suppress(OSError):
        resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
    _send([pid], signal.SIGABRT)
    _send([pid], signal.SIGCONT)
    _wait_until(is_dead, _DUMP_SECONDS)
    _wait_until(lambda: bool(dumped()), GRACE_SECONDS)
    dump = b""
    while dump != (dump := dumped()):  # Until the pump has passed all of it on.
        time.sleep(0.1)
    return dump.decode(errors="replace")


def _send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return met
