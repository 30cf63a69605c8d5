"""The changed source files themselves, for a reporter who has agreed to share them."""

import posixpath

from envsnap.model.machine import Machine
from envsnap.model.run import IncludedFile
from envsnap.model.software import Package
from envsnap.probes.asking import ask_about_files
from envsnap.probes.target import Target


def collect_patches(
    machine: Machine, target: Target
) -> tuple[tuple[IncludedFile, ...], dict[str, bytes]]:
    """Whole files. One that was removed, or is too large, stays a name in `changed_files`."""
    wanted = [
        (package, package.location, name)
        for package in machine.packages
        for name in package.changed_files
        if package.location and name.endswith(".py")
    ]
    if not wanted:
        return (), {}
    question = {"files": [[folder, name] for _, folder, name in wanted]}
    said = ask_about_files(target, "changes.report_files", question)
    files, members = [], {}
    for package, folder, name in wanted:
        if (text := said.get(posixpath.join(folder, name))) is not None:
            member = f"patches/{package.name}/{name}"
            why = "uncommitted change" if package.origin == "editable" else "differs from its wheel"
            path = _import_path(package, name, machine.python.path)
            files.append(IncludedFile(path, member, why, package=package.name))
            members[member] = text.encode("latin-1")
    return tuple(files), members


def _import_path(package: Package, name: str, sys_path: tuple[str, ...]) -> str:
    """Where the file would lie below site-packages: a checkout may keep its code in src/."""
    top, _, rest = name.partition("/")
    is_source_root = top in ("src", "python", "lib") and (
        top == "src" or f"{package.location}/{top}" in sys_path
    )
    return rest if package.origin == "editable" and is_source_root else name
