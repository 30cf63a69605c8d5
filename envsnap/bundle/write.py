"""Making a bundle's bytes. They always fit GitHub's limit and our own."""

import msgspec

from envsnap.bundle import limits
from envsnap.bundle.archive import pack
from envsnap.bundle.keys import SigningKey
from envsnap.bundle.manifest import MANIFEST, SIGNATURE, SNAPSHOT, manifest_of
from envsnap.bundle.trim import readable, smaller
from envsnap.model.snapshot import Recording

_PACKED_BYTES = limits.ATTACHMENT_BYTES - limits.MAX_SUMMARY_BYTES - 2**16  # Room for the zip.


def write_bundle(recording: Recording, key: SigningKey) -> bytes:
    """Signs what it is given: `publish` is the way that redacts first."""
    return fitted_bundle(recording, key)[1]


def fitted_bundle(recording: Recording, key: SigningKey) -> tuple[Recording, bytes]:
    """The bundle, and the recording that is in it, less what had to be trimmed."""
    recording = readable(recording)
    while len(data := _signed(recording, key)) > _PACKED_BYTES:
        recording = readable(smaller(recording, _PACKED_BYTES / len(data)))
    return recording, data


def _signed(recording: Recording, key: SigningKey) -> bytes:
    members = {SNAPSHOT: msgspec.json.encode(recording.snapshot), **recording.members}
    manifest = msgspec.json.format(msgspec.json.encode(manifest_of(members)), indent=2) + b"\n"
    return pack({MANIFEST: manifest, SIGNATURE: key.sign(manifest), **members})
