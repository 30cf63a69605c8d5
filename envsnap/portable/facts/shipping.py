"""Running this package's functions in another Python, where nothing of envsnap is installed.

The program goes in on stdin. Answers come back as marked lines, so that whatever else is printed
does no harm, and so that what was said before a crash or a hang is kept.
"""

from __future__ import annotations

import json
import os
from typing import Any, Callable, Dict

from .files import names_in, read_text

Facts = Dict[str, Any]

MARK = b"\n@envsnap "
END = MARK + b"end\n"
# Filled in the other Python, which has no files of this package to read.
shipped_sources: dict[str, str] = {}

# Only the standard library stays on sys.path: a json.py of the user's must not be imported.
_LOADER = """\
import sys
path = sys.path[:]
tails = ("python%d.%d", "python%d.%dt", "python%d%d.zip", "pypy%d.%d")
tails = tuple(tail % sys.version_info[:2] for tail in tails) + ("lib-dynload",)
sys.path[:] = [entry for entry in path if entry.endswith(tails)] or path
from importlib import import_module, machinery
class Shipped:
    def find_spec(self, name, *rest):
        if name.partition(".")[0] == "_envsnap":
            return machinery.ModuleSpec(name, self, is_package="." not in name)
    def create_module(self, spec):
        pass
    def exec_module(self, module):
        exec(sources.get(module.__name__.partition(".")[2], ""), vars(module))
sys.meta_path.insert(0, Shipped())
shipping = import_module("_envsnap.shipping")
shipping.shipped_sources.update(sources)
request["sys_path"] = path
getattr(import_module("_envsnap." + module), function)(request)
shipping.finish()
"""


def sources() -> dict[str, str]:
    if shipped_sources:
        return shipped_sources
    folder = os.path.dirname(__file__)
    names = (name for name in names_in(folder) if name.endswith(".py"))
    return {name[:-3]: read_text(os.path.join(folder, name)) for name in names}


def program(module: str, function: str, request: Facts) -> bytes:
    """Python source that calls `function(request)`, which answers with `say`."""
    head = f"module, function, request, sources = {(module, function, request, sources())!a}\n"
    return (head + _LOADER).encode()


def reading(source: bytes) -> list[str]:
    """Python's arguments to run `source` from stdin, and leave the rest of stdin to it."""
    return ["-B", "-c", f"import sys; exec(sys.stdin.buffer.read({len(source)}))"]


def _write(data: bytes) -> None:
    while data:  # Not through sys.stdout, which a sitecustomize may have replaced.
        data = data[os.write(1, data) :]


def say(key: str, value: object) -> None:
    # A lone surrogate, from a file name that is not UTF-8, could not be stored later.
    _write(MARK + json.dumps([key, value], ensure_ascii=False).encode("utf-8", "replace") + b"\n")


def attempt(key: str, find: Callable[[], object]) -> Any:
    """Say and return what `find` returns, or else say why it failed."""
    try:
        value = find()
    except (Exception, SystemExit) as error:
        say("!" + key, describe(error))
        return None
    say(key, value)
    return value


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def finish() -> None:
    _write(END)
    os._exit(0)  # Neither exit handlers nor threads stuck in a driver may hold the process.


def heard(output: bytes) -> Facts:
    """What was said, by key. The reason for a failure is under "!" and its key."""
    facts = {}
    for line in output.split(MARK)[1:]:
        try:
            key, value = json.loads(line.partition(b"\n")[0])
        except ValueError:
            continue
        facts[key] = value
    return facts
