"""Reading files that may be absent, huge or not files at all."""

from __future__ import annotations

import os
import stat


def read_bytes(path: str, limit: int = 4 << 20) -> bytes:
    """The start of a regular file; empty if it cannot be read."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return b""  # Opening a pipe would wait for ever.
        with open(path, "rb") as file:
            return file.read(limit)
    except (OSError, ValueError):
        return b""


def read_text(path: str, limit: int = 4 << 20) -> str:
    return read_bytes(path, limit).decode("utf-8", "replace")


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def modified(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0.0
