"""Running every rule on a recording."""

from collections.abc import Callable

from envsnap.diagnose import (
    gpu_memory,
    gpus,
    host,
    limits,
    network,
    output,
    packages,
    parallel,
    report,
)
from envsnap.diagnose.case import Case, Found
from envsnap.model.finding import Finding
from envsnap.model.snapshot import Recording

# A rule's name is its finding's id. Those that read the root cause come before those that read
# only facts, and findings are shown in this order.
_RULES: tuple[Callable[[Case], Found | None], ...] = (
    gpu_memory.kv_cache_no_memory,
    gpu_memory.max_model_len_too_large,
    gpu_memory.gpu_out_of_memory,
    gpu_memory.gpu_memory_in_use,
    packages.transformers_mismatch,
    packages.architecture_unsupported,
    packages.torch_abi_mismatch,
    gpus.gpu_arch_unsupported,
    gpus.cuda_library_mismatch,
    gpus.cuda_init_before_fork,
    gpus.gpu_hardware_fault,
    parallel.tp_heads_indivisible,
    parallel.p2p_hang,
    parallel.wrong_network_interface,
    limits.shm_too_small,
    limits.cgroup_oom_kill,
    limits.killed_during_startup,
    host.compiler_missing,
    host.home_not_writable,
    host.fips_blocked_hash,
    host.stale_compile_cache,
    network.hub_unreachable,
    network.port_in_use,
    network.vllm_port_is_uri,
    output.fp16_overflow,
    packages.shadowed_import,
    gpus.driver_too_old,
    gpus.no_gpu_visible,
    parallel.tp_exceeds_visible_gpus,
    parallel.node_mismatch,
    packages.dependency_conflict,
    limits.cpu_quota_throttled,
    report.env_log_mismatch,
    report.secret_in_report,
)
RULES = {rule.__name__.replace("_", "-"): rule for rule in _RULES}


def diagnose(recording: Recording) -> tuple[Finding, ...]:
    """The known causes that fit, with mere notes last."""
    case = Case(recording)
    findings = (
        Finding(name, found.summary, tuple(filter(None, found.evidence)), found.advice, found.note)
        for name, rule in RULES.items()
        if (found := rule(case))
    )
    return tuple(sorted(findings, key=lambda finding: finding.note))
