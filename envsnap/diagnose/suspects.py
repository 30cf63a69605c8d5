"""What a run itself points at: an optional part that it failed in, and the flags blamed."""

import re
from typing import NamedTuple

from envsnap.diagnose import links
from envsnap.diagnose.advice import NO_CUSTOM_ALL_REDUCE, NO_GRAPHS, Try, steps
from envsnap.diagnose.case import Case, Found
from envsnap.failure.effects import kernel_fault
from envsnap.model.failure import Frame

_FLAG = re.compile(r"--?[a-z][\w-]{1,60}", re.ASCII)  # A bundle may hold any text in its place.
_HELPERS = re.compile("/(?:aiter|deep_ep|lmcache)/")  # Packages that only one part uses.


class _Part(NamedTuple):
    name: str
    code: str  # A pattern for the "file:function" of its code.
    way_round: str | Try
    link: links.Link = links.FEATURES
    # It runs the model, or changes the batches that the model gets, so it counts in any frame.
    surrounds: bool = False


_SPECULATION = _Part(
    "speculative decoding",
    r"/spec_decode/|/speculative/|_eagle3?\.py|_mtp\.py",
    "Running without speculative decoding avoids that code.",
    surrounds=True,
)
_PARTS = (
    _Part(
        "structured output",
        "/guided_decoding/|/structured_output/|/constrained/",
        "Another backend ({grammar}), or a simpler schema, may avoid it.",
    ),
    _Part(
        "the code for LoRA",
        "/lora/",
        "Merging the adapter into the model, and serving that without LoRA, avoids that code.",
    ),
    _Part("the custom all-reduce", "/custom_all_reduce", NO_CUSTOM_ALL_REDUCE),
    _Part(
        "the all-reduce through symmetric memory",
        r"/vllm/.*/symm_mem\.py",
        Try("VLLM_ALLREDUCE_USE_SYMM_MEM=0", "which leaves that traffic to NCCL"),
    ),
    _Part(
        "FlashInfer's sampler",
        r"/vllm/.*:flashinfer_sample",
        Try("VLLM_USE_FLASHINFER_SAMPLER=0", "which samples with torch"),
    ),
    # While a graph is recorded, the model runs for the first time: that fails without graphs too.
    _Part(
        "the replay of CUDA graphs",
        r"(?<!piecewise_)cuda_graph_runner\.py:replay|:\w+_replay_cuda_graph"
        r"|/compilation/cuda_graph\.py",
        NO_GRAPHS,
        links.GRAPHS,
    ),
    _Part("AITER's kernels", "/aiter/|aiter_(?!backend)", Try("{no_aiter}", "which does without")),
    _Part(
        "DeepEP",
        "/deep_ep/|deepep",
        "Another all-to-all backend, or running without expert parallelism, avoids that code.",
    ),
    _Part("the balancing of experts", "/eplb/", "Running without --enable-eplb avoids that code."),
    _Part(
        "the transfer or offloading of KV caches",
        "/kv_transfer/|/disaggregation/|kv_offload|/lmcache/|/mem_cache/storage/",
        "Check its settings, and any other side's log. One instance without it avoids that code.",
    ),
    _Part(
        "the tool-call parser",
        "/tool_parsers/|/function_call/",
        "Check that the model's output is well formed, and that --tool-call-parser is the one for "
        "it. Without a parser, the calls come as plain text.",
    ),
    _Part(
        "the reasoning parser",
        "/reasoning/|reasoning_parser",
        "Check that --reasoning-parser is the one for this model, or run without it.",
    ),
    _Part(
        "the preparing of images, videos or audio",
        r"/vllm/multimodal/(?!registry)|/srt/multimodal/|:call_hf_processor|_utils/processor\.py",
        "Check that the model's processor works with this version of transformers alone. If only "
        "some inputs fail, another size or format may avoid it.",
    ),
    _Part(
        "vLLM's statistics",
        r"/vllm/(?:v1/metrics/|engine/metrics\.py)",
        Try("--disable-log-stats", "which keeps none"),
    ),
    _SPECULATION,
    _Part(
        "SGLang's piecewise CUDA graphs",
        r"/piecewise_cuda_graph_runner\.py",
        "Running without them avoids that code: leave out --enable-piecewise-cuda-graph, or where "
        "they are the default, add --disable-piecewise-cuda-graph.",
        surrounds=True,
    ),
    _Part(
        "the overlap of two batches",
        r"/two_batch_overlap\.py",
        "Running without --enable-two-batch-overlap avoids that code.",
        surrounds=True,
    ),
    _Part(
        "multi-step scheduling",
        "/multi_step",
        "Running without --num-scheduler-steps avoids that code.",
        surrounds=True,
    ),
)


def with_suspects(case: Case, found: Found) -> Found:
    """A vague finding, led by the settings that this run gives reason to try first."""
    blamed = case.snapshot.report.blamed if case.snapshot.report else ()
    flags = " and ".join(filter(_FLAG.fullmatch, blamed[:3]))
    part, place = _failed_part(case)
    own = [step for step in steps(found.advice) if part is None or step != part.way_round]
    leads: list[str | Try] = []
    if flags:
        leads.append(f"The report ties the failure to {flags}: drop or change that first.")
    if part and not any(flag in str(part.way_round) for flag in blamed):  # Or it is said already.
        if part.name not in found.summary and isinstance(part.way_round, str):
            leads.append(f"The run has {part.name}.")
        leads.append(part.way_round)
    return found._replace(evidence=(*found.evidence, place), advice=(*leads, *own))


def optional_feature_failed(case: Case) -> Found | None:
    """The error was raised in, or through, a part of the engine that can be turned off."""
    part, place = _failed_part(case)
    if part is None or case.exception in ("KeyboardInterrupt", "ImportError", "CancelledError"):
        return None
    if case.says("might be asynchronously reported") or (case.failure and case.failure.probable):
        return None
    return Found(
        f"It failed inside {part.name}",
        (case.headline, place),
        "Unless the error names a mistake of yours, report it as a bug.",
        part.link,
        is_vague=True,
    )


def _failed_part(case: Case) -> tuple[_Part | None, str | None]:
    """The optional part in which it failed, and the evidence."""
    frames = [frame for frame in (case.raised_in, case.engine_frame) if frame]
    # A module is imported whether or not its feature is on, and any part may download.
    if any(frame.function == "<module>" for frame in frames):
        return None, None
    if case.place("/huggingface_hub/", "/modelscope/"):
        return None, None
    inner = [f for f in frames if f is case.engine_frame or _HELPERS.search(f.file)]
    for frame in (*inner, *reversed(case.frames)) if case.engine_frame else ():
        for part in _PARTS:
            if (part.surrounds or frame in inner) and re.search(part.code, _where(frame)):
                return part, case.place(_where(frame))
    # A kernel's fault shows later, outside the code that caused it.
    speculates = case.flag("speculative-algorithm") or case.flag("speculative-config")
    if speculates and case.failure and kernel_fault(case.failure) and case.came_up:
        return _SPECULATION, speculates[:200]
    return None, None


def _where(frame: Frame) -> str:
    return f"{frame.file}:{frame.function}"
