"""What is known before a command starts. With its log, that is enough to make a bundle."""

import json

import msgspec

from envsnap.model.record import Record
from envsnap.model.run import Request

# The spool's files, besides the log.
START, PROGRAM, MACHINE, END = "start.json", "program.json", "machine.json", "end.json"


class Start(Record, frozen=True):
    argv: tuple[str, ...]
    env: dict[str, str]  # All of it: redaction needs the secrets of unrecorded variables too.
    cwd: str
    include: tuple[str, ...] = ()
    requests: tuple[Request, ...] = ()  # Hand-written.


def encoded(record: Record) -> bytes:
    """Unlike msgspec's, this JSON can hold the bytes of an argument that is not UTF-8."""
    return json.dumps(msgspec.to_builtins(record)).encode()
