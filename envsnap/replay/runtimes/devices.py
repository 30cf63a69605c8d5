"""The files of the chosen GPUs and their driver, for runtimes that pass files and not names."""

import os
import re
from pathlib import Path

from envsnap.replay.errors import CannotRun
from envsnap.replay.runtimes.interface import Sandbox

_AMD = "0x1002"
_NVIDIA_SHARED = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset", "dxg")
_DRIVER_LIBRARIES = ("libcuda.so*", "libnvidia-*.so*", "libnvcuvid.so*")


def chosen_gpus(sandbox: Sandbox) -> tuple[str, ...]:
    for gpu in sandbox.gpus:
        if not re.fullmatch(r"[0-9]{1,3}(:[0-9]{1,2})?", gpu):
            raise CannotRun(f"{gpu!r} is not the index of a GPU")
    return sandbox.gpus


def is_amd(sandbox: Sandbox) -> bool:
    return sandbox.gpu_vendor == "amd"


def amd_devices(sandbox: Sandbox, root: Path = Path("/")) -> list[str]:
    """The compute interface, and the render node of each chosen GPU."""
    vendors = (root / "sys/class/drm").glob("renderD*/device/vendor")
    nodes = sorted(path.parts[-3] for path in vendors if path.read_text().strip() == _AMD)
    try:
        return ["/dev/kfd", *(f"/dev/dri/{nodes[int(gpu)]}" for gpu in chosen_gpus(sandbox))]
    except (IndexError, ValueError):
        wanted = ", ".join(sandbox.gpus)
        raise CannotRun(f"found {len(nodes)} AMD render nodes, too few for GPUs {wanted}") from None


def nvidia_devices(sandbox: Sandbox, root: Path = Path("/")) -> list[str]:
    """NVML counts GPUs in PCI order, and a device file's number need not follow that."""
    minors = [
        found[1]
        for path in sorted((root / "proc/driver/nvidia/gpus").glob("*/information"))
        if (found := re.search(r"Device Minor:\s*(\d+)", path.read_text()))
    ]
    # In a container, the driver lists the host's GPUs and only some of them are there.
    present = [minor for minor in minors if (root / f"dev/nvidia{minor}").exists()]
    indices = [int(gpu.partition(":")[0]) for gpu in chosen_gpus(sandbox)]
    names = [f"nvidia{present[index] if index < len(present) else index}" for index in indices]
    if any(":" in gpu for gpu in sandbox.gpus):
        names.append("nvidia-caps")
    return [f"/dev/{name}" for name in (*_NVIDIA_SHARED, *names) if (root / "dev" / name).exists()]


def device_files(sandbox: Sandbox) -> list[str]:
    if not sandbox.gpus:
        return []
    return amd_devices(sandbox) if is_amd(sandbox) else nvidia_devices(sandbox)


def driver_libraries(sandbox: Sandbox) -> dict[str, Path]:
    """By name, those that only LD_LIBRARY_PATH may lead to, since the run does not get that."""
    if not sandbox.gpus or is_amd(sandbox):
        return {}
    folders = map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    found: dict[str, Path] = {}
    for folder in folders:
        if folder.is_absolute() and folder.name != "stubs" and os.access(folder, os.R_OK | os.X_OK):
            for path in (path for name in _DRIVER_LIBRARIES for path in folder.glob(name)):
                if os.path.isfile(path):
                    found.setdefault(path.name, path.resolve())
    return found


def device_groups(devices: list[str]) -> list[str]:
    """The groups, such as `render`, that may open them."""
    groups = {path.stat().st_gid for path in map(Path, devices) if path.exists()}
    return [str(group) for group in sorted(groups - {0})]


def visibility(sandbox: Sandbox) -> dict[str, str]:
    """Variables that keep a well-behaved run to its GPUs, where it can open all of them."""
    chosen = ",".join(gpu.partition(":")[0] for gpu in chosen_gpus(sandbox))
    if is_amd(sandbox):
        return {"ROCR_VISIBLE_DEVICES": chosen}
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": chosen}
