"""All the facts of a machine. Nothing here raises: what fails is recorded as unavailable."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from envsnap.engines.variables import is_recorded
from envsnap.model.machine import Machine
from envsnap.portable.facts.children import side_by_side
from envsnap.portable.facts.shipping import Facts, describe, heard, program
from envsnap.portable.facts.survey import survey
from envsnap.probes import accelerators, box, cgroup, cpu, fabric, gpu, system, toolkit
from envsnap.probes.asking import REMOTE_SECONDS, ask_inside, request_for, shares_our_files
from envsnap.probes.changes import with_changed_files
from envsnap.probes.libraries import with_loaded_libraries
from envsnap.probes.part import Part, combine
from envsnap.probes.python import python_part
from envsnap.probes.scene import Scene
from envsnap.probes.target import Target
from envsnap.probes.tree import CopiedTree, FolderTree

# By the field that is unavailable should the probe itself fail.
_PROBES: dict[str, Callable[[Scene], Part]] = {
    "system": system.system_part,
    "python": python_part,
    "cuda": toolkit.toolkit_part,
    "cpu": cpu.cpu_part,
    "memory": cpu.memory_part,
    "gpu": gpu.gpu_part,
    "nics": fabric.nics_part,
    "pci": fabric.pci_part,
    "box": box.box_part,
}
_READ_BY_PROBES = [
    pattern for probe in (system, toolkit, cpu, gpu, accelerators, fabric, box, cgroup)
    for pattern in probe.FILES
]  # fmt: skip
_READING_SECONDS = 20.0


def probe_machine(target: Target) -> Machine:
    try:
        scene = _scene(target)
    except Exception as error:
        return Machine(unavailable=dict.fromkeys((*_PROBES, "packages"), describe(error)))
    return _machine(scene)


def survey_program(target: Target) -> bytes:
    """A program for any Python 3.8, to be run as `python -I -S -` where envsnap is not installed.

    Its output goes to `machine_from_survey`. An empty Target() means that Python and its variables.
    """
    return program("survey", "report", _remote_request(target))


def machine_from_survey(output: bytes) -> Machine:
    facts = {"!": "the survey gave no answer"} | heard(output)
    scene = _copied_scene(facts)
    node_env = {name: value for name, value in sorted(scene.env.items()) if is_recorded(name)}
    return replace(_machine(scene), node_env=node_env)


def _remote_request(target: Target) -> Facts:
    return request_for(target, remote=True) | {"copy": _READ_BY_PROBES}


def _copied_scene(facts: Facts) -> Scene:
    tree = CopiedTree(**facts.get("files", {"texts": {}, "links": {}}))
    return Scene(facts, tree, tree)


def _scene(target: Target) -> Scene:
    here = FolderTree(Path("/"))
    tree = here if shares_our_files(target) else FolderTree(target.root)
    no_python = "no Python was found for the command"
    if target.launcher:
        facts = ask_inside(target, "survey.report", _remote_request(target))
        if "files" in facts or target.root == Path("/"):
            scene = _copied_scene(facts)
            return replace(scene, process_tree=here, pid=target.pid) if target.pid else scene
        no_python = f"its Python {facts.get('!')}"
        target = replace(target, python=None)
    elif target.pid and tree is not here and not _is_our_python(target, tree):
        no_python = "its Python is in another mount namespace, such as a container's"
        target = replace(target, python=None)
    facts = {"!python": no_python, "guessed": target.guessed} | survey(request_for(target))
    return Scene(facts, tree, here if target.pid else tree, target.pid)


def _is_our_python(target: Target, tree: FolderTree) -> bool:
    """A service with its own /tmp has another root, and yet the same installation."""
    try:
        folder = Path(target.python or "").parent
        return folder.is_absolute() and folder.samefile(tree.locate(str(folder)))
    except OSError:
        return False


def _machine(scene: Scene) -> Machine:
    jobs = {field: partial(probe, scene) for field, probe in _PROBES.items()}
    results = side_by_side(jobs, _READING_SECONDS)
    return combine(
        results.get(field) or Part(unavailable={field: results[f"!{field}"]}) for field in _PROBES
    )


def refresh(
    machine: Machine,
    target: Target,
    *,
    libraries: Iterable[str] = (),
    traceback_files: Sequence[str] = (),
) -> Machine:
    """Add what is known only after the run, or is too slow to have waited for."""
    results = side_by_side(
        {
            "box.cgroup.oom_kills_after": lambda: cgroup.with_later_counts(machine.box, target),
            "gpu.devices.ecc_uncorrected_after": lambda: gpu.with_later_counts(machine.gpu, target),
            "packages.changed_files": lambda: with_changed_files(machine, target, traceback_files),
        },
        REMOTE_SECONDS,
    )
    failures = {key[1:]: str(reason) for key, reason in results.items() if key.startswith("!")}
    return replace(
        machine,
        box=results.get("box.cgroup.oom_kills_after", machine.box),
        gpu=results.get("gpu.devices.ecc_uncorrected_after", machine.gpu),
        packages=results.get("packages.changed_files", machine.packages),
        cuda=with_loaded_libraries(machine.cuda, libraries),
        unavailable=machine.unavailable | failures,
    )
