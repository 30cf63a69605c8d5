"""Runs the rules on a recording.

To add a finding that only matches an error, add a row to `known_errors/`. For one that weighs
facts, write a function from a `Case` to a `Found` or None, and list it here: its name is the id.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from envsnap.diagnose import (
    checkpoint,
    damage,
    downloads,
    features,
    gpu_memory,
    gpus,
    host,
    imports,
    limits,
    links,
    models,
    network,
    packages,
    parallel,
    place,
    report,
    suspects,
)
from envsnap.diagnose.case import Case, Found
from envsnap.diagnose.known_errors import KNOWN_ERRORS
from envsnap.diagnose.known_errors.row import KnownError
from envsnap.model.finding import Finding
from envsnap.model.snapshot import Recording

Rule = Callable[[Case], Found | None]

# Each of these that fits is shown, in this order.
_CAUSES: tuple[Rule, ...] = (
    gpu_memory.kv_cache_no_memory,
    gpu_memory.max_model_len_too_large,
    gpu_memory.gpu_out_of_memory,
    gpu_memory.gpu_memory_in_use,
    models.transformers_fallback,
    models.transformers_mismatch,
    models.architecture_unsupported,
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
    downloads.hub_unreachable,
    network.proxy_in_the_way,
    network.port_in_use,
    network.vllm_port_is_uri,
    models.fp16_overflow,
    imports.shadowed_import,
    damage.packages_overlap,
    damage.package_files_missing,
    damage.package_file_cut,
    damage.package_files_edited,
    damage.stray_file,
    gpus.driver_too_old,
    gpus.no_gpu_visible,
    parallel.tp_exceeds_visible_gpus,
    packages.dependency_conflict,
    limits.cpu_quota_throttled,
)
# If none of those explains the failure, the first of these that fits does.
_OTHERWISE: tuple[Rule, ...] = (
    *KNOWN_ERRORS,
    gpus.torch_lacks_gpu,
    limits.process_killed,
    checkpoint.checkpoint_mismatch,
    downloads.model_not_found,
    report.flag_refused,
    packages.package_build_failed,
    imports.module_missing,
    imports.package_api_mismatch,
    place.model_code_failed,
    checkpoint.model_files_unexpected,
    features.settings_refused,
    place.torch_compile_failed,
    features.feature_unsupported,
)
# Failing that, the first of these. They say only where to look, so what is missing still counts.
_LEADS: tuple[Rule, ...] = (
    imports.call_mismatch,
    place.only_the_clients_error,
    place.cause_not_in_log,
    place.engine_code_broken,
    suspects.optional_feature_failed,
)
# These are worth acting on, but explain no failure.
_CIRCUMSTANCES: tuple[Rule, ...] = (
    parallel.node_mismatch,
    report.env_log_mismatch,
    report.secret_in_report,
)


def _id(rule: Rule) -> str:
    return rule.id if isinstance(rule, KnownError) else rule.__name__.replace("_", "-")


RULES = {_id(rule): rule for rule in (*_CAUSES, *_OTHERWISE, *_LEADS, *_CIRCUMSTANCES)}


def diagnose(recording: Recording) -> tuple[Finding, ...]:
    """The known causes that fit, with mere notes last."""
    case = Case(recording)
    findings = list(_fitting(_CAUSES, case))
    if case.failure and not explains(findings):
        first = next(_fitting((*_OTHERWISE, *_LEADS), case), None)
        findings += [first] if first else []
    findings += _fitting(_CIRCUMSTANCES, case)
    return tuple(sorted(findings, key=lambda finding: finding.note))


def explains(findings: Sequence[Finding]) -> bool:
    """Whether one of the findings is about the failure itself."""
    return any(not (f.note or RULES[f.id] in _CIRCUMSTANCES) for f in findings)


def settles(findings: Sequence[Finding]) -> bool:
    """Whether one of them names the cause, and not only where to look for it."""
    return explains([finding for finding in findings if RULES[finding.id] not in _LEADS])


def _fitting(rules: Iterable[Rule], case: Case) -> Iterator[Finding]:
    for rule in rules:
        if found := rule(case):
            found = suspects.with_suspects(case, found) if found.is_vague else found
            advice, changes = case.advised(found.advice)
            yield Finding(
                _id(rule),
                case.worded(found.summary),
                tuple(dict.fromkeys(filter(None, found.evidence))),
                advice,
                note=found.note,
                link=found.link and links.chosen(found.link, case.engine),
                changes=found.changes + changes,
            )
