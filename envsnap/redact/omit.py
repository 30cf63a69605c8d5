"""Taking whole files and requests out of a recording."""

from collections.abc import Iterable

from msgspec.structs import replace

from envsnap.errors import EnvsnapError
from envsnap.model.snapshot import Recording

_REMOVED = "removed with `envsnap redact`"


def without_files(recording: Recording, names: Iterable[str]) -> Recording:
    """Each name is a member's, or the path of an included file."""
    members = {file.path: file.member for file in recording.snapshot.files}
    chosen = [members.get(name, name) for name in names]
    for name in chosen:
        if name not in recording.members:
            held = ", ".join(recording.members) or "no files"
            raise EnvsnapError(f"the bundle holds no file {name}", f"It holds: {held}")
    return recording.without(chosen, _REMOVED)


def without_bodies(recording: Recording) -> Recording:
    """Less what its recorded requests asked and were answered."""
    requests = tuple(
        replace(request, body="", answer=None, body_omitted=_REMOVED)
        if request.body or request.answer
        else request
        for request in recording.snapshot.requests
    )
    return replace(recording, snapshot=replace(recording.snapshot, requests=requests))
