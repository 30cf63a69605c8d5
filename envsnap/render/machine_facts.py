"""A machine in a dozen lines."""

from collections import Counter

from envsnap.model.box import Box
from envsnap.model.hardware import Gpu
from envsnap.model.machine import Machine
from envsnap.model.snapshot import Snapshot
from envsnap.model.software import Package
from envsnap.render.section import Line, Section, at_most, joined
from envsnap.text import counted, human_size, one_line

_KEY_PACKAGES = ("vllm", "sglang", "transformers", "triton", "flashinfer-python", "ray", "numpy")


def versions_section(snapshot: Snapshot) -> Section:
    """The engine, Python, key packages, GPUs and limits."""
    machine, engine = snapshot.machine, snapshot.engine
    system, torch, cuda = machine.system, machine.torch, machine.cuda
    logged = engine.logged_version not in (None, engine.version) and engine.logged_version
    built = (torch.cuda and f"CUDA {torch.cuda}") or (torch.hip and f"HIP {torch.hip}")
    names = [name for name in _KEY_PACKAGES if name != engine.name]
    key_packages = filter(None, map(machine.package, names))
    rows = {
        "engine": engine.name != "python"
        and joined(engine.name, engine.version, logged and f"(the log says {logged})", by=" "),
        "Python": joined(machine.python.version, machine.python.kind, machine.python.executable),
        "torch": joined(torch.version, built and f"built for {built}"),
        "packages": joined(*(f"{p.name} {p.version}" for p in key_packages), _how_many(machine)),
        "plugins": joined(*machine.platform_plugins),
        "OS": joined(system.os, system.architecture, system.kernel, system.libc),
        "GPUs": _gpus(machine.gpu),
        "GPU count": "gpu.devices" in machine.inferred and "not given: there may be more",
        "driver": joined(
            machine.gpu.driver_version, _named("up to CUDA", machine.gpu.driver_cuda_version)
        ),
        "libraries": joined(
            _named("CUDA toolkit", cuda.toolkit_version),
            _named("cuDNN", cuda.cudnn_version),
            _named("NCCL", cuda.nccl_version),
            _named("ROCm", cuda.rocm_version),
        ),
        "CPU": joined(
            machine.cpu.model,
            machine.cpu.logical_cores and counted(machine.cpu.logical_cores, "thread"),
            machine.memory.total_bytes and f"{human_size(machine.memory.total_bytes)} of memory",
        ),
        "ran in": _box(machine.box),
        "limits": _limits(machine.box),
    }
    lines = [Line(one_line(text, 600), label, prose=True) for label, text in rows.items() if text]
    return Section("Environment", lines + _unusual_packages(machine))


def packages_section(machine: Machine) -> Section:
    """Every package as a pin, with its origin if that is not an index."""
    pins = (
        joined(f"{p.name}=={p.version}", package_source(p), by="  # ") for p in machine.packages
    )
    lines = [Line(one_line(pin, 400)) for pin in pins]
    return Section("Packages" if machine.packages_complete else "Packages (only some)", lines)


def package_source(package: Package) -> str:
    """Where it came from, unless that is an index."""
    origin = package.origin not in ("index", "local-version") and package.origin
    changed = package.changed_files and counted(len(package.changed_files), "changed file")
    return joined(origin, package.url, package.commit and package.commit[:12], changed)


def _named(name: str, value: str | None) -> str | None:
    return value and f"{name} {value}"


def _how_many(machine: Machine) -> str:
    extent = "in all" if machine.packages_complete else "listed, which may not be all"
    return f"{len(machine.packages):,} {extent}" if machine.packages else ""


def _unusual_packages(machine: Machine) -> list[Line]:
    lines = []
    for package in machine.packages:
        name = f"{package.name} {package.version}"
        if package.changed_files:
            changed = joined(*package.changed_files[:20])
            lines.append(Line(one_line(f"{name}: {changed}", 300), "patched", "warning"))
        if package.origin in ("git", "editable"):
            lines.append(Line(one_line(f"{name}: {package_source(package)}", 300), "from source"))
    if hidden := [f"{package.name} {package.version}" for package in machine.shadowed_packages]:
        lines.append(Line(one_line(joined(*hidden), 300), "hidden copies", prose=True))
    return at_most(10, lines, "packages")


def _gpus(gpu: Gpu) -> str:
    if not gpu.devices:
        return "none" if gpu.visible == () else ""
    kinds = Counter(
        (device.name or "unknown GPU", device.memory_bytes, device.compute_capability)
        for device in gpu.devices
    )
    described = [
        joined(f"{count} x {name}", size and human_size(size), _named("capability", capability))
        for (name, size, capability), count in kinds.items()
    ]
    if gpu.visible is not None and gpu.visible != tuple(range(len(gpu.devices))):
        described.append(f"the command saw {', '.join(map(str, gpu.visible)) or 'none'}")
    return "; ".join(described)


def _box(box: Box) -> str:
    container = box.container
    return joined(
        container and f"a {joined(container.runtime, 'container', by=' ')}",
        container and _named("image", container.image),
        container and container.digest,
        box.kubernetes and "Kubernetes",
        box.slurm and "Slurm",
        box.wsl and "WSL",
        box.fips and "FIPS mode",
        box.md5_refused and "md5 refused",
        box.offline and "offline mode",
        box.home_writable is False and "HOME not writable",
    )


def _limits(box: Box) -> str:
    cgroup = box.cgroup
    return joined(
        box.shm and f"/dev/shm {human_size(box.shm.total_bytes)}",
        cgroup and cgroup.memory_limit_bytes and f"memory {human_size(cgroup.memory_limit_bytes)}",
        cgroup and cgroup.cpu_quota and f"{cgroup.cpu_quota:g} cores",
        cgroup and cgroup.pids_limit and f"{cgroup.pids_limit:,} processes",
        box.container and box.container.oom_killed and "OOM-killed",
    )
