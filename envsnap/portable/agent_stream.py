"""The agent's one output stream: the command's bytes, with events between them."""

from __future__ import annotations

import json
import os
import sys
import threading
from typing import Any

# An event is this byte, one JSON object and a newline. It may begin in the middle of a line.
MARK = b"\x1e"
_MARK_SPELT_OUT = "\u241e".encode()


class Stream:
    """With `plain`, a person reads it, so events are told in words."""

    def __init__(self, plain: bool) -> None:
        self._plain = plain
        self._lock = threading.Lock()

    def output(self, data: bytes) -> None:
        self._write(data.replace(MARK, _MARK_SPELT_OUT))

    def event(self, kind: str, **facts: Any) -> None:
        if not self._plain:
            self._write(MARK + json.dumps({"event": kind, **facts}).encode() + b"\n")
        elif "text" in facts:
            self._write(f"[{kind}] {facts['text'].rstrip()}\n".encode(errors="replace"))
        else:
            self._write(f"[{kind}] {json.dumps(facts) if facts else ''}\n".encode())

    def _write(self, data: bytes) -> None:
        with self._lock:
            while data:
                data = data[os.write(sys.stdout.fileno(), data) :]
