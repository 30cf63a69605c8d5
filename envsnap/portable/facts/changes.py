"""Which of a package's Python files differ from what was released or committed."""

from __future__ import annotations

import os

from .files import read_bytes
from .packages import distributions
from .record import changed_files, python_files
from .shipping import Facts, describe, say

_ENGINES = ("vllm", "sglang")  # With their variants and plugins, such as vllm-ascend.
_MAX_FILE = 1 << 20
_MAX_TOTAL = 8 << 20


def first_look(copies: list[Facts]) -> Facts:
    """By metadata folder: every checkout's state, and a quick check of the engine's files."""
    chosen = (c for c in copies if c["checkout"] or c["name"].lower().startswith(_ENGINES))
    return {copy["info"]: _changes(copy, thorough=False) for copy in chosen}


def _changes(copy: Facts, thorough: bool) -> Facts:
    try:
        if copy["checkout"]:
            from .checkout import git_state

            return git_state(copy["checkout"])
        return {"changed_files": changed_files(copy["info"], thorough)}
    except Exception as error:
        return {"!": describe(error)}


def report_changes(request: Facts) -> None:
    """A full check of the engine, and of each installed package that owns one of `files`."""
    files = {os.path.realpath(file) for file in request["files"]}
    changes = []
    for copy in distributions(request["path"]):
        folder = os.path.realpath(copy["folder"]) + "/"
        inside = {file[len(folder) :] for file in files if file.startswith(folder)}
        owns = inside and not inside.isdisjoint(python_files(copy["info"]))
        if not copy["checkout"] and (owns or copy["name"].lower().startswith(_ENGINES)):
            changes.append([copy["name"], copy["folder"], _changes(copy, thorough=True)])
    say("changes", changes)


def report_files(request: Facts) -> None:
    """The bytes of `files`, as Latin-1 text. Links, and files that are too large, are left out."""
    left = _MAX_TOTAL
    for folder, name in request["files"]:
        path = os.path.join(folder, name)
        inside = os.path.realpath(path).startswith(os.path.realpath(folder) + "/")
        plain = os.path.isfile(path) and not os.path.islink(path) and os.access(path, os.R_OK)
        if inside and plain and os.path.getsize(path) <= min(left, _MAX_FILE):
            data = read_bytes(path, _MAX_FILE)
            left -= len(data)
            say(path, data.decode("latin-1"))
