"""Imports and calls that do not find what they ask for."""

import posixpath
import re
import sys

from envsnap.diagnose import links
from envsnap.diagnose.case import Case, Found
from envsnap.engines.names import ENGINES
from envsnap.text import normalized_name

_PACKAGE = re.compile(r".*-packages/(\w{1,80})|(?!.*/lib/python).*/(vllm\w{0,20}|sglang)/")
_IN_NO_PACKAGE = sys.stdlib_module_names | {"transformers_modules"}
_MISCALLED = (
    *("() missing ... required", "() got an unexpected keyword", "() takes ... given"),
    *("() got multiple values for argument", "() is missing value for argument"),
    *("() expected at most ... argument(s)", "Mismatched type on argument"),
    "(): incompatible function arguments",
)
# Nearer to the user's own code, the arguments may be the user's.
_DEEP_IN_ENGINE = re.compile(
    r"/vllm_\w+/|/(?:model_executor|layers|models|managers|attention|worker|kv_transfer|lora"
    r"|disaggregation|speculative|spec_decode)/|/_custom_ops\.py|/vllm_flash_attn/"
)


def module_missing(case: Case) -> Found | None:
    """The engine, or a package that installed code imports, is not in this Python."""
    name = case.in_error(r"No module named '?(\w{1,80})(?:'(?!; )|$)")
    name = name or case.in_error(r"No package metadata was found for ([\w-]{1,80})")
    name = name or case.in_error(r"\b(vllm|sglang): (?:command )?not found")
    if not name or case.version(normalized_name(name)):
        return None
    if name in _IN_NO_PACKAGE:
        return None
    python = case.machine.python.executable
    evidence = (case.headline, python and f"The Python is {python}")
    if name in ENGINES and case.engine_frame is None:
        return Found(
            f"{name} is not installed in the Python that ran",
            evidence,
            f"Activate the environment that has it, or install it: python -m pip install {name}",
            links.chosen(links.INSTALLING, name),
        )
    if name == "torch" and case.place("setuptools/build_meta.py"):
        return Found(
            "A package's source build could not import torch",
            evidence,
            "Builds run in an empty environment. Install torch, setuptools and wheel first, and "
            "then that package with --no-build-isolation.",
            "https://pip.pypa.io/en/stable/reference/build-system/",
        )
    # A script's own import may be of its own file, which no package supplies.
    importer = next((f.file for f in reversed(case.frames) if "importlib" not in f.file), "")
    if not (case.engine_frame or "-packages/" in importer or (case.engine and not case.frames)):
        return None
    return Found(
        f"The module {name} is not installed",
        evidence,
        f"Install the package that provides {name} into the same environment, if there is one for "
        "this hardware. `pip check` lists required packages that are missing; an optional "
        "feature's may come with one of the engine's extras. If there is none, avoid the feature "
        "that imports it, or report that import.",
        links.INSTALLING,
    )


def package_api_mismatch(case: Case) -> Found | None:
    """Code asks an installed package for a name that its version does not have."""
    name = (
        case.in_error(r"^ImportError: (?:\[.{0,80}\] )?cannot import name '\w+' from '(\w{1,80})")
        or case.in_error(r"^AttributeError: module '(\w{1,80})[\w.]*' has no attribute")
        or case.in_error(r"^ModuleNotFoundError: No module named '(\w{1,80})\.")
    )
    is_users = case.says(
        "circular import", "is not a package", "(unknown location)", "'__version__'"
    )
    if not name or is_users or name in _IN_NO_PACKAGE:
        return None
    if name == "triton" and case.platform not in ("cuda", "rocm"):
        return None  # There it is vLLM's own stand-in.
    found_at = case.in_error(r"' \((/[^)]{1,500})\)")
    if found_at and not _PACKAGE.match(found_at):
        return None  # The name leads to a file of the user's, and not to a package.
    frames = [f for f in case.frames if "importlib" not in f.file and f.function != "__getattr__"]
    asker = _PACKAGE.match(frames[-1].file) if frames else None
    user = (asker[1] or asker[2]) if asker else None
    if user == name or not (user or found_at or name in ENGINES or (case.engine and not frames)):
        return None
    could_be_hidden = name in ENGINES and not found_at
    return Found(
        f"{user or 'The code'} asks {name} for something that the installed version does not have",
        (case.headline, case.installed(normalized_name(name)), user and case.installed(user)),
        f"Install versions of {user or 'that code'} and {name} that were released for each other, "
        "best together in a clean environment. `pip check` shows a broken requirement."
        + f" A folder named {name} where it runs would hide the installed one."
        * could_be_hidden,
        links.REQUIREMENTS,
    )


def call_mismatch(case: Case) -> Found | None:
    """The engine, or its plugin, calls a function with arguments that it does not take."""
    quote, frame = case.says(*_MISCALLED), case.raised_in
    if not (quote and frame and _DEEP_IN_ENGINE.search(frame.file)):
        return None
    if frame is not case.engine_frame and not re.search(r"/vllm_\w+/", frame.file):
        return None
    return Found(
        "The engine calls a function with arguments that it does not take",
        (quote, case.place(frame.file)),
        "If one of the two sides is a plugin or another package, install the version of it that "
        "goes with this release (`pip check` shows a broken requirement). If both are the "
        "engine's own, it is a bug in this release, and not in your settings.",
        links.REQUIREMENTS,
        is_vague=True,
    )


def shadowed_import(case: Case) -> Found | None:
    """A file or folder of the user's is imported in place of the installed engine."""
    for name in ENGINES:
        origin = case.machine.python.import_origins.get(name)
        if origin and _shadows(case, name, origin):
            path = origin.removesuffix("/__init__.py")
            evidence = (f"`import {name}` leads to {origin}", case.installed(name))
        elif case.says(f"'{name}' is not a package") or (
            case.says(f"/{name}.py)") and case.says(f"'{name}'")
        ):
            path, evidence = f"{name}.py", (case.headline or "", None)
        elif case.says(f"from '{name}' (unknown location)"):  # A folder with no __init__.py.
            path, evidence = f"{name}/", (case.headline or "", None)
        else:
            continue
        return Found(
            f"{path} hides the installed {name}",
            evidence,
            f"Rename {path}, or run from another folder with it off PYTHONPATH.",
            "https://docs.python.org/3/library/sys_path_init.html",
        )
    return None


def _shadows(case: Case, name: str, origin: str) -> bool:
    package = case.machine.package(name)
    if package is None or not package.location or "-packages/" in origin:
        return False
    home = package.location.rstrip("/")
    if package.origin == "editable":
        return not origin.startswith(f"{home}/")
    return posixpath.dirname(origin.removesuffix("/__init__.py")) != home
