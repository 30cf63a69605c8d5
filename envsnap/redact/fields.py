"""Taking a recording apart into strings, and putting it together. A new field needs no code."""

import functools
import posixpath
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from envsnap.engines.names import word_set
from envsnap.model.failure import Failure, Thread
from envsnap.model.machine import Machine
from envsnap.model.snapshot import LOG_MEMBER, NodeRun, Recording, Snapshot
from envsnap.model.usage import Usage
from envsnap.redact.search import Style

_NAMES = word_set("""
    name version commit revision digest build exception function signal os os_id flags env_names
    architectures architecture requires changed_files package exposed_secrets sha256 own_variables
    works_on blamed tried
    """)
_LEADS: dict[tuple[type, str], str] = {(Machine, "name"): "hostname"}
_REASONS = ("unavailable", "inferred")
_APART = ("argv", "member", "redactions", "node_runs")  # The redactor sets these itself.
_GUESSABLE_BYTES = 1000  # The content of a smaller file could be found from its hash.


class SnapshotString(NamedTuple):
    """One string of a snapshot."""

    style: Style
    name: str  # What tells a secret, or a version from an address.
    text: str


def runs_of(snapshot: Snapshot) -> list[Snapshot | NodeRun]:
    """The run of each node, each with its own command, files and usage."""
    return [snapshot, *snapshot.node_runs]


def strings_of(recording: Recording) -> dict[Style, list[SnapshotString]]:
    """Each string of the snapshot and each member's name, once, by how it is read."""
    found: dict[SnapshotString, str] = {}
    mapped(runs_of(recording.snapshot), lambda string: found.setdefault(string, ""))
    found.update((_as_string(name), "") for name in _member_names(recording))
    groups: dict[Style, list[SnapshotString]] = {}
    for string in found:
        groups.setdefault(string.style, []).append(string)
    return groups


def rebuilt(
    recording: Recording,
    texts: Mapping[SnapshotString, str],
    argvs: Sequence[tuple[str, ...]],
    contents: Mapping[str, bytes | str],
) -> Recording:
    """The recording with new strings, commands and members. Text for a member is why it goes."""
    names = {LOG_MEMBER: LOG_MEMBER}
    for name in _member_names(recording):
        new = name[: name.find("/") + 1] + texts[_as_string(name)]
        while new in names.values():
            new += "_"
        names[name] = new
    changed = {name for name, content in recording.members.items() if contents[name] != content}
    runs = []
    for run, argv in zip(runs_of(recording.snapshot), argvs, strict=True):
        new_run = mapped(
            replace(run, usage=_without_telling_hashes(run, changed)), texts.__getitem__
        )
        files = tuple(replace(file, member=names[file.member]) for file in new_run.files)
        runs.append(replace(new_run, command=replace(new_run.command, argv=argv), files=files))
    kept = {names[name]: data for name, data in contents.items() if isinstance(data, bytes)}
    result = Recording(replace(runs[0], node_runs=tuple(runs[1:])), kept)
    for name, why in contents.items():
        result = (
            result.without([names[name]], f"left out: {why}") if isinstance(why, str) else result
        )
    return result


def _without_telling_hashes(run: Snapshot | NodeRun, changed: Collection[str]) -> Usage | None:
    """With a file's hash and the rest of its text, what was removed from it could be guessed."""
    if run.usage is None:
        return None
    cwd = run.command.cwd or "/"
    paths = (file.path for file in run.files if file.member in changed)
    redacted = {posixpath.normpath(posixpath.join(cwd, path)) for path in paths}
    files = tuple(
        replace(file, sha256=None)
        if file.path in redacted or file.role == "private" or (file.size or 0) < _GUESSABLE_BYTES
        else file
        for file in run.usage.files
    )
    return replace(run.usage, files=files)


def _as_string(member: str) -> SnapshotString:
    """A member's name less its top folder, which is envsnap's own."""
    return SnapshotString("facts", "", member[member.find("/") + 1 :])


def _member_names(recording: Recording) -> list[str]:
    listed = (file.member for run in runs_of(recording.snapshot) for file in run.files)
    return [name for name in dict.fromkeys((*recording.members, *listed)) if name != LOG_MEMBER]


def mapped(
    value: Any, change: Callable[[SnapshotString], str], style: Style = "facts", name: str = ""
) -> Any:
    """`value` with `change` applied to each of its strings."""
    if isinstance(value, str):
        return change(SnapshotString(style, name, value))
    if isinstance(value, tuple | list):
        return tuple([mapped(item, change, style, name) for item in value])
    if isinstance(value, dict):
        return {
            mapped(key, change, "facts" if "/" in key else "names"): mapped(
                item, change, style, "" if name in _REASONS else key
            )
            for key, item in value.items()
        }
    if isinstance(value, Struct):
        changes = {
            field: mapped(item, change, style, _LEADS.get((type(value), field), field))
            for field, style in _styles(type(value))
            if (item := getattr(value, field))
        }
        return replace(value, **changes)
    return value


@functools.cache
def _styles(record: type[Struct]) -> list[tuple[str, Style]]:
    return [
        (field, _style(record, field))
        for field in record.__struct_fields__
        if field not in _APART and not _is_choice(record.__annotations__.get(field))
    ]


def _style(record: type[Struct], field: str) -> Style:
    if record in (Machine, Thread) and field == "name":
        return "facts"
    if field in _NAMES or field.endswith("_version"):
        return "names"
    return "output" if record is Failure else "facts"


def _is_choice(annotation: object) -> bool:
    return any(
        typing.get_origin(kind) is Literal for kind in (annotation, *typing.get_args(annotation))
    )
