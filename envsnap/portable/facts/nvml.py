"""Asking NVML, in a process of its own: a driver can hang or crash. No CUDA context is made."""

from __future__ import annotations

import os
import sys
import threading
import time
import types
from typing import Any, Callable

from . import shipping
from .shipping import Facts

_LINK_TO_SWITCH = 2
_READS, _OVER_NVLINK = 0, 2
_UNCORRECTED, _SINCE_LOAD = 1, 0


def _load(request: Facts) -> Any:
    """envsnap's own nvidia-ml-py, since the target's may be absent, or hidden by `pynvml`."""
    module = sys.modules["pynvml"] = types.ModuleType("pynvml")
    if "pynvml_source" in request:
        exec(request["pynvml_source"], vars(module))
    else:
        from importlib.machinery import SourceFileLoader

        SourceFileLoader("pynvml", request["pynvml_path"]).exec_module(module)
    return module


class _Driver:
    """Guards each call, and knows which calls have not come back."""

    def __init__(self, request: Facts) -> None:
        self.api = _load(request)
        self.waiting: dict[int, tuple[str, float]] = {}
        self._speaking = threading.Lock()

    def call(self, function: str, *arguments: object) -> Any:
        self.waiting[threading.get_ident()] = (f"nvml{function}", time.monotonic())
        try:
            answer = getattr(self.api, f"nvml{function}")(*arguments)
        finally:
            del self.waiting[threading.get_ident()]
        return answer.decode() if isinstance(answer, bytes) else answer

    def maybe(self, function: str, *arguments: object) -> Any:
        try:
            return self.call(function, *arguments)
        except (self.api.NVMLError, AttributeError):
            return None

    def say(self, key: str, value: object) -> None:
        with self._speaking:
            shipping.say(key, value)

    def tell(self, key: str, find: Callable[[], object]) -> Any:
        try:
            value = find()
        except Exception as error:
            self.say("!" + key, str(error) or type(error).__name__)
            return None
        self.say(key, value)
        return value

    def wait_for(self, threads: list[threading.Thread], patience: float) -> None:
        """Until each thread has either finished, or waited too long for one call."""
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive():
                thread.join(0.05)
                call, since = self.waiting.get(thread.ident or 0, ("", time.monotonic()))
                if time.monotonic() - since > patience:
                    self.say("!hung", f"{call} did not return within {patience:g} s")
                    break


def _thread(work: Callable[..., None], *arguments: object) -> threading.Thread:
    return threading.Thread(target=work, args=arguments, daemon=True)


def report(request: Facts) -> None:
    driver = _Driver(request)
    handles: dict[int, Any] = {}
    driver.wait_for([_thread(_open, driver, handles)], request["patience"])
    # A thread for each GPU, so that one that hangs does not hide the others.
    devices = [_thread(_device, driver, index, handle) for index, handle in list(handles.items())]
    pairs = [_thread(_pairs, driver, index, dict(handles)) for index in list(handles)]
    driver.wait_for(devices + pairs, request["patience"] / 2)  # They are awake by now.


def _open(driver: _Driver, handles: dict[int, Any]) -> None:
    if not driver.tell("init", lambda: driver.call("Init") or True):
        return
    driver.tell("driver_version", lambda: driver.call("SystemGetDriverVersion"))
    driver.tell("driver_cuda_version", lambda: driver.call("SystemGetCudaDriverVersion"))
    for index in range(driver.tell("count", lambda: driver.call("DeviceGetCount")) or 0):
        try:
            handles[index] = driver.call("DeviceGetHandleByIndex", index)
        except driver.api.NVMLError as error:
            driver.say(f"{index}.problem", str(error))


def _device(driver: _Driver, index: int, handle: Any) -> None:
    def get(what: str, *arguments: object) -> Any:
        return driver.call(f"DeviceGet{what}", handle, *arguments)

    def throttling() -> Any:
        current = driver.maybe("DeviceGetCurrentClocksEventReasons", handle)
        return get("CurrentClocksThrottleReasons") if current is None else current

    def retired_pages() -> Any:
        rows = driver.maybe("DeviceGetRemappedRows", handle)  # Since Ampere, in their place.
        return sum(rows[:2]) if rows else sum(len(get("RetiredPages", cause)) for cause in (0, 1))

    def fabric() -> list[int]:
        import ctypes

        info = driver.api.c_nvmlGpuFabricInfo_t()
        get("GpuFabricInfo", ctypes.byref(info))
        return [info.state, info.status]

    def memory() -> list[int]:
        info = get("MemoryInfo")
        return [info.total, info.free]

    facts: dict[str, Callable[[], object]] = {
        "name": lambda: get("Name"),
        "uuid": lambda: get("UUID"),
        "pci_address": lambda: _address(get("PciInfo")),
        "memory": memory,
        "compute_capability": lambda: "{}.{}".format(*get("CudaComputeCapability")),
        "mig_enabled": lambda: bool(get("MigMode")[0]),
        "mig_slices": lambda: _slices(driver, handle),
        "pcie_generation": lambda: get("MaxPcieLinkGeneration"),  # The current one drops at rest.
        "pcie_width": lambda: get("CurrPcieLinkWidth"),
        "nvlinks": lambda: _links(driver, handle),
        "fabric_state": fabric,
        "cpu_affinity": lambda: list(get("CpuAffinity", 32)),
        "numa_node": lambda: list(get("MemoryAffinity", 4, 0)),
        "ecc_enabled": lambda: bool(get("EccMode")[0]),
        "ecc_uncorrected": lambda: get("TotalEccErrors", _UNCORRECTED, _SINCE_LOAD),
        "retired_pages": retired_pages,
        "throttle_reasons": throttling,
        "processes": lambda: [[p.pid, p.usedGpuMemory] for p in get("ComputeRunningProcesses")],
    }
    for name, find in facts.items():
        driver.tell(f"{index}.{name}", find)


def _address(pci: Any) -> str:
    """As /sys spells it. NVML's domain has eight digits, and its letters are capitals."""
    text = pci.busId.decode() if isinstance(pci.busId, bytes) else pci.busId
    domain, _, rest = text.lower().partition(":")
    return (
        f"{int(domain, 16):04x}:{rest}"
        if rest
        else f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
    )


def _slices(driver: _Driver, handle: Any) -> list[Facts]:
    slices = []
    for index in range(driver.maybe("DeviceGetMaxMigDeviceCount", handle) or 0):
        part = driver.maybe("DeviceGetMigDeviceHandleByIndex", handle, index)
        if part is not None:
            memory = driver.maybe("DeviceGetMemoryInfo", part)
            name, uuid = (driver.maybe(f"DeviceGet{what}", part) for what in ("Name", "UUID"))
            slices.append({"name": name, "uuid": uuid, "memory_bytes": memory and memory.total})
    return slices


def _links(driver: _Driver, handle: Any) -> list[Facts]:
    links = []
    for index in range(driver.api.NVML_NVLINK_MAX_LINKS):
        active = driver.maybe("DeviceGetNvLinkState", handle, index)
        if active is None:
            continue
        peer = None
        if active:
            if driver.maybe("DeviceGetNvLinkRemoteDeviceType", handle, index) == _LINK_TO_SWITCH:
                peer = "switch"
            else:
                remote = driver.maybe("DeviceGetNvLinkRemotePciInfo", handle, index)
                peer = remote and _address(remote)
        links.append({"index": index, "active": bool(active), "peer": peer})
    return links


def _pairs(driver: _Driver, index: int, handles: dict[int, Any]) -> None:
    for other, handle in handles.items():
        if other != index:
            ancestor = driver.maybe("DeviceGetTopologyCommonAncestor", handles[index], handle)
            driver.say(f"{index}.{other}.ancestor", ancestor)
            peer_reads = driver.maybe("DeviceGetP2PStatus", handles[index], handle, _READS)
            driver.say(f"{index}.{other}.p2p", peer_reads)
            linked = driver.maybe("DeviceGetP2PStatus", handles[index], handle, _OVER_NVLINK)
            driver.say(f"{index}.{other}.linked", None if linked is None else linked == 0)


def sample(request: Facts) -> None:
    """Answer each byte on stdin with every GPU's used memory and use, until stdin closes."""
    driver = _Driver(request)
    driver.call("Init")
    count = driver.call("DeviceGetCount")
    handles = [driver.maybe("DeviceGetHandleByIndex", index) for index in range(count)]

    def each(function: str, field: str) -> list[int]:
        answers = [handle and driver.maybe(function, handle) for handle in handles]
        return [getattr(answer, field, 0) for answer in answers] if any(answers) else []

    while True:
        driver.say("memory", each("DeviceGetMemoryInfo", "used"))
        driver.say("use", each("DeviceGetUtilizationRates", "gpu"))
        os.write(1, shipping.END)
        if not os.read(0, 1):
            return
