"""Errors that only pass on, or follow from, another."""

import re

from envsnap.engines.signs import ENGINE_DIED, PEER_COMPLAINTS, READY, WRAPPERS
from envsnap.model.failure import Failure

IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")
WORKER_DIED = ("WorkerProc failed to start", "WorkerProc hit an exception")
_TOLD_TO_STOP = (
    "signal=SIGTERM",
    "signal=SIGINT",
    "API server: shutdown triggered",
    "SIGTERM received",
    "Received SIGTERM",
    "Shutting down FastAPI HTTP server",
    "Gracefully stopping",
    "^C",
)
_PASSING_ON = (
    "in DataLoader worker process",
    "operation failed in the TorchScript interpreter",
    "scheduler died during initialization",
    "Error happened when batch testing",
    "Model generation returned no output",
    # The helpers of vLLM's and SGLang's own tests.
    "Server exited unexpectedly",
    "Server process exited with code",
    "failed when called with args",
)
_CONTAINERS = (
    *("ExceptionGroup", "BaseExceptionGroup", "RayTaskError", "CalledProcessError"),
    *("BrokenProcessPool", "ChildFailedError", "ProcessExitedException", "ProcessRaisedException"),
)
# What a client raises when it has lost its server, or was answered with status 500.
CLIENT_ERRORS = (
    *("APIConnectionError", "APITimeoutError", "InternalServerError", "RemoteProtocolError"),
    *("ClientPayloadError", "ServerDisconnectedError", "ClientConnectorError", "ConnectError"),
    *("ChunkedEncodingError", "RemoteDisconnected", "ConnectionRefusedError", "IncompleteRead"),
    "TransferEncodingError",
)
_CLIENT_ENDS = "died unexpectedly, shutting down client"
_QUOTED_CAUSE = re.compile(r"Worker failed with error \\?'([^'\n]+|'.+)")
_TIMED_OUT = re.compile(
    r"RPC call to \w+ timed out|Timed out (?:after \d+ seconds )?waiting"
    r"|Did not receive response from front-end"
)
_KERNEL_FAULT = re.compile(
    r"illegal memory access|device-side assert|unspecified launch failure|misaligned address"
    r"|illegal instruction was encountered|launch timed out|Memory access fault by GPU"
)


def is_effect(exception: str | None, message: str) -> bool:
    """Whether an error only says that something else failed."""
    first, _, rest = message.strip()[:1000].partition("\n")
    if "validation error for" in first:
        first = rest.partition("\n")[0]
    if exception in _CONTAINERS or any(sign in first for sign in _PASSING_ON):
        return True
    if exception == "EOFError":  # With a message, it is about a file.
        return not first
    said = f"{exception}: {first}"
    # A sign of one word must be the whole class or message: "cancelled" is an ordinary word.
    return any(
        sign in said if " " in sign else sign in (exception, first.rstrip("."))
        for sign in (*WRAPPERS, *PEER_COMPLAINTS)
    )


def quotes_a_cause(message: str) -> bool:
    """Whether a wrapper repeats the words of a specific error."""
    found = _QUOTED_CAUSE.search(message[:1000])
    return bool(found and not is_effect(None, found[1]))


def is_timeout(failure: Failure) -> bool:
    """Whether a process gave up waiting for another."""
    return failure.kind == "exception" and bool(_TIMED_OUT.search(failure.message[:300]))


def may_be_effect(failure: Failure) -> bool:
    """Whether it says only that something else failed, or did not answer."""
    return is_effect(failure.exception, failure.message) or is_timeout(failure)


def tells_of_engine_death(text: str) -> bool:
    """Whether the text holds an engine's word that its core or a worker is gone."""
    return any(sign in text for sign in ENGINE_DIED)


def clean_stop(text: str) -> int | None:
    """Where in a log the server that was last ready is told to stop."""
    ready = max(map(text.rfind, READY))
    ready = ready if ready >= 0 else text.rfind('HTTP/1.1" 200')  # Its start may be cut off.
    found = (text.find(sign, ready) for sign in _TOLD_TO_STOP if ready >= 0)
    return min((position for position in found if position >= 0), default=None)


def engine_ended_idle(text: str) -> bool:
    """Whether the only word of an engine's death is its client's, after the last batch was done.

    A program that ends stops its engine first. Had that died during a call, the call would raise.
    """
    batch = text.rfind("Processed prompts:")
    if batch < 0 or not text.startswith("Processed prompts: 100%", batch):
        return False
    return _CLIENT_ENDS in text[batch:] and not tells_of_engine_death(
        text[:batch] + text[batch:].replace(_CLIENT_ENDS, "")
    )


def kernel_fault(failure: Failure) -> str | None:
    """The GPU error, if it is one that surfaces later, at whichever call next waits for the GPU."""
    if failure.kernel_assertion:
        return "device-side assert"
    on_gpu = re.search(r"(?i)cuda|\bhip|gpu|nccl|was encountered", failure.message)
    found = _KERNEL_FAULT.search(failure.message) if on_gpu else None
    return found[0] if found and failure.kind != "hang" else None
