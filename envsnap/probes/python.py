"""The target's Python, its torch and its packages."""

import msgspec
from msgspec.structs import replace

from envsnap.model.software import CondaPackage, Python, Torch
from envsnap.portable.facts.shipping import Facts
from envsnap.probes.packages import packages_part
from envsnap.probes.part import Part, why_not
from envsnap.probes.scene import Scene


def python_part(scene: Scene) -> Part:
    said = scene.subject("python")
    if "python" not in said:
        reason = why_not(said, "python")
        reason = f"the Python {reason}" if "python" in scene.facts else reason
        return Part(
            unavailable=dict.fromkeys(("python.version", "packages", "torch.version"), reason)
        )
    part = packages_part(said)
    python = msgspec.convert(said["python"], Python)
    part.fields["python"] = replace(python, import_origins=said.get("import_origins", {}))
    part.fields["conda_packages"] = msgspec.convert(said.get("conda", ()), tuple[CondaPackage, ...])
    part.fields["torch"] = msgspec.convert(said.get("torch", {}), Torch)
    if "torch" not in said:
        part.unavailable["torch.version"] = why_not(said, "torch", "torch is not installed")
    elif said["torch"]["xnnpack"] is not None:
        part.other["Is XNNPACK available"] = str(said["torch"]["xnnpack"])
    if commit := said.get("vllm_commit"):
        part.other["vLLM commit"] = commit
    part.inferred.update(_doubts(scene, said))
    return part


def _doubts(scene: Scene, said: Facts) -> dict[str, str]:
    doubts = {}
    if how := scene.facts.get("guessed"):
        doubts["python.executable"] = how
    if problem := said.get("!startup"):
        doubts["python.path"] = (
            f"with its .pth files and sitecustomize the Python {problem}, so they were not run"
        )
    return doubts
