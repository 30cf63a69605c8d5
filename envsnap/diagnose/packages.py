"""Packages that do not fit each other, or the model."""

import posixpath

from envsnap.diagnose.case import Case, Found, release
from envsnap.diagnose.requirements import Conflict, conflicts, logged_conflicts
from envsnap.text import counted

_ENGINES = ("vllm", "sglang")
_MOST_CONFLICTS = 5


def transformers_mismatch(case: Case) -> Found | None:
    unknown = case.chain_says("Transformers does not recognize this architecture")
    if not (unknown or _fails_in_transformers(case)):
        return None
    engines = [package for package in case.machine.packages if package.name in _ENGINES]
    broken = next(
        (c for c in conflicts(case.machine, engines) if c.needed.name == "transformers"), None
    )
    checkpoint = case.snapshot.checkpoint
    saved_with = checkpoint.transformers_version if checkpoint else None
    have, saved = release(case.version("transformers"))[:2], release(saved_with)[:2]
    if broken:
        advice = broken.advice
    elif have and saved and (saved > have if unknown else saved != have):
        advice = f"Try transformers {saved_with}, with a release of the engine that allows it."
    elif unknown:
        advice = (
            "Upgrade transformers and the engine. "
            "A model with its own code needs --trust-remote-code."
        )
    elif case.snapshot.report and _names_a_misfit(case):
        advice = "Install the transformers that this release of the engine was made with."
    else:
        return None
    fits_badly = "model" if not broken and (unknown or saved) else "engine"
    return Found(
        f"This version of transformers does not fit the {fits_badly}",
        (
            unknown or case.headline,
            str(broken) if broken else case.installed("transformers"),
            f"The checkpoint was saved with transformers {saved_with}" if saved_with else None,
        ),
        advice,
    )


def _names_a_misfit(case: Case) -> bool:
    """A pasted report has no version ranges, but these errors need none."""
    return bool(
        case.says("is already used by a Transformers config")
        or case.in_error(r"cannot import name '\w+' from '(transformers)[.']")
    )


def _fails_in_transformers(case: Case) -> bool:
    if case.says("Unrecognized configuration class", "is already used by a Transformers config"):
        return True
    if case.exception not in ("ImportError", "ModuleNotFoundError", "AttributeError"):
        return False
    raised_there = bool(case.frames) and "/transformers/" in case.frames[-1].file
    return raised_there or bool(case.says("'transformers", "Tokenizer", "Config' ", "Processor' "))


def architecture_unsupported(case: Case) -> Found | None:
    quote = case.says("are not supported for now")
    if not quote or case.logged("Error in inspecting model architecture"):
        return None
    name = case.in_error(r"""\[['"](\w{1,100})""") or "this architecture"
    engine = case.snapshot.engine
    return Found(
        f"This release of the engine does not have {name}",
        (quote, engine.version and f"The engine's version is {engine.version}"),
        f"Use a release whose list of supported models has {name}, "
        "or try --model-impl transformers.",
    )


def torch_abi_mismatch(case: Case) -> Found | None:
    symbol = case.in_error(r"undefined symbol: (\S{1,500})") or ""
    if not (
        any(name in symbol for name in ("torch", "c10")) or symbol.startswith(("_ZN2at", "_ZNK2at"))
    ):
        return None
    broken = (c for c in conflicts(case.machine, case.machine.packages) if c.needed.name == "torch")
    extension = case.in_error(r"-packages/(\w{1,80})") or "the extension"
    return Found(
        f"{extension} was compiled for another version of torch",
        (case.says("undefined symbol"), str(next(broken, "")) or case.installed("torch")),
        f"Install {extension} in a clean virtual environment, and let it bring the torch it pins.",
    )


def shadowed_import(case: Case) -> Found | None:
    for name in _ENGINES:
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


def dependency_conflict(case: Case) -> Found | None:
    found = list(conflicts(case.machine, case.machine.packages))
    if case.snapshot.report:
        found += logged_conflicts(case.machine, case.log)
    if not found:
        return None
    found.sort(
        key=lambda conflict: (
            not _in_traceback(case, conflict),
            conflict.needer.name not in _ENGINES,
        )
    )
    first, more = found[0], found[_MOST_CONFLICTS:]
    return Found(
        f"{first.needed.name} {first.needed.version} does not suit {first.needer.name}",
        (
            *map(str, found[:_MOST_CONFLICTS]),
            f"and {counted(len(more), 'more conflict')}" if more else None,
        ),
        first.advice,
        note=not _in_traceback(case, first),
    )


def _in_traceback(case: Case, conflict: Conflict) -> bool:
    """The engine is in every traceback, so of the needer only the raising frame counts."""
    needed, needer = (
        package.name.replace("-", "_") for package in (conflict.needed, conflict.needer)
    )
    if case.passes_through(f"/{needed}/", f"/{needed}.py") or case.says(f"'{needed}", f"{needed} "):
        return True
    raised_in = case.frames[-1].file if case.frames else ""
    return needer not in _ENGINES and (f"/{needer}/" in raised_in or f"/{needer}.py" in raised_in)
