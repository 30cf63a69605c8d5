"""Staying with a command until it ends: its signals, its time limit, and what it left."""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

from envsnap.model.failure import Stack
from envsnap.model.run import Ending
from envsnap.supervise.child import Child
from envsnap.supervise.ending import end_all, with_dumped_stacks
from envsnap.supervise.monitor import Monitor
from envsnap.supervise.signals import ENDING
from envsnap.supervise.tree import Process, ProcessTree, children_of, has_signal, writers_to

_SHUTDOWN_SECONDS = 120  # A command that lives on for longer was not ended by that signal.
_REAP_SECONDS = 2.0


class Ended(NamedTuple):
    ending: Ending
    stacks: tuple[Stack, ...] = ()
    stacks_age: float | None = None  # If they were read ahead of a signal: by how many seconds.
    log_before: bytes | None = None  # As it was before envsnap ended the command.
    timed_out: bool = False
    left_running: tuple[Process, ...] = ()


class Supervisor:
    """`before_ending` is called at an interrupt, and with True when the time is up."""

    def __init__(
        self,
        child: Child,
        tree: ProcessTree,
        monitor: Monitor,
        before_ending: Callable[[bool], None],
    ) -> None:
        self._child, self._tree, self._monitor = child, tree, monitor
        self._before_ending = before_ending
        self._interruption: tuple[float, Ended] | None = None
        self._dead: set[int] = set()
        self._reaped_at = time.monotonic()

    def run(self, timeout: float | None, helpers: set[int] | None) -> Ended:
        """Of envsnap's children, all but `helpers` are the command's orphans; with None, none."""
        child = self._child
        while child.poll() is None:
            if timeout is None:
                self._relay(60)
            elif child.seconds < timeout:
                self._relay(min(timeout - child.seconds, _REAP_SECONDS))
                self._reap_orphans()
            else:
                return self._time_out(helpers)
        self._relay(0)  # A Ctrl-C that ended the command at once.
        self._monitor.stop()
        child.drain(patient=self._interruption is None)
        if child.pump.has_writers():
            self._tree.adopt(writers_to(child.outputs))
        ended = Ended("exited")
        if self._interruption and time.monotonic() - self._interruption[0] < _SHUTDOWN_SECONDS:
            ended = self._interruption[1]
        return ended._replace(left_running=tuple(self._tree.processes()))

    def _relay(self, seconds: float) -> None:
        for number, delivered in self._child.next_signals(seconds).items():
            try:
                if number == signal.SIGCONT:  # Time spent suspended is no stall.
                    self._monitor.watch.saw_progress()
                elif number in ENDING and not has_signal(self._child.pid, "SigIgn", number):
                    self._note_interruption(delivered)
            finally:
                if not delivered:
                    self._child.send(number)

    def _note_interruption(self, delivered: bool) -> None:
        now = time.monotonic()
        if self._interruption and now - self._interruption[0] < _SHUTDOWN_SECONDS:
            return  # A second Ctrl-C must not wait.
        stalled, look = self._monitor.is_stalled, self._monitor.last_look
        ended = Ended("stalled" if stalled else "interrupted")
        self._interruption = now, ended
        if look and (delivered or stalled):
            ended = ended._replace(stacks=look.stacks, stacks_age=now - look.at)
        else:
            stacks = self._monitor.stacks(native=False)
            # One that has the signal already may be too far gone to read.
            keep = not delivered or any(stack.threads for stack in stacks)
            ended = ended._replace(stacks=stacks if keep else ())
        self._interruption = now, ended
        self._before_ending(False)

    def _time_out(self, helpers: set[int] | None) -> Ended:
        child = self._child
        ending: Ending = "stalled" if self._monitor.is_stalled else "timeout"
        try:
            self._monitor.stop()
            stacks = self._monitor.stacks(native=True)
            log = child.pump.log()[0]
            self._before_ending(True)
            if ending == "stalled" or not self._monitor.watch.ready:
                stacks = with_dumped_stacks(stacks, lambda: child.pump.log()[0])
        finally:
            if helpers is not None:
                self._tree.adopt(p for p in children_of(os.getpid()) if p.pid not in helpers)
            end_all(child, self._tree)
        child.drain(patient=False)
        left = tuple(self._tree.processes())
        return Ended(ending, stacks, log_before=log, timed_out=True, left_running=left)

    def _reap_orphans(self) -> None:
        """A zombie that is still there a round later was adopted: nobody else waits for it."""
        if time.monotonic() - self._reaped_at < _REAP_SECONDS:
            return
        waiting = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        children = children_of(os.getpid()) if waiting else []
        dead = {process.pid for process in children if process.state == "Z"} - {self._child.pid}
        for pid in dead & self._dead:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
        self._dead, self._reaped_at = dead, time.monotonic()
