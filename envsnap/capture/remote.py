"""Calling a function of `envsnap.portable` in another Python, where envsnap is not installed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from envsnap import portable
from envsnap.errors import EnvsnapError
from envsnap.portable.facts.children import run
from envsnap.portable.facts.shipping import END, MARK, heard, reading

# Each module, after those that it imports.
_MODULES = {"live": ("connections", "server", "stall", "live"), "ray_nodes": ("ray_nodes",)}
_CALLER = """\
import json, sys, types
sys.path[:] = [entry for entry in sys.path if entry]
sys.modules["_envsnap"] = types.ModuleType("_envsnap")
for name, source in sources:
    module = sys.modules["_envsnap." + name] = types.ModuleType("_envsnap." + name)
    module.__package__ = "_envsnap"
    exec(source, vars(module))
answer = json.dumps(["answer", getattr(module, function)(*arguments)], ensure_ascii=False)
sys.stdout.buffer.write(mark + answer.encode("utf-8", "replace") + b"\\n" + end)
sys.stdout.flush()
"""


class NoAnswer(EnvsnapError):
    """The other Python could not be started, failed or took too long."""


def call(
    python: Sequence[str], job: str, *arguments: object, seconds: float = 90, **options: Any
) -> Any:
    """What `job`, a "module.function", returns there. `options` are those of Popen."""
    module, function = job.split(".")
    folder = Path(portable.__file__).parent
    sources = [(name, (folder / f"{name}.py").read_text("utf-8")) for name in _MODULES[module]]
    given = (sources, function, arguments, MARK, END)
    program = f"sources, function, arguments, mark, end = {given!a}\n{_CALLER}".encode()
    output, problem = run([*python, *reading(program)], seconds, program, **options)
    if "answer" not in (said := heard(output)):
        raise NoAnswer(problem or "gave no answer")
    return said["answer"]
