"""Which of some processes is the server, and how it was started."""

import posixpath
import re
from collections.abc import Sequence

from envsnap.capture.attach.server_facts import ServerFacts
from envsnap.engines.command import parse_command
from envsnap.engines.entry import find_entry
from envsnap.engines.launchers import is_python
from envsnap.engines.names import ENGINES
from envsnap.portable.processes import ProcessSeen

_WORKER_TITLE = re.compile(r"(?:VLLM|sglang)::")
_RETITLED = "the process has set its title, which overwrites it"


class LiveProcess(ProcessSeen):
    """A process as the on-site reader saw it, with what its command line says of it."""

    @property
    def is_python(self) -> bool:
        """Whether it runs Python."""
        return is_python(self.program or self.argv[0]) or self.is_worker

    @property
    def is_worker(self) -> bool:
        """Whether it has the title of an engine's worker."""
        return bool(_WORKER_TITLE.match(self.argv[0]))

    @property
    def is_retitled(self) -> bool:
        """Whether a title has replaced its command line: one word, and that not a Python."""
        return self.is_python and len(self.argv) == 1 and not is_python(self.argv[0])


def server_among(processes: Sequence[LiveProcess]) -> LiveProcess:
    """An engine if there is one, else a Python; of several, the oldest."""

    def rank(process: LiveProcess) -> tuple[bool, bool, int, int]:
        is_engine = process.is_python and parse_command(process.argv).engine in ENGINES
        return not is_engine, not process.is_python, process.started, process.pid

    return min(processes, key=rank)


def family(server: LiveProcess, processes: Sequence[LiveProcess]) -> list[LiveProcess]:
    """The server, then all that descend from it."""
    found = [server]
    for member in found:
        found += [process for process in processes if process.parent == member.pid]
    return found


def started_as(members: Sequence[LiveProcess]) -> ServerFacts:
    """The command, variables and directory of the first process, as far as they can be had."""
    server = members[0]
    facts = ServerFacts(_typed(server.argv), server.env, cwd=server.cwd)
    facts.duration_seconds = round(server.age_seconds, 1)
    for process in members:
        facts.other_env |= process.env
    if any(process.state == "T" for process in members if process.is_python):
        facts.ending = "stalled"
    if server.program is None:
        why = "it is another user's process: run envsnap as that user, or as root"
        facts.lacks(why, "command.env", "command.cwd")
    if server.is_retitled:
        facts.argv = ()
        facts.lacks(f"{_RETITLED} with {server.argv[0].strip()!r}", "command.argv")
    if server.is_retitled and server.program is not None:
        _recover_variables(facts, members[1:])
    return facts


def _recover_variables(facts: ServerFacts, children: Sequence[LiveProcess]) -> None:
    """A long title leaves nothing of /proc/PID/environ, and a short one perhaps its end."""
    heir = next((child for child in children if child.env and not child.is_retitled), None)
    if heir:
        facts.env = heir.env
        facts.inferred["command.env"] = "from a child process, since a title has overwritten them"
    elif not facts.env:
        facts.lacks(_RETITLED, "command.env")


def _typed(argv: tuple[str, ...]) -> tuple[str, ...]:
    """The kernel shows `vllm serve` as `python /venv/bin/vllm serve`."""
    is_script = len(argv) > 1 and is_python(argv[0]) and find_entry(argv).known
    return argv[1:] if is_script and posixpath.basename(argv[1]) in ENGINES else argv
