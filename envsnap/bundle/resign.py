"""Which key signs a bundle that was made from other bundles."""

from collections.abc import Sequence
from pathlib import Path

from envsnap.bundle.errors import SigningError
from envsnap.bundle.keys import SigningKey, load_key, throwaway_key
from envsnap.bundle.keystore import own_public_keys
from envsnap.bundle.read import Bundle


def resigning_key(sources: Sequence[Bundle | None], path: Path | None = None) -> SigningKey:
    """A key that does not pass a stranger's content off as this user's own capture.

    That would lift replay's `no-sandbox` guard. None in `sources` stands for pasted text.
    """
    own_keys = own_public_keys()
    origins = {source.recording.snapshot.origin for source in sources if source}
    all_own = len(origins) == 1 and all(
        source and source.signer.public_key in own_keys for source in sources
    )
    if path is None:
        return load_key() if all_own else throwaway_key()
    key = load_key(path)
    if key.signer.public_key in own_keys and not all_own:
        raise SigningError(
            f"{path} is the key that marks your own captures, and this is not one of them",
            "Sign with another key, or leave out --key.",
        )
    return key
