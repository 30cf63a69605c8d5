"""The limits of the container or job: memory, shared memory, CPU and patience."""

import math

from envsnap.diagnose import links
from envsnap.diagnose.case import Case, Found, whole_number
from envsnap.engines.containers import DEFAULT_SHM_BYTES
from envsnap.failure.effects import is_effect
from envsnap.model.box import Cgroup
from envsnap.text import human_size

_THROTTLE_PERIOD_SECONDS = 0.1


def shm_too_small(case: Case) -> Found | None:
    """Shared memory ran out, or is too small for what failed."""
    nccl_error = case.says("ncclSystemError", "unhandled system error")
    sign = "Error while creating shared memory segment"
    quote = case.says(sign) or (case.logged(sign) if case.says("NCCL") else None)
    shm = case.machine.box.shm
    used = max((sample.shm_bytes or 0 for sample in case.snapshot.timeline), default=0)
    full = shm and (shm.free_bytes == 0 or used >= 0.98 * shm.total_bytes)
    tight = shm and shm.total_bytes > 0 and (shm.total_bytes <= DEFAULT_SHM_BYTES or full)
    bus_error = case.headline if case.failure and case.failure.signal == "SIGBUS" else None
    no_space = case.says("/dev/shm", "/psm_") if case.says("No space left on device") else None
    if not (quote or no_space or (tight and (nccl_error or bus_error))):
        return None
    gibibytes = max(16, 2 * math.ceil(shm.total_bytes / 2**30) if shm else 0)
    return Found(
        "/dev/shm is too small",
        (
            quote or no_space or nccl_error or bus_error,
            f"/dev/shm holds {human_size(shm.total_bytes)}" if shm else None,
            "It is full" if full else None,
        ),
        f"Start the container with --shm-size {gibibytes}g or --ipc=host. "
        "In a pod, mount an emptyDir with medium: Memory at /dev/shm.",
        links.ByEngine(
            links.manual("serving/parallelism_scaling", "enabling-gpudirect-rdma"),
            links.INSTALLING.sglang,
        ),
    )


def cgroup_oom_kill(case: Case) -> Found | None:
    """The kernel counted a kill for lack of RAM, and the run lost a process."""
    box, failure = case.machine.box, case.failure
    cgroup = box.cgroup or Cgroup()
    before, after = cgroup.oom_kills, cgroup.oom_kills_after
    rose = before is not None and after is not None and after > before
    reported = box.container is not None and box.container.oom_killed
    certain = failure is not None and failure.kind == "oom-kill" and not failure.probable
    if not (reported or certain or (rose and _lost_a_process(case))):
        return None
    limit, peak = cgroup.memory_limit_bytes, case.command.peak_memory_bytes
    advice = "Raise the RAM limit" + (f" above {human_size(limit)}" if limit else "")
    advice += " (--memory, the pod's limits.memory, or Slurm's --mem). This is not GPU memory."
    if case.logged("ninja", "nvcc", "cicc"):
        advice += " Kernels were being compiled: MAX_JOBS=2 makes that need less."
    return Found(
        "The kernel killed a process for lack of RAM",
        (
            case.headline,
            f"The cgroup's count of OOM kills rose from {before} to {after}" if rose else None,
            "The container's state is OOMKilled" if reported else None,
            f"The memory limit is {human_size(limit)}" if limit else None,
            f"The last peak seen was {human_size(peak)}" if peak else None,
        ),
        advice,
        links.CGROUPS,
    )


def process_killed(case: Case) -> Found | None:
    """A pasted log shows a kill, and nothing shows who sent it."""
    failure = case.failure
    killed = failure and (failure.kind == "oom-kill" or failure.signal == "SIGKILL")
    if not (killed and case.snapshot.report):
        return None
    return Found(
        "A process was killed from outside, most often by the kernel for lack of RAM",
        (case.headline,),
        "Look for `Killed process` in `dmesg`, or for OOMKilled in the container's state. If it is "
        "there, raise the RAM limit, which is not GPU memory; while kernels are compiled, "
        "MAX_JOBS=2 lowers the need.",
        links.thread("issues/54237"),
    )


def _lost_a_process(case: Case) -> bool:
    failure = case.failure
    return failure is not None and bool(
        failure.signal == "SIGKILL"
        or failure.exit_code == 137
        or is_effect(failure.exception, failure.message)
        or case.says("SIGKILL", "Killed", "code 137", "code -9")
    )


def cpu_quota_throttled(case: Case) -> Found | None:
    """Far more threads ran than the CPU quota serves, and the kernel held them back."""
    cgroup = case.machine.box.cgroup or Cgroup()
    quota = cgroup.cpu_quota
    before, after = cgroup.throttled_periods, cgroup.throttled_periods_after
    threads = case.command.peak_threads or whole_number(case.command.env.get("OMP_NUM_THREADS"))
    if not quota or not threads or before is None or after is None or not 0 < quota < 1e6:
        return None
    periods = (case.command.duration_seconds or 0) / _THROTTLE_PERIOD_SECONDS
    if threads < max(4 * quota, 8) or after - before < max(10, periods / 4):
        return None
    return Found(
        "Far more threads run than the CPU quota allows, and they are being throttled",
        (
            f"{threads} threads share a quota of {quota:g} cores",
            f"The count of throttled periods rose from {before} to {after}",
            case.variable("OMP_NUM_THREADS"),
        ),
        f"Set OMP_NUM_THREADS={max(1, int(quota))}, or raise the CPU limit.",
        links.CGROUPS,
        note=not (case.failure and case.failure.kind == "hang"),
    )


def killed_during_startup(case: Case) -> Found | None:
    """A pod got SIGTERM before its server was ready."""
    quote = case.says("KeyboardInterrupt: terminated")
    if not quote or case.command.became_ready:
        return None
    in_pod = case.machine.box.kubernetes
    if in_pod is None:
        in_pod = bool(case.logged("kubectl ", "[pod/", "probe failed", "CrashLoopBackOff"))
    if not in_pod:
        return None
    seconds = case.command.duration_seconds
    return Found(
        "The pod was told to stop before the server was ready",
        (quote, f"It had run for {seconds:.0f} s" if seconds else None),
        "Look for a failed probe in `kubectl describe pod`, and give the container a "
        "startupProbe whose failureThreshold times periodSeconds covers the whole start.",
        links.manual("deployment/k8s", "troubleshooting"),
    )
