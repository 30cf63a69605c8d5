"""The CUDA, ROCm and oneAPI toolkits."""

import re

from envsnap.model.software import Cuda
from envsnap.probes.libraries import version_in_name
from envsnap.probes.part import Part
from envsnap.probes.scene import Scene
from envsnap.text import normalized_name

FILES = ("/opt/rocm/.info/version", "/opt/rocm/include/miopen/version.h")
# By the names of collect_env's fields: the Debian packages that it looks for.
_INTEL_PACKAGES = {
    "Intel Graphics Compiler (IGC)": "intel-igc-core(?:-2)?|libigc2|libigc1",
    "Intel GMM (libigdgmm)": "libigdgmm12|libigdgmm",
    "Level Zero loader version": "level-zero|libze1",
    "Level Zero driver version": "libze-intel-gpu1|intel-level-zero-gpu",
}


def toolkit_part(scene: Scene) -> Part:
    tools, python = scene.subject("tools"), scene.subject("python")
    wheels = {normalized_name(c["name"]): c["version"] for c in python.get("packages", [])[::-1]}
    torch = python.get("torch", {})

    def wheel(stem: str) -> str | None:
        """Of that CUDA generation which torch was built for."""
        major = (torch.get("cuda") or "").partition(".")[0]
        return wheels.get(f"{stem}-cu{major}") or wheels.get(stem)

    system_cudnn = scene.facts.get("cudnn", [])
    cuda = Cuda(
        toolkit_version=tools.get("nvcc") or wheels.get("nvidia-cuda-nvcc"),
        cudnn_version=wheel("nvidia-cudnn") or version_in_name(system_cudnn, "libcudnn"),
        nccl_version=wheel("nvidia-nccl"),
        rocm_version=tools.get("hipcc") or scene.tree.text(FILES[0]) or None,
    )
    part = Part({"cuda": cuda})
    if cuda.toolkit_version is None:
        reason = tools.get("!nvcc") or tools.get("!") or "nvcc is not installed"
        part.unavailable["cuda.toolkit_version"] = reason
    elif "nvcc" not in tools:
        part.inferred["cuda.toolkit_version"] = (
            "from the nvidia-cuda-nvcc wheel; nvcc is not on PATH"
        )
    if system_cudnn:
        part.other["cuDNN version"] = "\n".join(system_cudnn)
    if torch.get("hip"):
        header = scene.tree.text(FILES[1])
        if numbers := re.findall(r"MIOPEN_VERSION_(?:MAJOR|MINOR|PATCH) +(\d+)", header):
            part.other["MIOpen runtime version"] = ".".join(numbers)
    if torch.get("xpu"):
        part.other.update(_intel(scene, tools.get("icpx", "")))
    return part


def _intel(scene: Scene, compiler: str) -> dict[str, str]:
    fields = {}
    installed = scene.tree.text("/var/lib/dpkg/status")
    for field, names in _INTEL_PACKAGES.items():
        if found := re.search(rf"(?m)^Package: (?:{names})\n(?:.+\n)*?Version: (.*)", installed):
            fields[field] = found[1]
    if found := re.match(r"(\S+) \(([\d.]+)\)", compiler):
        fields |= {"oneAPI compiler version": found[1], "SYCL compiler build": found[2]}
    return fields
