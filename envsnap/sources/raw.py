"""The bytes of a file, of standard input or of a link, within the stated limit."""

import os
import sys
from typing import IO

from envsnap.bundle.limits import MAX_INPUT_BYTES
from envsnap.bundle.wrappers import is_bundle
from envsnap.errors import EnvsnapError
from envsnap.text import human_size, one_line


class TooLarge(EnvsnapError):
    def __init__(self, what: str, limit: int) -> None:
        advice = "For a log, give its start and the part around the failure."
        super().__init__(
            f"{what} is too large (oversized): the limit is {human_size(limit)}", advice
        )


def is_link(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def shown_name(source: str) -> str:
    """For messages. A link's password and query may be credentials."""
    if is_link(source):
        scheme, _, rest = source.partition("?")[0].partition("://")
        host, slash, path = rest.partition("/")
        source = f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"
    return "standard input" if source == "-" else one_line(source, 1000)


def load_bytes(source: str) -> bytes:
    if is_link(source):
        return _download(source)
    try:
        if source != "-":
            with open(source, "rb") as file:
                return _read(file, source, os.fstat(file.fileno()).st_size)
        if sys.stdin is None:
            raise EnvsnapError("cannot read standard input: it is closed")
        return _read(sys.stdin.buffer, source, 0)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or error
        advice = "Give a bundle, a pasted report, a link to one, or - for standard input."
        raise EnvsnapError(f"cannot read {shown_name(source)}: {why}", advice) from None


def _read(file: IO[bytes], source: str, size: int) -> bytes:
    if size > MAX_INPUT_BYTES or len(data := file.read(MAX_INPUT_BYTES + 1)) > MAX_INPUT_BYTES:
        raise TooLarge(shown_name(source), MAX_INPUT_BYTES)
    return data


def _download(link: str) -> bytes:
    from envsnap import net

    try:
        with net.request(link) as response:
            if (response.length or 0) > MAX_INPUT_BYTES:
                raise TooLarge(shown_name(link), MAX_INPUT_BYTES)
            return b"".join(net.chunks(response, MAX_INPUT_BYTES))
    except net.FetchError as error:
        raise EnvsnapError(
            error.what, "Check the link, or download the file and name that."
        ) from None
    except ValueError:
        raise EnvsnapError(f"{shown_name(link)} is not a valid link") from None


def holds_bundle(data: bytes) -> bool:
    """Whether `data` is meant as a bundle. A zip may hold only logs instead."""
    if not is_bundle(data):
        return False
    if not data.startswith(b"PK") or b"bundle.zst" in data[:64]:
        return True
    from envsnap.sources.packed import is_zip_of_texts

    return not is_zip_of_texts(data)
