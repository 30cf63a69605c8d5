"""Putting questions to the portable code: in this process, or through the target's launcher."""

import os
import sys
from pathlib import Path

from envsnap.portable.facts.children import ask
from envsnap.portable.facts.files import read_text
from envsnap.portable.facts.shipping import Facts
from envsnap.probes.target import Target
from envsnap.probes.tree import FolderTree, integer

PYTHON_SECONDS = 20.0  # A cold network file system is slow; only start-up code hangs for longer.
DRIVER_PATIENCE = 10.0  # For one call. Waking eight GPUs without persistence mode takes seconds.
REMOTE_SECONDS = 90.0


def shares_our_files(target: Target) -> bool:
    try:
        return not target.launcher and os.path.samefile(target.root, "/")
    except OSError:
        return False


def request_for(target: Target, remote: bool = False) -> Facts:
    nvml: Facts = {"patience": DRIVER_PATIENCE}
    if remote:
        nvml["pynvml_source"] = read_text(_pynvml_path())
    else:
        nvml["pynvml_path"] = _pynvml_path()
    return {
        "python": target.python,
        "python_flags": list(target.python_flags),
        "script_dir": target.script_dir,
        "env": target.env,
        "cwd": target.cwd,
        "root": "" if remote or shares_our_files(target) else str(target.root),
        "owner": {} if remote else _other_owner(target.pid),
        "seconds": PYTHON_SECONDS,
        "nvml": nvml,
    }


def _pynvml_path() -> str:
    """By file name, because an old `pynvml` distribution's folder would win an import."""
    paths = (os.path.join(folder, "pynvml.py") for folder in sys.path if folder)
    return next(filter(os.path.isfile, paths), "pynvml.py")


def _other_owner(pid: int | None) -> Facts:
    """Root runs another user's Python as that user: its start-up code is theirs to choose."""
    if pid is None or os.geteuid() != 0:
        return {}
    status = FolderTree(Path("/")).fields(f"/proc/{pid}/status", ":")
    if not (user := integer(status.get("Uid"))):
        return {}
    groups = [int(group) for group in status.get("Groups", "").split()]
    return {"user": user, "group": integer(status.get("Gid")), "extra_groups": groups}


def ask_inside(target: Target, job: str, request: Facts) -> Facts:
    """Run a job of `portable.facts` through the launcher, in the first Python that answers."""
    answers = []
    for python in [target.python] if target.python else ["python3", "python"]:
        answers.append(ask([*target.launcher, python, "-I", "-S"], job, request, REMOTE_SECONDS))
        if answers[-1].keys() - {"!"}:
            return answers[-1]
    return answers[0]


def ask_about_files(target: Target, job: str, request: Facts) -> Facts:
    """Run a job that only reads the target's files: there, or here with its user's rights."""
    if target.launcher:
        return ask_inside(target, job, request)
    owner = _other_owner(target.pid)
    # That user may have no right to run envsnap's own Python.
    theirs = target.python if owner and os.path.exists(target.python or "") else None
    options: Facts = owner | {"env": {}} if owner else {}
    return ask([theirs or sys.executable, "-I", "-S"], job, request, REMOTE_SECONDS, **options)
