"""One capture, from the moment its command has started."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from envsnap.capture.included import read_invocation
from envsnap.capture.observer import Observer
from envsnap.capture.options import TIMED_OUT, Captured, CaptureOptions
from envsnap.capture.program import Program
from envsnap.capture.start import END, Start, encoded
from envsnap.model.failure import Stack
from envsnap.model.run import Command
from envsnap.supervise.child import Child
from envsnap.supervise.signals import shell_status
from envsnap.supervise.spool import Spool
from envsnap.supervise.tree import ProcessTree
from envsnap.text import counted, signal_name

if TYPE_CHECKING:
    from envsnap.bundle.keys import SigningKey
    from envsnap.capture.assemble import Evidence
    from envsnap.model.snapshot import Recording
    from envsnap.supervise.supervisor import Ended
    from envsnap.traffic.recorder import Recorder, Traffic

# Without --stall, a server that is ended after this long without progress is taken to have hung.
_UNASKED_STALL_SECONDS = 120.0


class Session:
    def __init__(
        self,
        start: Start,
        options: CaptureOptions,
        key: "SigningKey | None",
        child: Child,
        spool: Spool | None,
        recorder: "Recorder | None",
        on_stall: Callable[[Captured], None],
    ) -> None:
        self._start, self._options, self._key = start, options, key
        self._child, self._spool, self._recorder, self._on_stall = child, spool, recorder, on_stall
        self._tree = ProcessTree(child.pid)
        self._observer = Observer(start, self._tree, child.started, spool)
        self._observer.begin()
        self._hang: Recording | None = None
        self._written: dict[Path, os.stat_result] = {}
        self._notes: list[str] = []
        self._traffic_at_end: Traffic | None = None

    def run(self) -> Captured:
        from envsnap.portable.stall import StallWatch
        from envsnap.supervise.monitor import Monitor
        from envsnap.supervise.supervisor import Supervisor

        stall, recorder = self._options.stall, self._recorder
        self._watch = StallWatch(stall or _UNASKED_STALL_SECONDS, None, probe=stall is not None)
        self._observer.on_program = self._watch_program
        self._watch_program(self._observer.program)
        traffic = recorder.progress if recorder else lambda: (0, 0)
        monitor = Monitor(self._child.pump, self._tree, self._watch, traffic)
        self._observer.beside("stacks", lambda: monitor.run(self._report_stall if stall else None))
        recovery = self._observer.beside("recovery", self._recover_others)
        supervisor = Supervisor(self._child, self._tree, monitor, self._before_ending)
        helpers = {self._child.pump.pid, *([recorder.pid] if recorder else [])}
        ended = supervisor.run(self._options.timeout, helpers)
        self._observer.stop()
        captured = self._bundle(ended)
        recovery.join()
        status = TIMED_OUT if ended.timed_out else self._child.status
        notes = (*captured.notes, *self._notes, *_left_running(ended))
        return replace(captured, status=status, notes=notes)

    def _watch_program(self, program: Program) -> None:
        port = read_invocation(program.argv, program.target.cwd).port
        self._watch.environ = program.target.env
        self._watch.port = (
            self._recorder.server_port if self._recorder else port or self._watch.port
        )

    def _before_ending(self) -> None:
        """All that envsnap has started itself must be done, or it would be taken for an orphan."""
        self._observer.findings()
        self._observer.stop()
        if self._recorder:
            self._traffic_at_end = self._recorder.traffic()

    def _report_stall(self, stacks: tuple[Stack, ...]) -> None:
        from envsnap.supervise.supervisor import Ended

        self._on_stall(self._bundle(Ended("stalled", stacks)))

    def _recover_others(self) -> None:
        from envsnap.capture.recover import recover_beside

        self._notes += recover_beside(self._options.output)

    def _bundle(self, ended: "Ended") -> Captured:
        from envsnap.capture.assemble import assemble, redactor_for
        from envsnap.capture.write import write

        if ended.ending == "stalled" and not (self._options.stall or self._watch.port):
            ended = ended._replace(ending="timeout" if ended.timed_out else "interrupted")
        command = self._command(ended)
        if self._spool and self._child.status is not None:
            self._spool.write(END, encoded(command))
        evidence, secrets = self._evidence(command, ended)
        recording = assemble("capture", evidence, include_patches=self._options.include_patches)
        if self._hang and not _supersedes(recording, ended):
            recording = _with_earlier_hang(recording, self._hang)
        if self._child.status is None:
            self._hang = recording
        keep_prompts = self._options.record_requests
        redactor = redactor_for(
            evidence, self._start.env, secrets=secrets, keep_prompts=keep_prompts
        )
        return self._replacing(write(recording, redactor, self._options.output, self._key))

    def _command(self, ended: "Ended") -> Command:
        from envsnap.capture.assemble import recorded_command

        status, start = self._child.status, self._start
        return replace(
            recorded_command(start.argv, start.env, start.cwd),
            exit_code=None if status is None else shell_status(status),
            signal=signal_name(-status) if status is not None and status < 0 else None,
            ending=ended.ending,
            duration_seconds=round(self._child.seconds, 3),
            became_ready=self._watch.ready if self._watch.ready or self._watch.port else None,
            stall_seconds=self._watch.seconds if ended.ending == "stalled" else self._options.stall,
            peak_memory_bytes=self._observer.peak_memory_bytes,
            peak_threads=self._observer.peak_threads,
        )

    def _evidence(self, command: Command, ended: "Ended") -> "tuple[Evidence, tuple[str, ...]]":
        from envsnap.capture.assemble import Evidence
        from envsnap.traffic.recorder import Traffic

        start, observer = self._start, self._observer
        traffic = self._traffic_at_end or (
            self._recorder.traffic() if self._recorder else Traffic()
        )
        log, dropped = self._child.pump.log()
        program, machine, included = observer.findings()
        for path in start.include:
            included.add_wanted(path)
        outer = read_invocation(start.argv, start.cwd)
        inner = read_invocation(program.argv, program.target.cwd)
        arguments = inner.arguments
        if self._recorder:
            arguments = arguments | {"port": str(outer.port)}
        evidence = Evidence(
            command,
            replace(inner, arguments=arguments),
            program.target,
            machine,
            included,
            log,
            dropped,
            judged_log=ended.log_before,
            stacks=ended.stacks,
            requests=traffic.requests + start.requests,
            timeline=observer.timeline.samples,
            metrics=self._watch.metrics,
            libraries=observer.libraries,
            unavailable=observer.faults | _unavailable(ended, traffic.problem),
            inferred=_inferred(ended, self._options),
        )
        return evidence, (*outer.secrets, *traffic.credentials)

    def _replacing(self, captured: Captured) -> Captured:
        """A later bundle of this run takes the place of an earlier one, if that is still there."""
        paths, notes = list(captured.paths), captured.notes
        for index, (earlier, was) in enumerate(list(self._written.items())[: len(paths)]):
            with contextlib.suppress(OSError):
                if earlier != paths[index] and os.path.samestat(earlier.lstat(), was):
                    notes = tuple(note for note in notes if str(paths[index]) not in note)
                    paths[index] = paths[index].replace(earlier)
        self._written = {path: path.lstat() for path in paths} or self._written
        return replace(captured, paths=tuple(paths), notes=notes)


def _supersedes(recording: "Recording", ended: "Ended") -> bool:
    """Whether a later failure says more than the hang before it."""
    failure = recording.snapshot.failure
    if failure is None or (failure.kind == "hang" and not failure.frames):
        return False
    killed = (
        failure.signal in ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP") and failure.kind == "signal"
    )
    return not killed and (ended.ending != "interrupted" or failure.kind == "exception")


def _with_earlier_hang(recording: "Recording", hang: "Recording") -> "Recording":
    now, then = recording.snapshot, hang.snapshot
    when = f"The stall was seen {then.command.duration_seconds or 0:.0f} s after the start"
    snapshot = replace(
        now,
        failure=then.failure,
        stacks=then.stacks,
        requests=then.requests,
        metrics=then.metrics,
        command=replace(now.command, ending="stalled", became_ready=then.command.became_ready),
        inferred=then.inferred | {"failure": f"{when}; the command ended later."},
    )
    return replace(recording, snapshot=snapshot)


def _unavailable(ended: "Ended", traffic_problem: str | None) -> dict[str, str]:
    reasons = {"requests": traffic_problem}
    if ended.stacks and not any(stack.threads for stack in ended.stacks):
        reasons["stacks"] = ended.stacks[0].unavailable
    elif not ended.stacks and ended.ending != "exited":
        reasons["stacks"] = "no Python process was there to read"
    return {field: reason for field, reason in reasons.items() if reason}


def _inferred(ended: "Ended", options: CaptureOptions) -> dict[str, str]:
    reasons = {}
    if ended.stacks_age is not None:
        reasons["stacks"] = f"read {ended.stacks_age:.0f} s before the signal, in the same silence"
    if ended.ending == "stalled" and options.stall is None:
        reasons["failure"] = "the server had long made no progress when it was ended"
    return reasons


def _left_running(ended: "Ended") -> list[str]:
    if not ended.left_running:
        return []
    named = ", ".join(f"{process.pid} ({process.name})" for process in ended.left_running[:10])
    count = counted(len(ended.left_running), "process", "processes")
    return [f"The command left {count} running: {named}."]
