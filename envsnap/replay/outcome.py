"""What a replay comes to: a recording of its own, and a verdict from comparing the two."""

import os
from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import replace

from envsnap.failure.fingerprint import fingerprint
from envsnap.failure.judge import judge_run
from envsnap.failure.requests import request_failure
from envsnap.model.box import Box, Cgroup, Container, Space
from envsnap.model.failure import Failure
from envsnap.model.machine import Machine
from envsnap.model.record import Record
from envsnap.model.run import Command
from envsnap.model.snapshot import LOG_MEMBER, Recording, Snapshot
from envsnap.model.software import Package, Python, System
from envsnap.publish import publish
from envsnap.redact.identity import Identity
from envsnap.redact.placeholders import PLACEHOLDER
from envsnap.redact.redactor import Redactor
from envsnap.replay.host import Host
from envsnap.replay.options import ReplayOptions
from envsnap.replay.plan.plan import Plan
from envsnap.replay.row import Row
from envsnap.replay.runtimes.events import RunResult
from envsnap.replay.verdict import EXIT_CODES, Circumstances, Judgement, Observed, Verdict, judge
from envsnap.version import __version__


class Outcome(Record, frozen=True):
    verdict: Verdict
    reason: str
    runtime: str | None = None
    differences: tuple[Row, ...] = ()
    weak: bool = False
    recording: Recording | None = None  # Of the deciding run, not yet redacted; None if none ran.
    runs: int = 0
    reproduced: int = 0
    image_digest: str | None = None
    ran_well: bool = False  # Every run did, whatever the gaps.

    @property
    def failure(self) -> Failure | None:
        return self.recording.snapshot.failure if self.recording else None

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]


def differing(rows: tuple[Row, ...]) -> tuple[Row, ...]:
    return tuple(row for row in rows if row.gap or row.mention or row.recorded != row.replayed)


def replay_recording(original: Recording, plan: Plan, host: Host, result: RunResult) -> Recording:
    job = plan.sandbox.job
    command = Command(
        argv=job.argv,
        env=job.env,
        cwd=job.cwd,
        exit_code=result.exit_code,
        signal=result.signal,
        ending=result.ending,
        duration_seconds=result.duration_seconds,
        became_ready=result.became_ready if job.port else None,
        stall_seconds=job.stall,
    )
    log = result.log.decode(errors="replace")
    failure = judge_run(log, command, stacks=result.stacks, oom_killed=result.oom_killed)
    machine = _machine(plan, host, result)
    installed = machine.package(original.snapshot.engine.name or "")
    engine = replace(original.snapshot.engine, arguments={}, logged_version=None, logged_gpus=())
    snapshot = Snapshot(
        origin="replay",
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        envsnap_version=__version__,
        command=command,
        engine=replace(engine, version=installed.version, commit=None) if installed else engine,
        checkpoint=original.snapshot.checkpoint,
        machines=(machine,),
        failure=failure or request_failure(result.requests),
        stacks=result.stacks,
        requests=result.requests,
        files=original.snapshot.files,
        log_dropped_bytes=result.dropped_bytes,
    )
    kept = {name: data for name, data in original.members.items() if not name.startswith("logs/")}
    return Recording(snapshot, kept | {LOG_MEMBER: result.log})


def _machine(plan: Plan, host: Host, result: RunResult) -> Machine:
    """What the sandbox was given. Nothing is asked of it, since its answers could be forged."""
    sandbox, spec = plan.sandbox, plan.sandbox.spec
    chosen = tuple(int(name.partition(":")[0]) for name in sandbox.gpus)
    image = Container(plan.runtime, sandbox.image, result.image_digest)
    system = next((row.replayed for row in plan.rows if row.field == "system.os"), None)
    return Machine(
        system=System(os=system, architecture=host.architecture),
        python=Python(version=spec.python if spec else None),
        packages=tuple(Package(pin.name, pin.version) for pin in (spec.pins if spec else ())),
        packages_complete=spec is not None,
        gpu=replace(host.gpu, visible=chosen),
        box=Box(
            container=image if spec is None else None,
            cgroup=Cgroup(None, sandbox.limits.memory_bytes, sandbox.limits.cpus),
            shm=Space(sandbox.limits.shm_bytes),
            ulimits=sandbox.job.ulimits,
            home=sandbox.job.home,
            home_writable=not sandbox.job.home_read_only,
            md5_refused=sandbox.job.refuse_md5,
        ),
        unavailable={} if spec else {"packages": "they are the image's"},
        inferred={"system.os": "as the replay's plan gave it"},
    )


def judged(
    original: Snapshot, replayed: Snapshot, plan: Plan, result: RunResult, options: ReplayOptions
) -> Judgement:
    if result.problem:
        return Judgement("inconclusive", f"It could not be run: {result.problem}.")
    recorded, failure = original.failure, replayed.failure
    if recorded and failure and PLACEHOLDER.search(recorded.message):
        # The record's message was redacted, so the replay's is compared in that form too.
        redacted = replace(failure, message=Redactor().text(failure.message))
        failure = redacted if fingerprint(redacted) == fingerprint(recorded) else failure
    seen = Observed(
        failure=failure,
        timed_out=result.ending in ("timeout", "interrupted"),
        checked=options.check is not None,
        check_exit_code=result.check_exit_code,
    )
    circumstances = Circumstances(
        rows=plan.rows,
        offline=not plan.sandbox.network,
        real_weights=not any(row.gap for row in plan.model.rows),
        variant=bool(options.with_packages or options.with_editable or options.add_args),
    )
    return judge(recorded, seen, circumstances)


def save_replay(recording: Recording, output: Path) -> Path:
    """Write a replay's own bundle, without the maintainer's secrets or personal details."""
    prompts = bool(recording.snapshot.requests)  # The reporter opted in to sharing them.
    identity = Identity.of_this_machine()
    redactor = Redactor(environ=os.environ, identity=identity, keep_prompts=prompts)
    return publish(recording, redactor, output).attach
