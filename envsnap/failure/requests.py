"""A server's 5xx answer as a failure, for when its log shows none."""

import json
from collections.abc import Sequence

from envsnap.model.failure import Failure
from envsnap.model.run import Request


def request_failure(requests: Sequence[Request]) -> Failure | None:
    """The first request that was answered with a server error."""
    for request in sorted(requests, key=lambda request: request.start_seconds):
        path = request.path.partition("?")[0]
        # A health check fails while a healthy server starts or stops.
        if request.status and 500 <= request.status < 600 and path not in ("/health", "/ping"):
            answered = f"{request.method} {path} answered {request.status}"
            message = ": ".join(filter(None, (answered, _reason(request.answer or ""))))
            return Failure("exception", f"HTTP {request.status}", message)
    return None


def _reason(answer: str) -> str:
    try:
        said = json.loads(answer)
    except (ValueError, RecursionError):
        said = "" if answer.lstrip().startswith("<") else answer
    for key in ("error", "detail", "message"):
        if isinstance(said, dict):
            said = said.get(key, said)
    return " ".join(said.split())[:500] if isinstance(said, str) else ""
