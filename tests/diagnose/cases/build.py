"""A case is facts that make a rule fire, words it must then say, and changes that silence it."""

from typing import NamedTuple

from tests.support.logs import SITE, prefixed, traceback


class Case(NamedTuple):
    id: str
    facts: dict
    says: str
    silent_with: list


def fails(error, *functions, **options):
    return {"log": traceback(error, *functions, **options)}


def on_error(name, error, says, *silent_with, facts=None, functions=()):
    """A rule that reads the root cause is silent when the same text is only a warning."""
    warning = prefixed("WARNING 01-02 03:04:05 [a.py:1] ", traceback(error))
    only_warned = {"log": warning + traceback("TypeError: unrelated")}
    return Case(name, fails(error, *functions) | (facts or {}), says, [only_warned, *silent_with])


def installed(*pins, requires=()):
    """The first package has the requirements."""
    packages = [{"name": n, "version": v, "location": SITE} for n, v in map(str.split, pins)]
    packages[0]["requires"] = requires
    return {"m.packages": packages}


def flags(**arguments):
    return {"engine.arguments": {k.replace("_", "-"): str(v) for k, v in arguments.items()}}


def env(**variables):
    return {"command.env": variables}


def ended_by(kind, **fields):
    return {"failure": {"kind": kind, **fields}}


def stuck_in(function):
    return ended_by("hang", frames=[{"file": "comm.py", "function": function}])


def answer(text):
    return {"requests": [{"method": "POST", "path": "/v1/x", "status": 200, "answer": text}]}
