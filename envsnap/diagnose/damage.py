"""Installed files that are not as their wheels had them: notes, unless the failure is near."""

import re

from envsnap.diagnose.case import Case, Found
from envsnap.diagnose.links import INSTALLED_FILES
from envsnap.model.software import DamagedFile, DamageKind
from envsnap.text import counted, human_size

_MOST_FILES, _MOST_WEIGHED = 5, 2000


def packages_overlap(case: Case) -> Found | None:
    """Two distributions have installed different files at one path."""
    files, near = _damaged(case, "overwritten")
    if not files:
        return None
    loser, winner = _name(files[0].package), _name(files[0].overwritten_by)
    if loser == winner:
        summary = f"{loser} is a mix of two versions"
        advice = f"Run `pip uninstall {loser}` until nothing is left, and install it again."
    else:
        summary = f"{winner} has overwritten files of {loser}"
        advice = f"Run `pip uninstall {loser} {winner}`, and install only the one that you need."
    said = [f"{file.name} is {file.overwritten_by}'s, not {file.package}'s" for file in files]
    return Found(summary, _few(said), advice, INSTALLED_FILES, note=not near)


def package_files_missing(case: Case) -> Found | None:
    """A distribution is listed as installed, but some of its files are gone."""
    files, near = _damaged(case, "removed")
    if not files:
        return None
    return Found(
        f"Files of {_name(files[0].package)} are missing",
        _few([f"{file.name} is in {file.package}'s RECORD, and is not there" for file in files]),
        f"{_reinstall(files[0])} Uninstalling another package that shared the files does this.",
        INSTALLED_FILES,
        note=not near,
    )


def package_file_cut(case: Case) -> Found | None:
    """A file is empty, or a library ends early."""
    files, near = _damaged(case, "cut")
    if not files:
        return None
    said = [
        f"{file.name} has {human_size(file.size or 0)} of its {human_size(file.listed_size or 0)}"
        for file in files
    ]
    # Loading such a library often ends in a bus error, which names nothing.
    is_bus_error = case.failure is not None and case.failure.signal == "SIGBUS"
    return Found(
        f"A file of {_name(files[0].package)} is cut short",
        _few(said),
        f"{_reinstall(files[0])} Check first that the disk is not full.",
        INSTALLED_FILES,
        note=not (near or is_bus_error),
    )


def package_files_edited(case: Case) -> Found | None:
    """Files were edited or added after they were installed."""
    files, near = _damaged(case, "edited", "added")
    if not files:
        return None
    return Found(
        f"{_name(files[0].package)} was changed after it was installed",
        _few([f"{file.name} was {file.kind}" for file in files]),
        _reinstall(files[0]) + _how_to_keep(case, "the change"),
        INSTALLED_FILES,
        note=not near,
    )


def stray_file(case: Case) -> Found | None:
    """site-packages holds code that no distribution has installed."""
    files, near = _damaged(case, "stray")
    if not files:
        return None
    return Found(
        f"Python loads {files[0].name}, which belongs to no package",
        _few([f"{file.location}/{file.name} is in no RECORD" for file in files]),
        "Move it away and try again." + _how_to_keep(case, "it"),
        INSTALLED_FILES,
        note=not near,
    )


def _damaged(case: Case, *kinds: DamageKind) -> tuple[list[DamagedFile], bool]:
    """The files of these kinds with those near the failure first, and whether there is one."""
    files = [file for file in case.machine.damaged_files if file.kind in kinds]
    files = [file for file in files[:_MOST_WEIGHED] if not file.is_certificate]
    files.sort(key=lambda file: not _is_near(case, file))
    return files, bool(files) and _is_near(case, files[0])


def _is_near(case: Case, file: DamagedFile) -> bool:
    """Whether the traceback passes through it, or else the error names what is not intact."""
    if any(frame.file.endswith(f"-packages/{file.name}") for frame in case.frames[-50:]):
        return True
    stem = file.name.rstrip("/").removesuffix("/__init__.py").rpartition("/")[2].partition(".")[0]
    named = (f"{before}{stem}{after}" for before in "/.'" for after in "/.'")
    return file.kind not in ("edited", "added") and any(word in case.error for word in named)


def _name(package: str | None) -> str:
    """People paste advice into their shell, so it holds nothing but a package's name."""
    return package if package and re.fullmatch(r"[a-z0-9][a-z0-9-]{0,99}", package) else "PACKAGE"


def _reinstall(file: DamagedFile) -> str:
    return f"Run `pip install --force-reinstall --no-deps --no-cache-dir {_name(file.package)}`."


def _few(lines: list[str]) -> tuple[str | None, ...]:
    more = lines[_MOST_FILES:]
    return *lines[:_MOST_FILES], f"and {counted(len(more), 'more file')}" if more else None


def _how_to_keep(case: Case, what: str) -> str:
    has_patches = any(file.package for file in case.snapshot.files)
    return "" if has_patches else f" To keep {what} in a report, capture with --include-patches."
