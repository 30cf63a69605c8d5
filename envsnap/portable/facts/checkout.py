"""The commit of an editable install's checkout, and the Python files that differ from it."""

from __future__ import annotations

import os

from .children import run
from .shipping import Facts


def git_state(folder: str) -> Facts:
    """File names are relative to `folder`."""

    def git(*words: str, optional: bool = False) -> str:
        # Without these options git would refresh the index, and might start a daemon.
        quiet = ("--no-optional-locks", "-c", "core.fsmonitor=false")
        output, problem = run(["git", *quiet, "-C", folder, *words], 10)
        if problem and not optional:
            raise RuntimeError(f"git {problem}")
        return os.fsdecode(output).strip("\n")

    commit, _, subdirectory = git("rev-parse", "HEAD", "--show-prefix").partition("\n")
    if subdirectory and not git("ls-files", "--", "pyproject.toml", "setup.py", "setup.cfg"):
        raise RuntimeError("its folder is not tracked by git")
    edited = git("diff", "--name-only", "--no-renames", "--relative", "-z", "HEAD", "--", "*.py")
    added = git("ls-files", "--others", "--exclude-standard", "-z", "--", "*.py")
    names = {name for name in f"{edited}\0{added}".split("\0") if name}
    remotes = git("config", "--get-regexp", r"^remote\..*\.url$", optional=True).splitlines()
    urls = dict(line.split(" ", 1) for line in remotes if " " in line)
    return {
        "commit": commit,
        "url": urls.get("remote.origin.url") or next(iter(urls.values()), None),
        "subdirectory": subdirectory.rstrip("/") or None,
        "changed_files": sorted(name for name in names if "site-packages/" not in name),
    }
