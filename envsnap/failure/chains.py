"""From printed exceptions to candidates: following chains and opening containers."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import takewhile

from msgspec.structs import replace

from envsnap.failure.builds import DIAGNOSTIC
from envsnap.failure.effects import CLIENT_ERRORS, WORKER_DIED, is_effect, tells_of_engine_death
from envsnap.failure.messages import split_error
from envsnap.failure.ranking import PossibleCause, Rank, headline
from envsnap.failure.sites import ENTRY_POINTS
from envsnap.failure.tracebacks import Raised
from envsnap.model.failure import Failure

LONGEST_MESSAGE = 6000
_LOOKUPS = ("KeyError", "IndexError", "AttributeError", "LookupError", "StopIteration", "Empty")
_POLLING = ("TimeoutError", "BlockingIOError", "InterruptedError", "Again")
_ACCIDENTS = ("AttributeError", "NameError", "TypeError", "UnboundLocalError", "KeyError")
_INTERRUPTS = ("KeyboardInterrupt", "CancelledError", "SystemExit", "GeneratorExit")
_COMPILER_WRAPPERS = ("BackendCompilerFailed", "InductorError", "LoweringException")
_ENGINE_CODE = re.compile(r"/(?:vllm|sglang/srt|huggingface_hub|transformers|ray)/(?!bench)")
_CLEAN_UP = re.compile(r"clean|close|shutdown|teardown|destroy|__a?exit__|__del__")
_HARMLESS_INTRO = re.compile(r"Exception ignored|Error in atexit|_report_usage|FFmpeg version \d")
_WENT_ON = re.compile(
    r"(?i)(?<!-)\b(?:ignor(?:ed?|ing)|retrying|falling back|continuing|non-fatal|skipping"
    r"|failed to load plugin)\b"
)
_CLOSED_SOCKET = ("ZMQError", "Operation not supported")  # Says less than any wrapper does.
_FAILED_REQUEST = ("Exception in ASGI application", "during processing of request")


def candidates_of(printed: Sequence[Raised]) -> Iterator[PossibleCause]:
    """One candidate for each chain that may have stopped something."""
    inner = {id(raised.earlier) for raised in printed}
    for last in printed:
        if id(last) in inner:
            continue
        chain = [last]
        while chain[-1].earlier:
            chain.append(chain[-1].earlier)
        chain.reverse()
        if "--- Logging error" in _intro(chain):  # It prints the error that was being logged first.
            chain = list(takewhile(lambda raised: not _is_loggers_own(raised), chain))
        if chain and not _is_harmless(chain):
            yield _candidate(chain)


def _intro(chain: Sequence[Raised]) -> str:
    first = chain[0]
    return f"{first.intro.text if first.intro else ''} {first.line.text}"


def _is_loggers_own(raised: Raised) -> bool:
    return any("/logging/" in frame.file for frame in raised.frames[:1])


def _is_harmless(chain: Sequence[Raised]) -> bool:
    last = chain[-1]
    if last.exception == "ClientDisconnect":
        return True
    if chain[0].line.level in ("WARNING", "DEBUG") or _HARMLESS_INTRO.search(_intro(chain)):
        return True
    if any(
        frame.function.startswith(("_report_usage", "_run_finalizers"))
        or frame.file.endswith("resource_tracker.py")
        for frame in last.frames[:4]
    ):
        return True
    # An uncaught error may happen to follow a warning; a logged one starts where it was caught.
    caught = bool(last.frames) and last.frames[0].function not in ENTRY_POINTS
    return caught and chain[0].has_header and _follows_warning(chain[0])


def _follows_warning(raised: Raised) -> bool:
    intro = raised.intro
    return bool(intro and intro.level == "WARNING" and not intro.place and not raised.line.level)


def _went_on(chain: Sequence[Raised]) -> bool:
    first = chain[0]
    if _follows_warning(first):
        return True
    same_record = first.intro is not None and first.intro.place == first.line.place
    return same_record and bool(_WENT_ON.search(_intro(chain)))


def _candidate(chain: Sequence[Raised]) -> PossibleCause:
    kept = [
        index
        for index, raised in enumerate(chain)
        if index + 1 == len(chain) or not _explains(chain[index + 1], raised)
    ]
    root = min(kept, key=lambda index: (_rank(chain[index]), index))
    rank, intro = _rank(chain[root]), _intro(chain)
    if chain[-1].exception == "KeyboardInterrupt" and (
        rank is not Rank.SPECIFIC or chain[root].exception in (*_LOOKUPS, *_POLLING)
    ):
        # vLLM raises it with this message when it gets SIGTERM while starting.
        root = len(chain) - 1
        rank = Rank.NOTICE if _message(chain[root]) == "terminated" else Rank.INTERRUPT
    led_to = tuple(headline(link.exception, _message(link)) for link in chain[root + 1 :][-8:])
    failure = replace(_failure(chain[root]), wrappers=led_to)
    died = tells_of_engine_death(intro) or any(sign in intro for sign in WORKER_DIED)
    if rank is Rank.SPECIFIC and not died and _went_on(chain):
        rank = Rank.SURVIVED
    if rank is Rank.SPECIFIC and not died and _is_a_clients(chain):
        rank = Rank.CLIENT
    if (failure.exception, failure.message) == _CLOSED_SOCKET:
        rank = Rank.CLIENT
    if chain[root].guessed:
        return PossibleCause(replace(failure, probable=True), Rank.QUOTED)
    in_handler = any(sign in intro for sign in _FAILED_REQUEST)
    failed_request = in_handler and rank in (Rank.SPECIFIC, Rank.EFFECT)
    client_left = failure.exception in ("BrokenPipeError", "ConnectionResetError")
    decisive = died or (failed_request and not client_left)
    in_engine = any("/engine/" in frame.file for frame in failure.frames)
    return PossibleCause(failure, rank, decisive, spreads=died or in_engine or not failed_request)


def _is_a_clients(chain: Sequence[Raised]) -> bool:
    """Whether a client only saw its server fail, and not the engine a service that it needs."""
    callers = chain[-1].frames
    if not any(raised.exception in CLIENT_ERRORS for raised in chain):
        # A benchmark fails to sum up its answers when it got none.
        return any(frame.function == "calculate_metrics" for frame in callers)
    warming_up = any("warmup" in frame.function for frame in callers)
    return warming_up or not any(_ENGINE_CODE.search(frame.file) for frame in callers)


def _explains(later: Raised, earlier: Raised) -> bool:
    """Whether `later` was raised on purpose, to put a bare lookup failure or status into words."""
    if later.exception == earlier.exception and _message(later) and not _message(earlier):
        return True
    if later.link == "cause" and earlier.exception in ("HTTPError", "HTTPStatusError"):
        # The hub says what a status means: a gated model, or one that does not exist.
        return any(frame.function == "hf_raise_for_status" for frame in later.frames[-1:])
    if earlier.exception not in _LOOKUPS:
        return False
    if later.link == "cause":
        return later.exception == earlier.exception == "KeyError"
    if _rank(later) is not Rank.SPECIFIC:
        return False
    site = later.frames[-1] if later.frames else None
    if site is None or site.source is None:
        return later.exception not in _ACCIDENTS
    if not re.search(r"(?:^|: )raise\b", site.source):
        return False
    in_handler = bool(earlier.frames) and earlier.frames[0].function == site.function
    return in_handler or not any(_CLEAN_UP.search(frame.function) for frame in later.frames[-4:])


def _rank(raised: Raised) -> Rank:
    if raised.exception in _INTERRUPTS:
        return Rank.INTERRUPT
    if raised.holds_another or is_effect(*_opened(raised)):
        return Rank.EFFECT
    return Rank.SPECIFIC


def _opened(raised: Raised) -> tuple[str, str]:
    """The class and message, or those of the error that a compiler's wrapper quotes."""
    exception, message = raised.exception, _message(raised)
    while exception in _COMPILER_WRAPPERS:
        rest = re.sub(r"^backend=.{0,200} raised:\n", "", message)
        inner = split_error(rest, any_class=True)
        if inner is None:
            break
        exception, message = inner
    return exception, message


def _message(raised: Raised) -> str:
    first, *rest = raised.message
    if not first.strip():
        return textwrap.dedent("\n".join(rest)).strip()
    return "\n".join(line.rstrip() for line in raised.message).strip()


def _failure(raised: Raised) -> Failure:
    exception, message = _opened(raised)
    if len(message) > LONGEST_MESSAGE:
        cut = message[LONGEST_MESSAGE:].split("\n")
        reasons = [line[:500] for line in cut if DIAGNOSTIC.search(line)][:3]
        message = "\n".join((message[:LONGEST_MESSAGE] + " …", *reasons))
    outer = [replace(frame, source=None) for frame in raised.frames[:-1]]
    return Failure(
        "exception",
        exception,
        message,
        (*outer, *raised.frames[-1:]),
        process=raised.line.process or None,
        log_line=raised.line.number,
    )
