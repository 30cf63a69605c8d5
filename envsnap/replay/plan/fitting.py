"""Changing an engine's arguments so that other GPUs behave like the reporter's."""

import re

from envsnap.engines.command import Invocation
from envsnap.engines.edit import with_flag
from envsnap.engines.settings import default_memory_share, release
from envsnap.model.plan import Change, Gap, Note
from envsnap.replay.errors import Refused

_MEMORY_FLAG = "gpu-memory-utilization"
_SWAP_FLAG, _USUAL_SWAP_GIB, _NO_SWAP_FROM = "swap-space", "4", (0, 18)
# The order in which they give way: replicas change an engine's behaviour least.
_PARALLEL_SIZES = ("data-parallel-size", "pipeline-parallel-size", "tensor-parallel-size")


def same_bytes(
    argv: tuple[str, ...], run: Invocation, ratio: float, version: str | None
) -> tuple[tuple[str, ...], Note] | None:
    """With larger GPUs, the utilization that gives vLLM as many bytes as the reporter's had."""
    if run.engine != "vllm" or not (run.is_server or _MEMORY_FLAG in run.arguments) or ratio >= 1:
        return None
    given = run.arguments.get(_MEMORY_FLAG)
    usual = default_memory_share(version, arguments=run.arguments)
    try:
        scaled = f"{float(given or usual) * ratio:.4f}"
    except ValueError:
        return None
    why = f"--{_MEMORY_FLAG} {scaled} gives the larger GPUs the same bytes"
    recorded = given or f"the default, taken as {usual}"
    note = Change(f"command.arguments.{_MEMORY_FLAG}", recorded, scaled, why)
    return with_flag(argv, _MEMORY_FLAG, scaled), note


def without_swap(
    argv: tuple[str, ...], run: Invocation, version: str | None, memory_bytes: int
) -> tuple[tuple[str, ...], tuple[Note, ...]]:
    """vLLM keeps host memory for each GPU, which a machine that only simulates them may lack."""
    has_flag = run.engine == "vllm" and run.is_server and (0,) < release(version) < _NO_SWAP_FROM
    given = run.arguments.get(_SWAP_FLAG, _USUAL_SWAP_GIB)
    gib = float(given) if re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6})?", given) else 0
    if not has_flag or gib * 2**30 * run.gpu_count <= 0.4 * memory_bytes:  # Where vLLM warns.
        return argv, ()
    why = f"this machine has too little memory for {given} GiB of swap space for each GPU"
    note = Change(f"command.arguments.{_SWAP_FLAG}", given, "0", why)
    return with_flag(argv, _SWAP_FLAG, "0"), (note,)


def fewer_gpus(
    argv: tuple[str, ...], run: Invocation, available: int
) -> tuple[tuple[str, ...], list[Note]]:
    """Lower the parallel sizes, each to a divisor so that the attention heads still divide."""
    if available == 0:
        raise Refused("--fit needs at least one free GPU", "Leave it out to run without any.")
    needed = run.gpu_count
    notes: list[Note] = []
    for name in _PARALLEL_SIZES:
        text = run.arguments.get(name, "1")
        size = int(text) if text.isdecimal() and len(text) < 5 else 1
        if needed <= available or size <= 1:
            continue
        rest = max(needed // size, 1)
        lower = max(
            n for n in range(1, size + 1) if n == 1 or (size % n == 0 and n * rest <= available)
        )
        argv, needed = with_flag(argv, name, str(lower)), rest * lower
        why = f"--fit lowered --{name} from {size} to {lower}"
        notes.append(Gap(f"command.arguments.{name}", text, str(lower), why, kind="gpu"))
    return argv, notes
