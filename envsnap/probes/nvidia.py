"""NVML's answers, as records."""

import os
import re
from pathlib import Path

import msgspec

from envsnap.model.hardware import Gpu, GpuDevice
from envsnap.portable.facts.shipping import Facts
from envsnap.probes.cpu import cpu_list
from envsnap.probes.fabric import numa_node
from envsnap.probes.gpu_topology import peer_access, topology, visible_devices
from envsnap.probes.part import Part
from envsnap.probes.scene import Scene
from envsnap.probes.tree import FolderTree, integer

KERNEL_MODULE = "/proc/driver/nvidia/version"
_AS_SAID = (
    *("name", "uuid", "pci_address", "compute_capability", "mig_enabled", "mig_slices", "nvlinks"),
    *("pcie_generation", "pcie_width", "ecc_enabled", "ecc_uncorrected", "retired_pages"),
)
# Being idle, or set to chosen clocks, is no throttling.
_THROTTLING = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x10: "sync boost",
    0x20: "thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
_FABRIC = {1: "not started", 2: "in progress", 3: "completed"}
_FIELDS = {"memory": "memory_bytes", "processes": "memory_held_by_others_bytes"}


def nvidia_part(scene: Scene) -> Part:
    said = scene.subject("nvml")
    module = re.search(r" (\d+\.\d+(?:\.\d+)?) ", scene.tree.text(KERNEL_MODULE))
    driver = said.get("driver_version") or (module[1] if module else None)
    if "count" not in said:
        reason = _why_no_devices(said, module[1] if module else None)
        fields = ["gpu.devices", "gpu.visible", *([] if driver else ["gpu.driver_version"])]
        return Part(
            {"gpu": Gpu("nvidia", driver, xid_errors=tuple(said.get("xids", ())))},
            dict.fromkeys(fields, reason),
        )
    devices = tuple(_device(scene, said, index) for index in range(said["count"]))
    visible, visible_doubt = visible_devices(devices, scene.env)
    matrix, matrix_doubt = topology(devices, said)
    cuda = said.get("driver_cuda_version")
    gpu = Gpu(
        vendor="nvidia",
        driver_version=driver,
        driver_cuda_version=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
        devices=devices,
        visible=visible,
        topology=matrix,
        p2p=peer_access(devices, said),
        xid_errors=tuple(said.get("xids", ())),
    )
    doubts = {"gpu.visible": visible_doubt, "gpu.topology": matrix_doubt}
    inferred = {field: doubt for field, doubt in doubts.items() if doubt}
    return Part({"gpu": gpu}, _unavailable(gpu, said), inferred)


def _cut_short(said: Facts) -> str | None:
    if "!hung" in said:
        return f"the driver hangs: {said['!hung']}"
    return f"the process that asked the driver {said['!']}" if "!" in said else None


def _why_no_devices(said: Facts, module_version: str | None) -> str:
    if said.get("library", "") is None:
        return "the driver is loaded, but its library libnvidia-ml.so.1 is not installed"
    if "!init" not in said:
        return _cut_short(said) or f"NVML could not count them: {said.get('!count')}"
    library = re.search(r"\.so\.(\d+\.[\d.]+)$", said["library"])
    if "mismatch" not in said["!init"]:
        return f"NVML could not start: {said['!init']}"
    versions = f"kernel module {module_version or '?'}, library {library[1] if library else '?'}"
    return f"driver/library version mismatch ({versions}); a reboot usually cures it"


def _bits(words: list[int]) -> list[int]:
    return [64 * at + bit for at, word in enumerate(words) for bit in range(64) if word >> bit & 1]


def _device(scene: Scene, said: Facts, index: int) -> GpuDevice:
    own = {key.partition(".")[2]: said[key] for key in said if key.startswith(f"{index}.")}
    failures = [said[key] for key in said if key.startswith(f"!{index}.")]
    total, free = own.get("memory", (None, None))
    state, error = own.get("fabric_state", (0, 0))
    node = numa_node(scene.tree, f"/sys/bus/pci/devices/{own.get('pci_address')}")
    reasons = own.get("throttle_reasons", 0)
    fields = {name: own[name] for name in _AS_SAID if name in own} | {
        "index": index,
        "memory_bytes": total,
        "memory_free_bytes": free,
        "memory_held_by_others_bytes": _held_by_others(own.get("processes"), scene),
        "throttle_reasons": [name for bit, name in _THROTTLING.items() if reasons & bit],
        "fabric_state": f"failed (NVML error {error})"
        if state == 3 and error
        else _FABRIC.get(state),
        "numa_node": next(iter(_bits(own.get("numa_node", []))), node),
        "cpu_affinity": cpu_list(_bits(own.get("cpu_affinity", []))) or None,
        "problem": own.get("problem") or next((why for why in failures if "lost" in why), None),
    }
    return msgspec.convert(fields, GpuDevice)


def _held_by_others(processes: list[list[int | None]] | None, scene: Scene) -> int | None:
    """The command is the scene's process, or else was started by this one a moment ago."""
    if not processes:
        return None if processes is None else 0
    attached = scene.pid is not None or not isinstance(scene.tree, FolderTree)
    if attached and not any(scene.pid and os.path.exists(f"/proc/{pid}") for pid, _ in processes):
        return None  # NVML gives the host's pids, so the server's own cannot be told apart.
    sizes = [size for pid, size in processes if not _descends(pid, scene.pid or os.getpid())]
    return None if None in sizes else sum(filter(None, sizes))


def _descends(pid: int | None, ancestor: int) -> bool:
    here = FolderTree(Path("/"))
    while pid and pid != ancestor:
        pid = integer(here.fields(f"/proc/{pid}/status", ":").get("PPid"))
    return bool(pid)


def _unavailable(gpu: Gpu, said: Facts) -> dict[str, str]:
    """A fact that every GPU lacks for one reason is listed once."""
    reasons: dict[str, str] = {}
    failures: dict[tuple[str, str], list[str]] = {}
    for key in said:
        if found := re.fullmatch(r"!(\d+)\.(\w+)", key):
            failures.setdefault((_FIELDS.get(found[2], found[2]), said[key]), []).append(found[1])
    for (field, why), indices in failures.items():
        places = [""] if len(indices) == len(gpu.devices) else [f".{index}" for index in indices]
        reasons |= {f"gpu.devices{place}.{field}": f"NVML: {why}" for place in places}
    for device in gpu.devices:
        finished = {f"{device.index}.processes", f"!{device.index}.processes"} & said.keys()
        if why_not := device.problem or (not finished and _cut_short(said)):
            reasons[f"gpu.devices.{device.index}.state"] = why_not
    for field in ("driver_version", "driver_cuda_version", "topology", "p2p"):
        if not getattr(gpu, field) and gpu.devices:
            reasons[f"gpu.{field}"] = _cut_short(said) or "NVML does not tell it here"
    if "!xids" in said:
        reasons["gpu.xid_errors"] = said["!xids"]
    return reasons
