"""All that has to be asked on the spot, side by side: here, or shipped to a container or node."""

from __future__ import annotations

import os
import sys
from functools import partial
from typing import Callable

from . import host
from .children import ask, side_by_side
from .shipping import Facts, say
from .tools import tool_versions

NVML_LIBRARY = "libnvidia-ml.so.1"
_LIBRARY_FOLDERS = (
    *("/usr/lib/wsl/lib", "/usr/local/nvidia/lib64", "/usr/lib64", "/usr/lib"),
    *("/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/run/opengl-driver/lib"),
)
# These would make the child interactive or noisy, and do not change what it can import.
_UNWANTED = ("PYTHONINSPECT", "PYTHONVERBOSE", "PYTHONPROFILEIMPORTTIME", "PYTHONWARNINGS")


def _variables(request: Facts) -> dict[str, str]:
    """Ours stand in for those that are not given, but never reach another user's Python."""
    return dict(request["env"] or ({} if request["owner"] else os.environ))


def child_options(request: Facts) -> Facts:
    """How to start a child so that it finds what the command finds, with no more rights."""
    return {
        "env": {
            name: value for name, value in _variables(request).items() if name not in _UNWANTED
        },
        "cwd": request["cwd"] if os.path.isdir(request["cwd"]) else None,
        **request["owner"],
    }


def ask_python(request: Facts) -> Facts:
    """Under "!startup": why the Python had to be asked again without its start-up code."""
    python = [request["python"], *request["python_flags"]]
    options = child_options(request)

    def once(skip_startup_code: bool) -> Facts:
        question = {"script_dir": request["script_dir"], "skip_startup_code": skip_startup_code}
        argv = [*python, "-S"] if skip_startup_code else python
        return ask(argv, "interpreter.report", question, request["seconds"], **options)

    facts = once(False)
    if "!" in facts and "packages" not in facts:
        again = once(True)
        if "python" in again:
            return {**again, "!startup": facts["!"]}
    return facts


def find_nvml(env: dict[str, str]) -> str | None:
    """The driver's library, found without loading it."""
    folders = [*filter(None, env.get("LD_LIBRARY_PATH", "").split(":"))]
    folders += map(os.path.dirname, host.linked_libraries("", NVML_LIBRARY))
    paths = (os.path.join(folder, NVML_LIBRARY) for folder in (*folders, *_LIBRARY_FOLDERS))
    return next(filter(os.path.exists, paths), None)


def nvml_options(request: Facts, library: str) -> Facts:
    options = child_options(request)
    folders = [options["env"].get("LD_LIBRARY_PATH"), os.environ.get("LD_LIBRARY_PATH")]
    if not host.linked_libraries("", NVML_LIBRARY):
        folders.append(os.path.dirname(library))
    options["env"]["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    return options


def ask_nvml(request: Facts) -> Facts:
    if request["owner"]:  # Root must not load a library of another user's choice.
        request = {**request, "env": {}, "owner": {}, "cwd": "/"}
    library = find_nvml(_variables(request))
    if library is None:
        return {"library": None}
    python = [sys.executable, "-I", "-S"]
    limit = 2 * request["nvml"]["patience"] + request["seconds"]
    facts = ask(python, "nvml.report", request["nvml"], limit, **nvml_options(request, library))
    try:
        facts["xids"] = host.xid_errors(request["root"])
    except OSError as error:
        facts["!xids"] = f"the kernel's log cannot be read: {error.strerror}"
    return {**facts, "library": os.path.realpath(library)}


def survey(request: Facts) -> Facts:
    """By subject, as `side_by_side` gives it. `root` is "" when the target's files are ours."""
    env, root, owner = _variables(request), request["root"], request["owner"]
    cwd = request["cwd"] or os.getcwd()
    uid = owner.get("user", os.geteuid())
    home = host.home_of(env, uid)
    jobs: dict[str, Callable[[], object]] = {}
    if request["python"]:
        jobs["python"] = lambda: ask_python(request)
    jobs["nvml"] = lambda: ask_nvml(request)
    if not root:
        jobs["tools"] = lambda: tool_versions(child_options(request))
        jobs["addresses"] = host.addresses
    jobs["kernel"] = lambda: host.kernel(root)
    jobs["cudnn"] = lambda: host.linked_libraries(root, "libcudnn")
    jobs["shm"] = lambda: host.space(f"{root}/dev/shm")
    jobs["disk"] = lambda: host.space(root + cwd)
    jobs["home_writable"] = lambda: host.writable(root + home, owner)
    for name, folder in host.cache_folders(env, home).items():
        jobs[f"cache.{name}"] = partial(host.cache, os.path.join(cwd, folder), root, owner)
    facts = side_by_side(jobs, 2 * (request["seconds"] + request["nvml"]["patience"]) + 5)
    return {**facts, "env": env, "uid": uid, "home": home}


def report(request: Facts) -> None:
    """`survey`, in a Python that was started for it, with the files that probes read."""
    host.report_files(request)
    for key, value in survey({**request, "python": request["python"] or sys.executable}).items():
        say(key, value)


def report_nvml(request: Facts) -> None:
    say("nvml", ask_nvml(request))
