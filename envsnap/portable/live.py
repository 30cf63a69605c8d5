"""Looking at a running server without disturbing it: here, or from inside its container."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import time
from typing import Any

from .server import get, parse_metrics
from .stall import StallWatch


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _link(path: str) -> str | None:
    try:
        return os.readlink(path).replace(" (deleted)", "")
    except OSError:
        return None


def describe(pid: int) -> dict[str, Any] | None:
    """None if it has ended. Of another user's process, `program` and much else is unknown."""
    folder = f"/proc/{pid}"
    fields = _read(f"{folder}/stat").rpartition(") ")[2].split()
    line = _read(f"{folder}/cmdline")
    if not fields or not line:
        return None
    entries = (entry.partition("=") for entry in _read(f"{folder}/environ").split("\0"))
    mapped = (row[row.find("/") :] for row in _read(f"{folder}/maps").split("\n") if ".so" in row)
    uptime = float((_read("/proc/uptime") or "0").split()[0])
    return {
        "pid": pid,
        "parent": int(fields[1]),
        "state": fields[0],
        "age_seconds": max(0.0, uptime - int(fields[19]) / os.sysconf("SC_CLK_TCK")),
        "argv": line.rstrip("\0").split("\0"),
        "env": {name: value for name, equals, value in entries if name and equals},
        "program": _link(f"{folder}/exe"),
        "cwd": _link(f"{folder}/cwd"),
        "libraries": sorted({path.replace(" (deleted)", "") for path in mapped}),
    }


def neighbours() -> list[dict[str, Any]]:
    """The other processes of this container, which may share its pids with others."""
    mounts = _read("/proc/self/mountinfo")
    pids = sorted(int(name) for name in os.listdir("/proc") if name.isdigit())
    ours = (p for p in pids if p != os.getpid() and _read(f"/proc/{p}/mountinfo") == mounts)
    return [{**process, "path": _path_of(process)} for process in map(describe, ours) if process]


def _path_of(process: dict[str, Any]) -> str | None:
    """Where its first word led. For a virtual environment's Python, that is not `program`."""
    word: str = process["argv"][0]
    if "/" in word:
        word = os.path.normpath(os.path.join(process["cwd"] or "/", word))
    return shutil.which(word, path=process["env"].get("PATH"))


def ask_server(port: int, stall_seconds: float | None, env: dict[str, str]) -> dict[str, Any]:
    """With `stall_seconds`, watch for a little longer than that whether waiting requests move."""
    health = get(port, "/health")[0]
    status, text = get(port, "/metrics") if health else (health, "")
    stalled = False
    if stall_seconds and health is not None:
        watch = StallWatch(stall_seconds, port)
        watch.environ = env
        watch.stalled()
        deadline = time.monotonic() + 1.25 * stall_seconds + 1
        is_over = not watch.ready
        while not (stalled or is_over):
            time.sleep(0.25)
            is_over = time.monotonic() >= deadline
            stalled = watch.stalled()
    metrics = parse_metrics(text) if status == 200 else {}
    return {"health": health, "metrics": metrics, "stalled": stalled}


def read_files(paths: list[str], limit: int) -> dict[str, dict[str, Any]]:
    """Those that are regular files: at most `limit` bytes of each, as Latin-1."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError, ValueError):
            mode = os.stat(path).st_mode
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    text = file.read(limit).decode("latin-1")
                found[path] = {"text": text, "mode": mode, "real": os.path.realpath(path)}
    return found
