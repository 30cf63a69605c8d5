"""The JSON of `show` and `collect`."""

from typing import Any

import msgspec

from envsnap.diagnose.findings import diagnose, settles
from envsnap.diagnose.missing import missing
from envsnap.failure.fingerprint import fingerprint, is_weak
from envsnap.model.failure import Failure
from envsnap.model.snapshot import FORMAT_VERSION, LOG_MEMBER, Recording, Snapshot

Document = dict[str, Any]

# Scripts rely on these, so each has a value or a reason.
_PROMISED = (
    "command.argv",
    "command.exit_code",
    "system.os",
    "python.version",
    "torch.version",
    "engine.name",
    "engine.version",
    "engine.model",
    "packages",
    "gpu.driver_version",
    "gpu.devices",
    "gpu.topology",
    "stacks",
)
_ABSENT = object()


def failure_document(failure: Failure | None) -> Document | None:
    """A failure as JSON, with its fingerprint."""
    if failure is None:
        return None
    found: Document = msgspec.to_builtins(failure)
    return found | {"fingerprint": fingerprint(failure), "weak": is_weak(failure)}


def document(recording: Recording) -> Document:
    """A recording as JSON.

    The first machine's facts are at the top level; `machines` lists all, if there are several.
    A field in `unavailable` is null or empty. One that is only partly known is in `incomplete`.
    """
    snapshot = recording.snapshot
    findings = diagnose(recording)
    facts: Document = _lists(snapshot.machine) | _lists(snapshot)
    facts |= {
        "machines": facts["machines"] if len(snapshot.machines) > 1 else [],
        "failure": _lists(failure_document(snapshot.failure)),
        "findings": _lists(findings),
        "missing": _lists(None if settles(findings) else missing(snapshot)),
        "log": {"member": LOG_MEMBER} if recording.members.get(LOG_MEMBER) else None,
        "members": {name: len(content) for name, content in recording.members.items()},
        "inferred": snapshot.machine.inferred | snapshot.inferred,
    }
    first = ("origin", "failure", "findings", "missing", "command", "engine")
    ordered = {key: facts[key] for key in first} | facts
    return {"format_version": FORMAT_VERSION} | ordered | _reasons(snapshot, facts)


def _lists(value: object) -> Any:
    """As JSON gives it back: `to_builtins` would keep tuples."""
    return msgspec.json.decode(msgspec.json.encode(value))


def _reasons(snapshot: Snapshot, facts: Document) -> Document:
    recorded = snapshot.machine.unavailable | snapshot.unavailable
    unavailable = {key: why for key, why in recorded.items() if not _has_value(facts, key)}
    incomplete = {key: why for key, why in recorded.items() if key not in unavailable}
    for key in _PROMISED:
        if not _has_value(facts, key) and key not in unavailable:
            unavailable[key] = recorded.get(key.partition(".")[0]) or _why_empty(snapshot, key)
    return {"unavailable": unavailable, "incomplete": incomplete}


def _has_value(facts: Document, key: str) -> bool:
    value: Any = facts
    for part in key.split("."):
        if isinstance(value, list) and part.isdecimal() and len(part) < 6:
            value = value[int(part)] if int(part) < len(value) else _ABSENT
        else:
            value = value.get(part, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value not in (_ABSENT, None, [], {})


def _why_empty(snapshot: Snapshot, key: str) -> str:
    machine = snapshot.machine
    if key == "stacks":
        return "stacks are taken only from a process that is stuck or attached to"
    if key.startswith("gpu.") and not machine.gpu.devices:
        if why := machine.unavailable.get("gpu.devices"):
            return why
        if machine.gpu.visible == ():
            return "the machine has no GPU"
    if snapshot.origin == "import":
        return "the report does not say"
    if snapshot.origin == "collect" and key.startswith(("command.", "engine.model")):
        return "`collect` runs no command"
    if key == "command.exit_code" and snapshot.command.ending in ("running", "stalled"):
        return "the command was still running"
    if key == "torch.version" and machine.packages_complete and not machine.package("torch"):
        return "torch is not installed"
    if key.startswith("engine.") and snapshot.engine.name in (None, "python"):
        return "no known engine was run"
    if key == "engine.model":
        return "the command names no model"
    return "it was not recorded"
