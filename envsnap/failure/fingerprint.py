"""A name for a failure that is the same wherever that failure happens."""

import re
from hashlib import blake2b  # Built into Python, so a FIPS host's OpenSSL cannot refuse it.

from envsnap.failure.effects import is_effect
from envsnap.failure.gist import gist
from envsnap.failure.signals import SIGNALS, describe_signal
from envsnap.failure.sites import FROZEN, function_name, own_frames, site, stuck_at
from envsnap.model.failure import Failure

_TELLING_WORDS = 10  # A message this long names its error even after its function moves.
_ANYWHERE = ("ImportError", "ModuleNotFoundError", "KeyboardInterrupt")


def fingerprint(failure: Failure) -> str:
    # Spaces are left out because wrapping and pasting both change them.
    parts = "\n".join((failure.kind, *_traits(failure))).replace(" ", "")
    return blake2b(parts.encode(errors="replace"), digest_size=8).hexdigest()


def is_weak(failure: Failure) -> bool:
    """Whether unrelated failures could share its fingerprint."""
    if failure.kind == "oom-kill":
        return True
    if failure.kind == "hang":
        return failure.message.startswith(FROZEN) or not own_frames(failure.frames)
    if failure.kind == "signal":
        return not own_frames(failure.frames) and _is_bare_signal(failure)
    if failure.kind == "exit":
        return not _is_usage_error(failure)
    return is_effect(failure.exception, failure.message)


def _traits(failure: Failure) -> tuple[str, ...]:
    if failure.kind == "oom-kill":
        return ()
    if failure.kind == "hang":
        if failure.message.startswith(FROZEN):  # Where it stood when it was stopped is chance.
            return (FROZEN,)
        return tuple(stuck_at(failure.frames)) or (gist(failure.message).partition(" for")[0],)
    if failure.kind == "exit":
        if _is_usage_error(failure):  # The program's name depends on how it was started.
            return (gist(failure.message.partition("rror: ")[2]),)
        died = is_effect(None, failure.message)
        return ("" if died else str(failure.exit_code), gist(failure.message))
    if failure.kind == "signal" and _is_bare_signal(failure):
        return (failure.signal or failure.message, *map(site, own_frames(failure.frames)[-1:]))
    words = gist(failure.message)
    return (failure.exception or "", words, _raise_site(failure, words))


def _is_bare_signal(failure: Failure) -> bool:
    return failure.message in ("", *SIGNALS, describe_signal(failure.signal or ""))


def _is_usage_error(failure: Failure) -> bool:
    return bool(re.match(r"[\w./ -]{1,300}: error: |Error: ", failure.message))


def _raise_site(failure: Failure, words: str) -> str:
    frames = own_frames(failure.frames)
    if not frames or failure.kind != "exception" or failure.exception in _ANYWHERE:
        return ""
    frame = frames[-1]
    if failure.exception == "OutOfMemoryError":  # Which allocation is the last straw is chance.
        return ""
    if len(words.split()) >= _TELLING_WORDS:
        return function_name(frame)
    if not words and frame.source and not frame.file.startswith("<"):
        return f"{site(frame)} {gist(frame.source)}"  # All that tells two bare asserts apart.
    return site(frame)
