"""Errors that only pass on, or follow from, another."""

from envsnap.engines.signs import ENGINE_DIED, PEER_COMPLAINTS, WRAPPERS

WORKER_DIED = ("WorkerProc failed to start", "WorkerProc hit an exception")
_CONTAINERS = frozenset(
    (
        "BaseExceptionGroup",
        "BrokenProcessPool",
        "CalledProcessError",
        "ChildFailedError",
        "ExceptionGroup",
        "ProcessExitedException",
        "ProcessRaisedException",
        "RayTaskError",
    )
)


def is_effect(exception: str | None, message: str) -> bool:
    first, _, rest = message.strip()[:1000].partition("\n")
    if "validation error for" in first:
        first = rest.partition("\n")[0]
    if exception in _CONTAINERS or "in DataLoader worker process" in first:
        return True
    if exception == "EOFError":  # With a message, it is about a file.
        return not first
    said = f"{exception}: {first}"
    # A sign of one word must be the whole class or message: "cancelled" is an ordinary word.
    return any(
        sign in said if " " in sign else sign in (exception, first.rstrip("."))
        for sign in (*WRAPPERS, *PEER_COMPLAINTS)
    )


def tells_of_engine_death(text: str) -> bool:
    return any(sign in text for sign in ENGINE_DIED)
