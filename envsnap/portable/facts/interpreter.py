"""What the target Python says of itself. It imports none of the packages that it describes."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import platform
import site
import sys
import sysconfig
from typing import Any

from .builds import torch_build, vllm_build
from .changes import first_look
from .files import names_in
from .packages import conda_packages, distributions
from .shipping import Facts, attempt

_WATCHED_MODULES = ("vllm", "sglang", "torch", "transformers", "triton", "flashinfer")


def report(request: Facts) -> None:
    path = [entry for entry in request["sys_path"] if entry]
    if request["skip_startup_code"]:
        path = _site_without_code(path)
    if request["script_dir"]:
        path.insert(0, request["script_dir"])
    attempt("python", lambda: _python(path))
    attempt("markers", _marker_environment)
    copies = attempt("packages", lambda: distributions(path)) or []
    attempt("conda", lambda: conda_packages(sys.prefix))
    attempt("md5_refused", _md5_refused)
    origins = attempt("import_origins", lambda: _import_origins(path)) or {}
    if "torch" in origins:
        attempt("torch", lambda: torch_build(os.path.dirname(origins["torch"])))
    if "vllm" in origins:
        attempt("vllm", lambda: vllm_build(os.path.dirname(origins["vllm"])))
    attempt("changes", lambda: first_look(copies))


def _site_without_code(path: list[str]) -> list[str]:
    """Under -S: extend the path as `site` would, but run no .pth line and no sitecustomize."""
    read_pth = site.addpackage

    def read_pth_or_skip(*arguments: Any) -> None:
        with contextlib.suppress(ValueError):  # It cannot be decoded.
            read_pth(*arguments)

    hooks = ("exec", "execsitecustomize", "execusercustomize", "enablerlcompleter")
    vars(site).update(dict.fromkeys(hooks, lambda *_: None), addpackage=read_pth_or_skip)
    own, sys.path = sys.path, path[:]
    site.main()
    path, sys.path = sys.path, own
    return path


def _python(path: list[str]) -> Facts:
    if sys.prefix != sys.base_prefix:
        kind = "venv"
    else:
        kind = "conda" if os.path.isdir(os.path.join(sys.prefix, "conda-meta")) else "system"
    include = sysconfig.get_config_var("INCLUDEPY") or ""
    folders = (include, os.path.join(sys.base_prefix, "include", os.path.basename(include)))
    build = sys.version.replace("\n", " ")
    return {
        "version": platform.python_version().rstrip("+"),
        "executable": sys.executable,
        "prefix": sys.prefix,
        "kind": kind,
        "build": f"{build} ({sys.maxsize.bit_length() + 1}-bit runtime)",
        "platform": platform.platform(),
        "path": path,
        "has_headers": any(os.path.exists(os.path.join(f, "Python.h")) for f in folders if f),
    }


def _marker_environment() -> dict[str, str]:
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": ".".join(map(str, sys.implementation.version[:3])),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "platform_version": platform.version(),
        "python_full_version": platform.python_version(),
        "python_version": ".".join(platform.python_version_tuple()[:2]),
        "sys_platform": sys.platform,
    }


def _md5_refused() -> bool:
    import hashlib

    try:
        hashlib.md5(b"")
    except (ValueError, AttributeError):
        return True
    return False


def _import_origins(path: list[str]) -> dict[str, str]:
    """Where the engine's modules are found, and any other that hides an installed one."""
    installed: set[str] = set()
    loose: set[str] = set()
    for folder in path:
        modules = {name[:-3] if name.endswith(".py") else name for name in names_in(folder)}
        if folder.endswith("-packages"):
            installed |= modules
        elif not folder.startswith(os.path.dirname(os.__file__)):
            loose |= modules
    hiding = sorted(name for name in loose & installed if name.isidentifier() and name[0] != "_")
    own, sys.path = sys.path, path
    try:
        origins = {name: _origin(name) for name in (*_WATCHED_MODULES, *hiding)}
    finally:
        sys.path = own
    return {
        name: origin
        for name, origin in origins.items()
        if origin and (name in _WATCHED_MODULES or "-packages/" not in origin)
    }


def _origin(module: str) -> str | None:
    try:
        spec = importlib.util.find_spec(module)
    except Exception:  # Any package may have added a finder.
        return None
    if spec is None:
        return None
    if spec.origin and spec.origin != "namespace":
        return spec.origin
    return next(iter(spec.submodule_search_locations or ()), None)
