"""What a rule is given, and what it gives back."""

import re
from functools import cached_property
from typing import NamedTuple

from envsnap.engines.signs import READY
from envsnap.failure.effects import is_effect
from envsnap.failure.marks import line_end
from envsnap.model.snapshot import Recording
from envsnap.text import one_line, strip_escapes

_QUOTE_LENGTH = 400


class Found(NamedTuple):
    """A finding, less its id. Evidence that is not known is given as None, and left out."""

    summary: str
    evidence: tuple[str | None, ...]
    advice: str
    note: bool = False


class Case:
    """A recording, with the questions that many rules ask of it."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self.snapshot = recording.snapshot
        self.machine = self.snapshot.machine
        self.command = self.snapshot.command
        self.failure = self.snapshot.failure
        self.frames = self.failure.frames if self.failure else ()
        self.exception = self.failure.exception if self.failure else None
        message = self.failure.message[:20_000] if self.failure else ""
        self.error = f"{self.exception}: {message}" if self.exception else message

    @cached_property
    def log(self) -> str:
        return self._recording.log

    def says(self, *phrases: str) -> str | None:
        """The line of the root cause that holds one of the phrases."""
        return _quote(self.error, phrases)

    def chain_says(self, *phrases: str) -> str | None:
        """As `says`, but also in the errors that put the root cause into other words."""
        led_to = self.failure.wrappers if self.failure else ()
        telling = [said for said in led_to if not is_effect(*said.partition(": ")[::2])]
        return self.says(*phrases) or _quote("\n".join(telling), phrases)

    def logged(self, *phrases: str) -> str | None:
        return _quote(self.log, phrases)

    def in_error(self, pattern: str) -> str | None:
        """The first group of `pattern` in the root cause."""
        found = re.search(pattern, self.error)
        return found[1] if found else None

    @property
    def headline(self) -> str | None:
        return one_line(self.error.partition("\n")[0], _QUOTE_LENGTH) or None

    def passes_through(self, *parts: str) -> bool:
        """Whether a frame's file or function holds one of `parts`."""
        return any(part in f"{f.file}:{f.function}" for f in self.frames for part in parts)

    def argument(self, name: str) -> str | None:
        return self.snapshot.engine.arguments.get(name)

    def flag(self, name: str) -> str | None:
        """A flag as it was given, for evidence."""
        value = self.argument(name)
        return f"--{name} {value}" if value else None

    def size(self, name: str) -> int:
        """A parallel size or node count, which is 1 unless given."""
        return whole_number(self.argument(name)) or 1

    def variable(self, name: str) -> str | None:
        value = self.command.env.get(name)
        return None if value is None else f"{name}={value}"

    def version(self, package: str) -> str | None:
        installed = self.machine.package(package)
        return installed.version if installed else None

    def installed(self, package: str) -> str | None:
        version = self.version(package)
        return version and f"{package} {version} is installed"

    @property
    def ran_well(self) -> bool:
        return self.failure is None and (self.command.exit_code == 0 or self.came_up)

    @cached_property
    def came_up(self) -> bool:
        """Whether the server was ready before it failed, if it did."""
        if self.command.became_ready is not None:
            return self.command.became_ready
        at = min((at for sign in READY if (at := self.log.find(sign)) >= 0), default=None)
        if at is None or self.failure is None:
            return at is not None
        return self.log.count("\n", 0, at) < (self.failure.log_line or 0)

    @property
    def gpus_wanted(self) -> int:
        return self.size("tensor-parallel-size") * self.size("pipeline-parallel-size")

    @property
    def several_nodes(self) -> str | None:
        """What shows that the run may span nodes."""
        if len(self.snapshot.machines) > 1:
            return f"{len(self.snapshot.machines)} nodes were captured"
        if self.size("nnodes") > 1:
            return self.flag("nnodes")
        if self.argument("distributed-executor-backend") in ("ray", "external_launcher"):
            return self.flag("distributed-executor-backend")
        if self.failure and ", ip=" in (self.failure.process or ""):  # As Ray labels other nodes.
            return f"It failed in {self.failure.process}"
        return self.variable("RAY_ADDRESS") or self.logged("Connecting to existing Ray cluster")


def whole_number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,15}", text) else None


def release(version: str | None) -> tuple[int, ...]:
    """The leading numbers of a version: (12, 8) for "12.8+x"."""
    found = re.match(r"v?([0-9]{1,6}(?:\.[0-9]{1,6}){0,3})", version or "")
    return tuple(map(int, found[1].split("."))) if found else ()


def _quote(text: str, phrases: tuple[str, ...]) -> str | None:
    for phrase in phrases:
        if (at := text.find(phrase)) >= 0:
            start = text.rfind("\n", 0, at) + 1
            cut = max(start, at - _QUOTE_LENGTH // 2)
            line = strip_escapes(text[cut : min(line_end(text, at), at + 2 * _QUOTE_LENGTH)])
            return ("…" if cut > start else "") + one_line(line, _QUOTE_LENGTH)
    return None
