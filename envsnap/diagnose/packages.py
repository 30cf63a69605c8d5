"""Packages that do not build, or do not fit each other."""

import re

from envsnap.diagnose import links
from envsnap.diagnose.case import Case, Found
from envsnap.diagnose.requirements import (
    BrokenRequirement,
    conflicts,
    engine_range,
    install,
    logged_conflicts,
    suits_engine,
)
from envsnap.engines.names import ENGINES
from envsnap.text import counted

_MOST_CONFLICTS = 5
_API_ERRORS = ("ImportError", "ModuleNotFoundError", "AttributeError", "TypeError")


def torch_abi_mismatch(case: Case) -> Found | None:
    """A compiled extension was built against another torch than the installed one."""
    symbol = case.in_error(r"undefined symbol: (\S{1,500})") or ""
    if "torch" in symbol or "c10" in symbol or symbol.startswith(("_ZN2at", "_ZNK2at")):
        path = case.in_error(r"([^\s:]{0,400}\.so)[.\d]*: undefined symbol") or ""
        named = re.search(r"-packages/(\w{1,80})|/(vllm|sgl_kernel)/[^/]+$", path)
        extension = (named[1] or named[2]) if named else "the extension"
    elif case.says("operator torchvision::nms does not exist"):
        extension = "torchvision"
    else:
        return None
    if extension in ("vllm", "sgl_kernel", "torch", "the extension"):
        advice = "Install the engine in a clean virtual environment, with the torch that it pins. "
        advice += "Build a source checkout again."
    else:
        advice = f"Install {extension} in a build for the installed torch, or remove it if nothing "
        advice += "requires it. Keep torch: the engine pins it."
    broken = (c for c in conflicts(case.machine) if c.needed.name == "torch")
    subject = "A part of torch" if extension == "torch" else extension
    return Found(
        f"{subject} was compiled for another version of torch",
        (
            case.says("undefined symbol", "operator "),
            str(next(broken, "")) or case.installed("torch"),
        ),
        advice,
        link=links.INSTALLING,
    )


def package_build_failed(case: Case) -> Found | None:
    """An installer built a package from source, and that build is what failed."""
    said = case.logged(
        "subprocess-exited-with-error", "Failed building wheel for", "Failed to build"
    )
    in_build = case.place("setuptools/", "_distutils/", "setup.py", "pyproject_hooks/")
    by_tool = case.says(
        "ninja: build stopped", "FAILED: ... CMakeFiles/", "Command '['cmake', '--build'"
    )
    if not (by_tool or (said and (in_build or case.says("subprocess-exited-with-error")))):
        return None
    return Found(
        "Code was being built from source, and the build failed",
        (case.headline, said),
        "Read the build's first error, which `pip install -v` shows. If no build was meant, no "
        "wheel fits this Python and system: `pip install --only-binary :all: ...` names the "
        "package, and another Python version often has one.",
        link=links.INSTALLING,
    )


def dependency_conflict(case: Case) -> Found | None:
    """An installed version is outside the range that another package requires."""
    found = list(conflicts(case.machine))
    if case.snapshot.report:
        found += logged_conflicts(case.machine, case.log)
    if not found:
        return None
    found.sort(key=lambda conflict: (not _in_traceback(case, conflict), not conflict.by_engine))
    first, more = found[0], found[_MOST_CONFLICTS:]
    return Found(
        f"{first.needed.name} {first.needed.version} does not suit {first.needer.name}",
        (
            *map(str, found[:_MOST_CONFLICTS]),
            f"and {counted(len(more), 'more conflict')}" if more else None,
        ),
        _cure(case, first),
        links.REQUIREMENTS,
        note=not _in_traceback(case, first),
    )


def _cure(case: Case, conflict: BrokenRequirement) -> str:
    """Advice that does not mend another package's requirement by breaking the engine's."""
    name = conflict.needed.name
    allowed = engine_range(case.machine, name)
    if conflict.by_engine or not allowed:
        return conflict.advice
    if suits_engine(case.machine, name, conflict.wanted):
        return f"Install a version that fits both: {install(name, f'{allowed},{conflict.wanted}')}"
    return (
        f"The engine requires {name}{allowed}, so keep that: change or remove "
        f"{conflict.needer.name}."
    )


def _in_traceback(case: Case, conflict: BrokenRequirement) -> bool:
    """Whether it failed in, or about, one of the two. Nearly all fails in torch or the engine."""
    needed, needer = (
        package.name.replace("-", "_") for package in (conflict.needed, conflict.needer)
    )
    is_api_error = case.exception in _API_ERRORS
    if needed in ("torch", *ENGINES) and not is_api_error:
        return False
    if case.says("does not recognize this architecture"):  # Meeting the range need not cure that.
        return False
    if case.says(f"'{needed}'", f"'{needed}.", f"{needed}>", f"{needed}<", f"{needed}="):
        return True
    suspects = [needed] if conflict.by_engine else [needed, needer]
    frames = case.frames if is_api_error and needed != "torch" else case.frames[-1:]
    files = [
        (f.file, name) for name in suspects for f in (frames if name == needed else frames[-1:])
    ]
    return any(f"/{name}/" in file or f"/{name}.py" in file for file, name in files)
