"""The full check of installed files against RECORD, made once the run is over."""

from collections.abc import Sequence

from msgspec.structs import replace

from envsnap.model.machine import Machine
from envsnap.model.software import Package
from envsnap.probes.asking import ask_about_files
from envsnap.probes.target import Target
from envsnap.text import normalized_name


def with_changed_files(
    machine: Machine, target: Target, traceback_files: Sequence[str]
) -> tuple[Package, ...]:
    """The packages, with the changed files of the engine and of those in the traceback."""
    if not machine.packages:
        return ()
    question = {"path": list(machine.python.path), "files": list(traceback_files)}
    said = ask_about_files(target, "changes.report_changes", question)
    if "changes" not in said:
        raise RuntimeError(f"the check {said.get('!')}")
    changed = {
        (normalized_name(name), folder): tuple(changes["changed_files"])
        for name, folder, changes in said["changes"]
        if "changed_files" in changes
    }
    return tuple(
        replace(package, changed_files=changed[package.name, package.location])
        if (package.name, package.location) in changed
        else package
        for package in machine.packages
    )
