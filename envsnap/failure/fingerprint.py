"""A name for a failure that is the same wherever that failure happens."""

import re
from hashlib import blake2b  # Built into Python, so a FIPS host's OpenSSL cannot refuse it.

from envsnap.failure.effects import is_effect, kernel_fault
from envsnap.failure.last_words import SIGNALS, describe_signal
from envsnap.failure.sites import FROZEN, function_name, own_frames, site, stuck_at
from envsnap.failure.wording import SOME_NAME, SOME_TEXT, wording, words_of
from envsnap.model.failure import Failure

_TELLING_WORDS = 10  # A message this long names its error even after its function moves.
_ANYWHERE = ("ImportError", "ModuleNotFoundError", "KeyboardInterrupt")
# Which allocation or call is the last straw is chance.
EXHAUSTION = ("OutOfMemoryError", "MemoryError", "RecursionError")


def fingerprint(failure: Failure) -> str:
    """A short name by which reports of one failure are grouped, across machines and releases.

    It knows no line numbers, so look-alikes share it; `same_failure` tells those apart.
    """
    fault = kernel_fault(failure)
    traits = (fault, kernel_words(failure)) if fault else (failure.kind, *_traits(failure))
    # Spaces are left out because wrapping and pasting both change them.
    parts = "\n".join(traits).replace(" ", "")
    return blake2b(parts.encode(errors="replace"), digest_size=8).hexdigest()


def kernel_words(failure: Failure) -> str:
    """The kernel's failed assertion, without the sizes and numbered names of generated code."""
    return re.sub(r"[\d\s]+", "", failure.kernel_assertion or "")


def is_weak(failure: Failure) -> bool:
    """Whether unrelated failures could share its fingerprint."""
    if kernel_fault(failure):
        return not failure.kernel_assertion
    if failure.kind == "oom-kill":
        return True
    if failure.kind == "hang":
        return failure.message.startswith(FROZEN) or not own_frames(failure.frames)
    if failure.kind == "signal":
        return not own_frames(failure.frames) and is_bare_signal(failure)
    if failure.kind == "exit":
        return not _is_usage_error(failure)
    is_cut_off = bool(failure.frames) and not failure.exception
    return is_cut_off or is_effect(failure.exception, failure.message)


def _traits(failure: Failure) -> tuple[str, ...]:
    if failure.kind == "oom-kill":
        return ()
    if failure.kind == "hang":
        if failure.message.startswith(FROZEN):  # Where it stood when it was stopped is chance.
            return (FROZEN,)
        return tuple(stuck_at(failure.frames)) or (
            _joined(words_of(failure.message)).partition(" for")[0],
        )
    if failure.kind == "exit":
        if _is_usage_error(failure):  # The program's name depends on how it was started.
            return (_joined(words_of(failure.message.partition("rror: ")[2])),)
        died = is_effect(None, failure.message)
        return ("" if died else str(failure.exit_code), _joined(wording(failure)))
    if failure.kind == "signal" and is_bare_signal(failure):
        return (failure.signal or failure.message, *map(site, own_frames(failure.frames)[-1:]))
    words = _joined(wording(failure))
    return (failure.exception or "", words, _raise_site(failure, words))


def _joined(words: list[str]) -> str:
    return " ".join(word for word in words if word not in (SOME_NAME, SOME_TEXT))


def is_bare_signal(failure: Failure) -> bool:
    """Whether the message says no more than which signal it was."""
    return failure.message in ("", *SIGNALS, describe_signal(failure.signal or ""))


def _is_usage_error(failure: Failure) -> bool:
    return bool(re.match(r"[\w./ -]{1,300}: error: |Error: ", failure.message))


def _raise_site(failure: Failure, words: str) -> str:
    frames = own_frames(failure.frames)
    if not frames or failure.kind != "exception" or failure.exception in _ANYWHERE + EXHAUSTION:
        return ""
    frame = frames[-1]
    if len(words.split()) >= _TELLING_WORDS:
        return function_name(frame)
    if not failure.message and frame.source and not frame.file.startswith("<"):
        # All that tells two bare asserts apart.
        return f"{site(frame)} {_joined(words_of(frame.source))}"
    return site(frame)
