"""Opens whatever the user names, and tells a bundle from a pasted report by its content."""

import sys
from pathlib import Path

from envsnap.bundle.read import Bundle, is_bundle, read_bundle
from envsnap.errors import EnvsnapError
from envsnap.model.record import Record
from envsnap.model.snapshot import Recording

MAX_INPUT_BYTES = 64 * 2**20


class Loaded(Record, frozen=True):
    recording: Recording
    bundle: Bundle | None = None  # None for pasted text, which nobody signed.


def is_link(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def load(source: str) -> Loaded:
    """`source` is a path, "-" or a link. A report comes back redacted."""
    data = load_bytes(source)
    if is_bundle(data):
        bundle = read_bundle(data)
        return Loaded(bundle.recording, bundle)
    from envsnap.reports.read import read_report

    return Loaded(read_report([data.decode(errors="replace")]))


def load_bytes(source: str) -> bytes:
    if is_link(source):
        from envsnap.net import fetch

        return fetch(source, limit=MAX_INPUT_BYTES)
    if source == "-":
        return sys.stdin.buffer.read(MAX_INPUT_BYTES)
    try:
        return Path(source).read_bytes()
    except OSError as error:
        raise EnvsnapError(f"cannot read {source}: {error.strerror}") from None
