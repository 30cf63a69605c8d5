"""The one record that every source yields."""

import time
from collections.abc import Collection
from typing import Literal

from msgspec import field
from msgspec.structs import replace

from envsnap.model.failure import Failure, Stack
from envsnap.model.machine import Machine
from envsnap.model.record import Record
from envsnap.model.run import Checkpoint, Command, Engine, IncludedFile, Request, Sample
from envsnap.model.usage import Usage

FORMAT_VERSION = 1
LOG_MEMBER = "logs/output.log"
TENSORS_MEMBER = "model/tensors.txt"  # Their names, shapes and types, file by file.
Origin = Literal["capture", "attach", "import", "replay", "collect"]


class Report(Record, frozen=True):
    """What an imported text held."""

    read: tuple[str, ...] = ()  # "vLLM collect_env", "log", ...
    date: str | None = None  # ISO 8601.
    url: str | None = None
    exposed_secrets: tuple[str, ...] = ()  # Their kinds, never their values.
    missing_code: tuple[str, ...] = ()  # What the run needs and the text lacks.
    left_out: tuple[str, ...] = ()  # What the text holds or links to, and was not read.
    works_on: tuple[str, ...] = ()  # The engine's versions that the reporter says work.
    blamed: tuple[str, ...] = ()  # The command's flags that the reporter ties to the failure.
    tried: tuple[str, ...] = ()  # Flags and variables that the reporter says make no difference.


class NodeRun(Record, frozen=True):
    """What ran on a node other than the first, where each node was captured by itself."""

    node: int  # Its place among the machines.
    command: Command
    engine: Engine
    failure: Failure | None = None
    files: tuple[IncludedFile, ...] = ()
    usage: Usage | None = None


class Snapshot(Record, frozen=True):
    """All that is known of one run.

    `unavailable` and `inferred` give reasons by dotted field, as each machine's do.
    """

    origin: Origin
    created: str | None = None  # ISO 8601, UTC.
    envsnap_version: str | None = None
    command: Command = field(default_factory=Command)
    engine: Engine = field(default_factory=Engine)
    checkpoint: Checkpoint | None = None
    machines: tuple[Machine, ...] = ()
    node_runs: tuple[NodeRun, ...] = ()
    failure: Failure | None = None
    stacks: tuple[Stack, ...] = ()
    timeline: tuple[Sample, ...] = ()
    metrics: dict[str, float] = {}
    requests: tuple[Request, ...] = ()
    files: tuple[IncludedFile, ...] = ()
    usage: Usage | None = None  # None: not recorded; `unavailable["usage"]` may say why.
    log_dropped_bytes: int = 0
    redactions: dict[str, int] = {}  # How many values of each kind were removed.
    report: Report | None = None
    unavailable: dict[str, str] = {}
    inferred: dict[str, str] = {}

    @property
    def machine(self) -> Machine:
        """The machine that the command was started on."""
        return self.machines[0] if self.machines else Machine()


class Recording(Record, frozen=True):
    """A snapshot with the files that go with it, by their paths in a bundle."""

    snapshot: Snapshot
    members: dict[str, bytes] = {}

    @property
    def log(self) -> str:
        """The command's output, as text."""
        return self.members.get(LOG_MEMBER, b"").decode(errors="replace")

    def without(self, members: Collection[str], why: str) -> "Recording":
        """Less these members. `unavailable` gives the reason, under "files.PATH" for a file."""
        paths = {file.member: file.path for file in self.snapshot.files}
        reasons = {f"files.{paths.get(name, name)}": why for name in sorted(members)}
        snapshot = replace(
            self.snapshot,
            files=tuple(file for file in self.snapshot.files if file.member not in members),
            unavailable=self.snapshot.unavailable | reasons,
        )
        return Recording(snapshot, {n: v for n, v in self.members.items() if n not in members})


def timestamp() -> str:
    """The present moment, as `Snapshot.created` has it."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
