"""Cutting a recording down to what a bundle can hold. `unavailable` says what went."""

import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from envsnap.bundle import limits
from envsnap.bundle.documents import decode_snapshot
from envsnap.bundle.errors import BundleError
from envsnap.bundle.manifest import OWN_MEMBERS, is_safe_name
from envsnap.model.snapshot import LOG_MEMBER, Recording, Snapshot

_TOO_LARGE = "left out, to keep the bundle within its limits"
_MEMBER_BYTES = limits.MAX_EXPANDED_BYTES - limits.MAX_SNAPSHOT_BYTES
_SURROGATE = re.compile("[\ud800-\udfff]")
_LARGEST_NUMBER = 10**limits.MAX_NUMBER_DIGITS - 1


def readable(recording: Recording) -> Recording:
    """The recording as `read_bundle` will accept it."""
    names = [name for name in recording.members if is_safe_name(name) and name not in OWN_MEMBERS]
    unfit = recording.members.keys() - set(names)
    recording = recording.without(unfit, "left out, since a bundle cannot hold that name")
    names.sort(key=lambda name: name != LOG_MEMBER)
    recording = recording.without(names[limits.MAX_MEMBERS - 1 :], _TOO_LARGE)
    for name, content in recording.members.items():
        if name.startswith("logs/") and limits.has_overlong_line(content):
            recording = _with_shorter_log(recording, name, limits.MAX_LINE_BYTES // 2)
    while (size := sum(map(len, recording.members.values()))) > _MEMBER_BYTES:
        recording = smaller(recording, _MEMBER_BYTES / size)
    return replace(recording, snapshot=_readable_snapshot(recording.snapshot))


def smaller(recording: Recording, share: float) -> Recording:
    """About `share` of it: the largest files are left out, and a log loses its middle."""
    excess = sum(map(len, recording.members.values())) * (1 - 0.95 * share)
    for name, content in sorted(recording.members.items(), key=lambda item: -len(item[1])):
        if name.startswith("logs/"):
            size = max(len(content) - int(excess), len(content) // 2)
            return _with_shorter_log(recording, name, size)
        recording = recording.without([name], _TOO_LARGE)
        if (excess := excess - len(content)) <= 0:
            break
    return recording


def _with_shorter_log(recording: Recording, name: str, size: int) -> Recording:
    """Keeps the log's start, its end, and the place of the root cause."""
    log, snapshot = recording.members[name], recording.snapshot
    failure = snapshot.failure
    line = failure.log_line if failure and name == LOG_MEMBER else None
    cause = _line_offset(log, line) if line else 0
    third = size // 3
    middle = min(max(cause - third // 2, third), len(log) - 2 * third)
    kept, end, new_cause = bytearray(), 0, None
    for start in (0, middle, len(log) - third):
        if start > end:
            kept += b"\n[envsnap: %d bytes left out]\n" % (start - end)
        end = start + third
        if start <= cause < end:
            new_cause = len(kept) + cause - start
        kept += log[start:end]
    if failure and line:
        line = None if new_cause is None else kept.count(b"\n", 0, new_cause) + 1
        snapshot = replace(snapshot, failure=replace(failure, log_line=line))
    dropped = snapshot.log_dropped_bytes + len(log) - 3 * third
    members = recording.members | {name: bytes(kept)}
    return Recording(replace(snapshot, log_dropped_bytes=dropped), members)


def _line_offset(log: bytes, line: int) -> int:
    offset = 0
    for _ in range(min(line - 1, log.count(b"\n"))):
        offset = log.index(b"\n", offset) + 1
    return offset


def _readable_snapshot(snapshot: Snapshot) -> Snapshot:
    try:
        return decode_snapshot(msgspec.json.encode(snapshot))
    except (BundleError, UnicodeEncodeError):
        document = _encodable(msgspec.to_builtins(snapshot))
    while True:
        try:
            return decode_snapshot(msgspec.json.encode(document))
        except BundleError as error:
            if error.defect != "oversized":
                raise
        _halve_heaviest(document)


def _encodable(value: Any) -> Any:
    """JSON holds neither NaN, which metrics have, nor the bytes of a name that is not UTF-8."""
    if isinstance(value, dict):
        return {
            _encodable(key): _encodable(item)
            for key, item in value.items()
            if not isinstance(item, float) or math.isfinite(item)
        }
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if type(value) is int:
        return max(-_LARGEST_NUMBER, min(value, _LARGEST_NUMBER))
    return value


def _halve_heaviest(document: dict[str, Any]) -> None:
    """Follows the bulk down to the text or collection that it is spread over, and halves that."""
    if len(document["machines"]) > limits.MAX_MACHINES:
        del document["machines"][limits.MAX_MACHINES :]
        document["unavailable"]["machines"] = f"some were {_TOO_LARGE}"
        return
    key: Any = max(document, key=lambda name: _weight(document[name]))
    parent, path = document, [key]
    while not isinstance(value := parent[key], str):
        heaviest, weight = max(_weights(value), key=lambda pair: pair[1])
        is_record = isinstance(value, dict) and len(value) < 64
        if not is_record and len(value) > 1 and weight < _weight(value) / 2:
            break
        if isinstance(heaviest, str) and len(heaviest) > weight / 2:
            break
        parent, key = value, heaviest
        path += [key] if isinstance(key, str) else []
    half = len(value) // 2
    if isinstance(value, dict):
        parent[key] = dict(list(value.items())[:half])
    else:
        parent[key] = value[-half:] if key in ("requests", "timeline") else value[:half]
    document["unavailable"][".".join(path[:2])] = f"a part was {_TOO_LARGE}"


def _weights(value: dict[str, Any] | list[Any]) -> Iterator[tuple[Any, int]]:
    if isinstance(value, dict):
        return ((key, len(key) + _weight(item)) for key, item in value.items())
    return ((index, _weight(item)) for index, item in enumerate(value))


def _weight(value: Any) -> int:
    return len(msgspec.json.encode(value))
