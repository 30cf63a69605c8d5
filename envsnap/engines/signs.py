"""What the engines print: when they are ready, when they die, and how they were started."""

import re
from collections.abc import Iterator

from envsnap.engines.literals import read_items
from envsnap.engines.names import canonical
from envsnap.text import strip_escapes

READY = (
    "Application startup complete",
    "Uvicorn running on",
    "The server is fired up and ready to roll",
)
# Errors that only say that something else failed.
WRAPPERS = (
    "Engine core initialization failed",
    "failed during engine core initialization",
    "WorkerProc initialization failed",
    "WorkerProc failed to start",
    "Worker failed with error",
    "EngineDeadError",
    "EngineGenerateError",
    "EngineCore encountered an issue",
    "Engine process failed to start",
    "Engine loop has died",
    "Engine loop is not running",
    "Background loop has errored already",
    "Background loop is stopped",
    "Background loop is not running",
    "Task finished unexpectedly",
    "failed to be inspected",
    "died unexpectedly",
    "Executor failed",
    "ChildProcessError: worker died",
    "RuntimeError: Engine process (pid",
    "ChildFailedError",
    "Received sigquit from a child proc",
    "Initialization failed. Please see the error messages above",
)
# What a process says when another one has died.
PEER_COMPLAINTS = (
    "cancelled",
    "Connection closed by peer",
    "Connection reset by peer",
    "Broken pipe",
    "remote process exited",
    "Failed to recv, got 0 bytes",
    "The actor died",
    "Channel closed",
    "Event loop is closed",
    "cannot schedule new futures after",
    "ZMQError: Operation not supported",  # Its socket was closed when the engine ended.
)
ENGINE_DIED = (
    "EngineCore encountered a fatal error",
    "EngineCore failed to start",
    "died unexpectedly",
    "EngineDeadError",
    "Engine core initialization failed",
    "Engine loop has died",
    "Scheduler hit an exception",
    "Received sigquit from a child proc",
    "Received SIGQUIT from a child proc",
    "It usually means one child failed",
    "scheduler is dead",
    "MQLLMEngine is already dead",
    "fatal signal from worker processes",
)
# After each of these, a line quotes a request or an answer, which may say anything at all.
QUOTING_A_USER = (
    ": prompt: ",
    ": output: ",
    "Prompt: ",
    "Generated text: ",
    "RequestOutput(request_id=",
    "JSON body: ",
    "response_body=",
    "Receive: obj=",
    "Finish: obj=",
)

# What an engine announces as it starts, each with its place in that order.
STARTING = {
    **dict.fromkeys(("API server version", "vLLM server version", "█  version "), 0),
    **dict.fromkeys(("non-default args: ", "args: Namespace(", "server_args="), 1),
    "LLM engine (": 2,
}

_VERSION = (
    r"v?(\d{1,4}(?:\.\d{1,4}){1,3}(?:\.?(?:a|b|rc|post|dev)\d{0,9}(?![a-z])){0,3}"
    r"(?:\+[\w.]{1,80})?)"
)
_VERSION_LINES = (
    ("API server version", rf":? {_VERSION}"),
    ("vLLM server version", rf":? {_VERSION}"),
    ("LLM engine (", rf"{_VERSION}\)"),
)
_BANNER = rf"█ {{1,4}}version {_VERSION}"
_ARGUMENT_LINES = (
    ("non-default args: {", "vllm"),
    ("args: Namespace(", "vllm"),
    ("server_args=ServerArgs(", "sglang"),
    ("server_args={", "sglang"),
)
_MAX_LINE = 2**16


def _after(log: str, sign: str) -> Iterator[str]:
    """What follows each of the first few occurrences of `sign`."""
    at = 0
    for _ in range(8):
        at = log.find(sign, at)
        if at < 0:
            return
        at += len(sign)
        yield strip_escapes(log[at : at + _MAX_LINE])


def logged_version(log: str) -> str | None:
    """The version that vLLM announced."""
    for sign, pattern in _VERSION_LINES:
        for rest in _after(log, sign):
            if found := re.match(pattern, rest):
                return found[1].rstrip(".")
    banner = re.search(_BANNER, strip_escapes(log[: 2**20]))
    return banner[1] if banner else None


def logged_settings(log: str) -> tuple[str, bool, dict[str, str]] | None:
    """The engine that logged its arguments, whether it left its defaults out, and those."""
    for sign, engine in _ARGUMENT_LINES:
        for rest in _after(log, sign):
            if arguments := _arguments(rest.partition("\n")[0], engine):
                return engine, sign.startswith("non-default"), arguments
    return None


def logged_arguments(log: str) -> dict[str, str]:
    """The arguments that the engine logged at start-up, by canonical name."""
    settings = logged_settings(log)
    return settings[2] if settings else {}


def logged_config(log: str) -> dict[str, str]:
    """The resolved configuration in vLLM's "Initializing an LLM engine" line."""
    for rest in _after(log, ") with config: "):
        return _arguments(rest.partition("\n")[0], "vllm")
    return {}


def _arguments(text: str, engine: str) -> dict[str, str]:
    arguments = {}
    for key, value in read_items(text):
        name = key.replace("_", "-")
        arguments[canonical(f"--{name}", engine) if engine == "sglang" else name] = value
    if tag := arguments.pop("model-tag", None):
        arguments["model"] = tag
    for internal in ("subparser", "dispatch-function"):
        arguments.pop(internal, None)
    return arguments
