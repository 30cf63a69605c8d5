"""Running on several GPUs, or on several nodes."""

import re

from envsnap.diagnose import links
from envsnap.diagnose.advice import NO_P2P
from envsnap.diagnose.case import Case, Found, whole_number
from envsnap.failure.scanning import line_end
from envsnap.text import counted

_COLLECTIVES = ("nccl", "all_reduce", "all_gather", "distributed_c10d", "init_process_group")
INVALID_INDEX = ("invalid device ordinal", "device >= 0 && device < num_gpus")
_GLOO_FAILED = "Gloo connectFullMesh failed"
_MOST_NODE_DIFFERENCES = 6


def tp_exceeds_visible_gpus(case: Case) -> Found | None:
    """The parallel sizes need more GPUs than the run could see."""
    quote = case.says(
        "larger than the number of available GPUs",
        "The number of required ... PUs exceeds the total number",
        "than max local gpu count",
        "less than or equal to the number of visible devices",
        "local rank ... is out of bounds",
    )
    visible, wanted = _visible_gpus(case), case.gpus_wanted
    alone = not (case.several_nodes or case.uses_other_platform or case.says(_GLOO_FAILED))
    by_facts = bool(alone and visible and wanted > visible)
    quote = quote or (case.says(*INVALID_INDEX) if by_facts else None)
    listed = case.variable("CUDA_VISIBLE_DEVICES")
    # A paste seldom shows its other nodes: a multiple of this node's GPUs may well be spread.
    spread = by_facts and visible and wanted % visible == 0 and case.snapshot.report
    blamed = by_facts and case.facts_may_explain and not (spread and visible and visible > 1)
    # A list that no set of equal nodes would fit is worth a word, even where the run got past it.
    odd = by_facts and listed and case.snapshot.report and case.failure and not spread
    if not (quote or blamed or odd):
        return None
    counts = (
        f"needs {wanted} GPUs and sees {visible}" if by_facts else "needs more GPUs than it sees"
    )
    limit = f"at most {visible}" if by_facts else "the number of GPUs"
    return Found(
        f"The command {counts}",
        (
            quote,
            case.flag("tensor-parallel-size"),
            case.flag("pipeline-parallel-size"),
            listed,
            f"{counted(visible, 'GPU')} visible" if by_facts and visible else None,
        ),
        f"Lower the product of the parallel sizes to {limit}, or expose more GPUs. Several nodes "
        "need a Ray cluster that all have joined, or --nnodes in a release that has it.",
        note=not (quote or blamed),
        link=links.ByEngine(links.manual("serving/parallelism_scaling"), links.ARGUMENTS.sglang),
    )


def _visible_gpus(case: Case) -> int | None:
    gpu = case.machine.gpu
    if any(device.mig_enabled for device in gpu.devices):
        return None
    if gpu.visible is not None:
        return len(gpu.visible)
    listed = case.command.env.get("CUDA_VISIBLE_DEVICES")
    if listed is not None:
        return len(listed.split(",")) if re.fullmatch(r"[\d, ]{1,200}", listed) else None
    # ROCm's reports name one GPU however many there are.
    return len(gpu.devices) if gpu.vendor == "nvidia" else None


def tp_heads_indivisible(case: Case) -> Found | None:
    """The tensor parallel size does not divide the model's attention heads, or another size."""
    quote = case.says("must be divisible by tensor parallel size")
    count, what = case.in_error(r"heads \((\d{1,5})\)"), "The attention heads"
    if not quote and case.engine and (case.place(":ensure_divisibility") or not case.frames):
        count, what = case.in_error(r"^AssertionError: (\d{1,9}) is not divisible by \d"), "A layer"
        quote = count and case.headline
    if not quote:
        return None
    parts = whole_number(count) or 0
    divisors = ", ".join(str(size) for size in range(1, min(parts, 16) + 1) if parts % size == 0)
    choice = f"one of {divisors}" if divisors else "a divisor of the number of heads"
    return Found(
        f"{what} cannot be shared evenly among the GPUs",
        (quote,),
        f"Set --tensor-parallel-size to {choice}, and use --pipeline-parallel-size for the rest.",
        links.ByEngine(links.MODEL_SETTINGS.vllm, links.sglang("distributed/utils.py")),
    )


def p2p_hang(case: Case) -> Found | None:
    """GPUs without NVLink are stuck in NCCL, on a host that may block traffic between them."""
    timed_out = case.says("Watchdog caught collective operation timeout")
    if not (timed_out or (case.failure and case.failure.kind == "hang")):
        return None
    pci, gpu = case.machine.pci, case.machine.gpu
    if not (pci.acs_enabled or pci.iommu == "on") or len(gpu.topology) < 2:
        return None
    if any(link.startswith("NV") for row in gpu.topology for link in row):
        return None
    if case.command.env.get("NCCL_P2P_DISABLE") == "1" or _visible_gpus(case) == 1:
        return None
    where = timed_out or _stuck_in_nccl(case)
    if not where:
        return None
    return Found(
        "The GPUs are stuck in NCCL, and traffic between them may be blocked on PCIe",
        (
            where,
            "The GPUs have no NVLink",
            "PCIe ACS is on" if pci.acs_enabled else None,
            "The IOMMU is on" if pci.iommu == "on" else None,
        ),
        (NO_P2P, "If that helps, have ACS turned off, or boot with iommu=pt."),
        link=links.guide("incorrect-hardwaredriver"),
    )


def _stuck_in_nccl(case: Case) -> str | None:
    for frame in reversed(case.frames[-8:]):
        if any(part in f"{frame.file}:{frame.function}".lower() for part in _COLLECTIVES):
            return f"It is stuck in {frame.function} ({frame.file.rpartition('/')[2]})"
    last = case.log.rfind("is using nccl==")
    if case.frames or last < 0:
        return None
    after = case.log[line_end(case.log, last) :].split("\n", 50)[:50]
    if all(not line.strip() or "broadcast block" in line or "aiting" in line for line in after):
        return case.logged("is using nccl==")
    return None


def wrong_network_interface(case: Case) -> Found | None:
    """Gloo could not connect the nodes, though none of them had died."""
    quote = case.says(_GLOO_FAILED)
    nodes = quote and case.several_nodes
    if quote and not nodes and 0 < (visible := _visible_gpus(case) or 0) < case.gpus_wanted:
        nodes = f"The run has {case.gpus_wanted} ranks, and this node {counted(visible, 'GPU')}"
    if not (quote and nodes) or case.says("closed by peer"):
        return None
    if 0 <= case.log.find("died unexpectedly") < case.log.find("connectFullMesh"):
        return None
    names = ", ".join(nic.name for nic in case.machine.nics[:8] if nic.name != "lo")
    return Found(
        "The nodes cannot reach each other on the network interface that Gloo chose",
        (quote, nodes, case.variable("GLOO_SOCKET_IFNAME"), case.variable("VLLM_HOST_IP")),
        "On every node, set GLOO_SOCKET_IFNAME to the interface that reaches the others"
        + (f" (this one has {names})" if names else "")
        + ("." if case.engine == "sglang" else ", and VLLM_HOST_IP to that node's address on it."),
        link=links.guide("incorrect-network-setup"),
    )


def node_mismatch(case: Case) -> Found | None:
    """The nodes of one run differ in packages, driver or settings."""
    if len(case.snapshot.machines) < 2:
        return None
    from envsnap.compare.nodes import node_differences, node_name

    differences = node_differences(case.snapshot)
    if not differences:
        return None
    evidence = []
    for difference in differences[:_MOST_NODE_DIFFERENCES]:
        odd = ", ".join(
            f"{value or 'absent'} on {node_name(case.snapshot, index)}"
            for index, value in difference.odd.items()
        )
        usual = node_name(case.snapshot, difference.usual_nodes[0])
        if len(difference.usual_nodes) > 1:
            usual = f"{len(difference.usual_nodes)} other nodes"
        evidence.append(
            f"{difference.field} is {odd}, but {difference.usual or 'absent'} on {usual}"
        )
    if more := differences[_MOST_NODE_DIFFERENCES:]:
        evidence.append(f"and {counted(len(more), 'more difference')}")
    first = differences[0]
    return Found(
        f"The nodes differ: {first.field} on {node_name(case.snapshot, next(iter(first.odd)))}",
        tuple(evidence),
        "Give every node the same packages, driver and NCCL settings, best from one image.",
        links.manual("serving/parallelism_scaling", "multi-node-deployment"),
        note=case.failure is None,
    )
