"""The GPUs, whoever made them, and their use over time."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from envsnap.model.hardware import Gpu
from envsnap.portable.facts import children, shipping
from envsnap.portable.facts.survey import ask_nvml, find_nvml, nvml_options
from envsnap.probes.accelerators import other_accelerators
from envsnap.probes.asking import DRIVER_PATIENCE, ask_inside, request_for
from envsnap.probes.nvidia import KERNEL_MODULE, nvidia_part
from envsnap.probes.part import Part, why_not
from envsnap.probes.scene import Scene
from envsnap.probes.target import Target
from envsnap.probes.tree import FolderTree

_DEVICE_FILE = "/dev/nvidiactl"
FILES = (KERNEL_MODULE, _DEVICE_FILE)


def gpu_part(scene: Scene) -> Part:
    said = scene.subject("nvml")
    if "library" not in said:
        fields = ("gpu.devices", "gpu.visible", "gpu.driver_version")
        return Part(unavailable=dict.fromkeys(fields, why_not(said, "library")))
    if said.get("count"):
        return nvidia_part(scene)
    has_xpu_torch = bool(scene.subject("python").get("torch", {}).get("xpu"))
    if other := other_accelerators(scene.tree, scene.env, has_xpu_torch):
        lacking = [f for f in ("driver_version", "visible") if getattr(other, f) is None]
        reasons = {
            f"gpu.{field}": "the kernel does not tell it" for field in (*lacking, "topology")
        }
        return Part({"gpu": other}, reasons)
    absent = said["library"] is None or said.get("!init") == "Driver Not Loaded"
    if absent and not scene.tree.exists(_DEVICE_FILE):
        reason = "no GPU driver was found" if said["library"] is None else "no GPU driver is loaded"
        fields = ("gpu.devices", "gpu.driver_version", "gpu.topology")
        return Part({"gpu": Gpu(visible=())}, dict.fromkeys(fields, reason))
    return nvidia_part(scene)


def probe_gpu(
    env: Mapping[str, str], root: Path = Path("/"), patience: float = DRIVER_PATIENCE
) -> tuple[Gpu, dict[str, str]]:
    """The GPUs as a process with these variables finds them, and why any fact is missing."""
    request = request_for(Target(env=dict(env), root=root))
    request["nvml"]["patience"] = patience
    tree = FolderTree(root)
    part = gpu_part(Scene({"nvml": ask_nvml(request), "env": env}, tree, tree))
    return part.fields.get("gpu", Gpu()), part.unavailable


def with_later_counts(gpu: Gpu, target: Target) -> Gpu:
    if all(device.ecc_uncorrected is None for device in gpu.devices):
        return gpu
    if target.launcher:
        request = request_for(target, remote=True)
        said = ask_inside(target, "survey.report_nvml", request).get("nvml", {})
    else:
        said = ask_nvml(request_for(target))
    devices = (
        replace(
            device,
            ecc_uncorrected_after=said.get(f"{device.index}.ecc_uncorrected"),
            problem=device.problem or said.get(f"{device.index}.problem"),
        )
        for device in gpu.devices
    )
    return replace(gpu, devices=tuple(devices), xid_errors=tuple(said.get("xids", gpu.xid_errors)))


class GpuSampler:
    """One child answers every sample. Once it hangs or dies, the samples are empty."""

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        self._request = request_for(Target(env=dict(env or {})))
        self._library = find_nvml(self._request["env"] or dict(os.environ))
        self._child: subprocess.Popen[bytes] | None = None

    def sample(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Each GPU's used bytes, and its use in percent; empty where that is not known."""
        if self._library is None:
            return (), ()
        try:
            question = b"?" if self._child else self._start(self._library)
            assert self._child
            output, _ = children.exchange(self._child, question, DRIVER_PATIENCE)
        except (OSError, ValueError, AssertionError):  # Also when another thread has closed it.
            output = b""
        if shipping.END not in output:
            self.close()
        said = shipping.heard(output)
        return tuple(said.get("memory", ())), tuple(said.get("use", ()))

    def _start(self, library: str) -> bytes:
        source = shipping.program("nvml", "sample", self._request["nvml"])
        argv = [sys.executable, "-I", "-S", *shipping.reading(source)]
        self._child = children.start(argv, **nvml_options(self._request, library))
        return source

    def close(self) -> None:
        self._library = None
        child, self._child = self._child, None
        if child:
            children.stop(child)
