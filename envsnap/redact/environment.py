"""The secrets among environment variables, recorded or not."""

import os
import re
from collections.abc import Iterator, Mapping

from envsnap.engines.names import is_secret_name, name_words
from envsnap.engines.variables import is_recorded, looks_secret
from envsnap.redact.words import is_hex, looks_random, word_set

_ABOUT = word_set("""
    file path dir sock socket pwd url uri endpoint host name names type mode method user username
    region enabled format version
    """)
_IDENTIFIERS = word_set("""
    commit sha sha1 sha256 hash digest rev revision ref version id uuid guid tag image build host
    hostname name model branch checksum pod node job
    """)


def secret_variables(environ: Mapping[str, str]) -> Iterator[str]:
    for name, value in environ.items():
        words = name_words(name)
        if not words or _is_path(value):
            continue
        if looks_secret(name) and (words[-1] not in _ABOUT or name.endswith("_PWD")):
            if is_secret_name(name) or not re.fullmatch(r"[a-z]{1,9}|[\d.]{1,7}", value):
                yield value
        elif not is_recorded(name) and not _IDENTIFIERS.intersection(words) and _is_opaque(value):
            yield value


def _is_path(value: str) -> bool:
    """A key in base64 may start with a slash too, but names no folder that exists."""
    first = re.match(r"/[\w.-]+", value)
    return bool(first and os.path.lexists(first[0]))


def _is_opaque(value: str) -> bool:
    """Whatever its name, nothing but a credential looks like this."""
    is_token = re.fullmatch(r"[\w+/=-]{20,}", value) and re.search(r"[A-Za-z0-9]{16}", value)
    is_commit = is_hex(value) and len(value) in (40, 64)
    return bool(is_token) and looks_random(value) and not is_commit
