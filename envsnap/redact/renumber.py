"""Keeping the placeholders of several recordings apart, before they are joined."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import msgspec

from envsnap.model.snapshot import Recording, Snapshot
from envsnap.redact.placeholders import PLACEHOLDER, Numbering


def renumbered(recordings: Sequence[Recording]) -> list[Recording]:
    """Each was redacted alone, so their REDACTED_HOST_1 are different hosts. The first is kept."""
    numbering = Numbering()
    for data in _parts(recordings[0]):
        numbering.reserve(data.decode("latin-1"))
    others = enumerate(recordings[1:])
    return [recordings[0], *(_renumbered(other, numbering, index) for index, other in others)]


def _parts(recording: Recording) -> Iterator[bytes]:
    yield msgspec.json.encode(recording.snapshot)
    yield from recording.members.values()


def _renumbered(recording: Recording, numbering: Numbering, index: int) -> Recording:
    def new(found: re.Match[str]) -> str:
        return numbering.of(found[1], f"{index} {found[0]}") if found[2] else found[0]

    change = partial(PLACEHOLDER.sub, new)
    snapshot, *contents = (
        change(data.decode("latin-1")).encode("latin-1") for data in _parts(recording)
    )
    members = dict(zip(map(change, recording.members), contents, strict=True))
    return Recording(msgspec.json.decode(snapshot, type=Snapshot), members)
