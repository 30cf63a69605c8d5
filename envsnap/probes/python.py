"""The target's Python, its torch and its packages."""

import re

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
    part.other.update(said.get("vllm", {}))
    _add_torch(part, said)
    part.inferred.update(_doubts(scene, said))
    return part


def _add_torch(part: Part, said: Facts) -> None:
    package = next((p for p in part.fields.get("packages", ()) if p.name == "torch"), None)
    if "torch" in said:
        part.fields["torch"] = msgspec.convert(said["torch"], Torch)
        if said["torch"]["xnnpack"] is not None:
            part.other["Is XNNPACK available"] = str(said["torch"]["xnnpack"])
    elif package:
        cuda = re.search(r"\+cu(\d+)(\d)$", package.version)
        part.fields["torch"] = Torch(package.version, f"{cuda[1]}.{cuda[2]}" if cuda else None)
        part.inferred["torch.version"] = "from its metadata, since its version.py cannot be read"
    else:
        part.unavailable["torch.version"] = why_not(said, "torch", "torch is not installed")


def _doubts(scene: Scene, said: Facts) -> dict[str, str]:
    doubts = {}
    if how := scene.facts.get("guessed"):
        doubts["python.executable"] = how
    if problem := said.get("!startup"):
        doubts["python.path"] = (
            f"with its .pth files and sitecustomize the Python {problem}, so they were not run"
        )
    return doubts
