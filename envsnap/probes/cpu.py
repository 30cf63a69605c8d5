"""Processors, memory and their NUMA nodes."""

import re
import sys
from collections.abc import Iterable

from envsnap.model.hardware import Cpu, Memory, NumaNode
from envsnap.probes.part import Part, why_not
from envsnap.probes.scene import Scene
from envsnap.probes.tree import FolderTree, Tree, fields, integer

_NODES = "/sys/devices/system/node"
FILES = (
    *("/proc/cpuinfo", "/proc/meminfo", "/proc/self/status"),
    *(f"{_NODES}/node*/{name}" for name in ("cpulist", "meminfo", "distance")),
)


def cpu_part(scene: Scene) -> Part:
    text = scene.tree.text("/proc/cpuinfo")
    info = fields(text, ":") or _without_proc(scene)
    details = fields(scene.subject("tools").get("lscpu", ""), ":")
    if not info and not details:
        return Part(unavailable={"cpu": why_not(scene.facts, "files", "there is no /proc/cpuinfo")})
    flags = details.pop("Flags", "")
    allowed = scene.process_tree.fields(f"{scene.process}/status", ":").get("Cpus_allowed_list", "")
    logical = len(re.findall(r"(?m)^processor\s*[:\d]", text)) or integer(info.get("count"))
    usable = sum(len(span) for span in _spans(allowed))
    sockets = len(set(re.findall(r"(?m)^physical id\s*: (\d+)", text)))
    cpu = Cpu(
        model=info.get("model name") or details.get("Model name") or info.get("cpu"),
        architecture=scene.subject("kernel").get("architecture"),
        logical_cores=logical,
        usable_cores=min(usable, logical or usable) or None,  # The mask may name absent cores.
        sockets=sockets or integer(details.get("Socket(s)")),
        flags=tuple((info.get("flags") or info.get("Features") or flags).split()),
        details=details,
    )
    return Part({"cpu": cpu})


def _without_proc(scene: Scene) -> dict[str, str]:
    """py-cpuinfo takes over a second, so it is only for systems that have no /proc."""
    if sys.platform == "linux" or not isinstance(scene.tree, FolderTree):
        return {}
    import cpuinfo

    info = cpuinfo.get_cpu_info()
    return {
        "model name": info.get("brand_raw", ""),
        "flags": " ".join(info.get("flags", ())),
        "count": str(info.get("count", "")),
    }


def _spans(cpu_list: str) -> list[range]:
    found = re.findall(r"(\d+)(?:-(\d+))?", cpu_list)
    return [range(int(first), int(last or first) + 1) for first, last in found]


def cpu_list(numbers: Iterable[int]) -> str:
    """Ascending numbers as the kernel lists them: "0-3,8"."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)


def _bytes(kibibytes: str | None) -> int | None:
    number = integer(kibibytes)
    return None if number is None else number * 1024


def memory_part(scene: Scene) -> Part:
    info = scene.tree.fields("/proc/meminfo", ":")
    memory = Memory(*(_bytes(info.get(key)) for key in ("MemTotal", "MemAvailable", "SwapTotal")))
    names = (re.fullmatch(r"node(\d+)", name) for name in scene.tree.names(_NODES))
    nodes = tuple(_node(scene.tree, index) for index in sorted(int(n[1]) for n in names if n))
    part = Part({"memory": memory, "numa": nodes})
    if not info:
        part.unavailable["memory"] = why_not(scene.facts, "files", "there is no /proc/meminfo")
    if not nodes:
        part.unavailable["numa"] = why_not(scene.facts, "files", "the kernel lists no NUMA nodes")
    return part


def _node(tree: Tree, index: int) -> NumaNode:
    folder = f"{_NODES}/node{index}"
    return NumaNode(
        index=index,
        cpus=tree.text(f"{folder}/cpulist") or None,
        memory_bytes=_bytes(tree.fields(f"{folder}/meminfo", ":").get(f"Node {index} MemTotal")),
        distances=tuple(map(int, re.findall(r"\d+", tree.text(f"{folder}/distance")))),
    )
