"""What a recording lacks for its failure to be understood, and the command that supplies it."""

import re
import shlex

from envsnap.engines.entry import find_entry
from envsnap.engines.names import ENGINES
from envsnap.model.record import Record
from envsnap.model.snapshot import Snapshot

_SERVING = re.compile("execute_model|^run_batch|^create_")
_STALL_SECONDS = "120"
_LONGEST_COMMAND = 2_000


class Missing(Record, frozen=True):
    """What to ask the reporter for."""

    facts: tuple[str, ...]
    command: str  # For the reporter to run where it failed.
    otherwise: str | None = None  # From outside the container or pod, without a new run.


def missing(snapshot: Snapshot) -> Missing | None:
    """None if a new capture would add nothing."""
    if snapshot.origin in ("collect", "replay"):
        return None
    failure, command, pasted = snapshot.failure, snapshot.command, snapshot.origin == "import"
    hung = failure is not None and failure.kind == "hang"
    no_stacks = hung and not snapshot.stacks
    no_traceback = pasted and failure is not None and not failure.frames and not hung
    frames = failure.frames if failure and pasted and find_entry(command.argv).is_server else ()
    served = command.became_ready or any(_SERVING.search(frame.function) for frame in frames)
    no_requests = bool(served and (failure or pasted) and not snapshot.requests)
    gpu = snapshot.machine.gpu
    lacks = {
        "the error, or the output that shows what is wrong": pasted and failure is None,
        "the traceback": no_traceback,
        "where its processes were stuck": no_stacks,
        "the command that was run": not command.argv,
        "the script or code that it ran": snapshot.report and snapshot.report.missing_code,
        "the requests that it was serving": no_requests,
        "the engine's version": pasted and not snapshot.engine.version,
        "the model": pasted and snapshot.engine.name in ENGINES and not snapshot.engine.model,
        "the GPUs and their driver": pasted and not gpu.devices and gpu.visible is None,
        "the versions of all packages": pasted and not snapshot.machine.packages_complete,
    }
    facts = tuple(fact for fact, lacking in lacks.items() if lacking)
    options = ["--record-requests"] * no_requests + ["--stall", _STALL_SECONDS] * no_stacks
    line = shlex.join(command.argv)
    is_ours = pasted and any(file.path in command.argv for file in snapshot.files)  # A made script.
    is_usable = line.isprintable() and 0 < len(line) < _LONGEST_COMMAND and "REDACTED" not in line
    if is_ours or not is_usable:
        line = "YOUR COMMAND"
    box, attach = snapshot.machine.box, None
    if pasted and find_entry(command.argv).is_server and (box.kubernetes or box.container):
        attach = f"envsnap attach --{'pod' if box.kubernetes else 'container'} NAME"
    capture = " ".join(("envsnap capture", *options, "--", line))
    return Missing(facts, capture, attach) if facts else None
