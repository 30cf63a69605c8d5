"""Features that the engine refuses, and parts of it that can be replaced or turned off."""

import re
from typing import NamedTuple

from envsnap.diagnose import links
from envsnap.diagnose.advice import NO_CUSTOM_ALL_REDUCE, NO_GRAPHS, Try
from envsnap.diagnose.case import Case, Found


class _Part(NamedTuple):
    name: str
    code: str  # A pattern for the "file:function" of its code.
    way_round: str | Try
    link: links.Link = links.FEATURES


_PARTS = (
    _Part(
        "structured output",
        "/guided_decoding/|/structured_output/|/constrained/",
        "Another backend ({grammar}), or a simpler schema, may avoid it.",
    ),
    _Part(
        "speculative decoding",
        "/spec_decode/|/speculative/|_eagle3?\\.py|_mtp\\.py",
        "Running without the speculative flags avoids that code.",
    ),
    _Part(
        "the code for LoRA",
        "/lora/",
        "Merging the adapter into the model, and serving that without LoRA, avoids that code.",
    ),
    _Part("the custom all-reduce", "/custom_all_reduce", NO_CUSTOM_ALL_REDUCE),
    # While a graph is recorded, the model runs for the first time: that fails without graphs too.
    _Part(
        "the replay of CUDA graphs",
        r"cuda_graph_runner\.py:replay|:\w+_replay_cuda_graph|/compilation/cuda_graph\.py",
        NO_GRAPHS,
        links.GRAPHS,
    ),
    _Part("AITER's kernels", "/aiter/|aiter_(?!backend)", Try("{no_aiter}", "which uses others")),
    _Part("DeepGEMM", "deep_gemm", Try("{no_deep_gemm}", "which uses other kernels")),
    _Part(
        "DeepEP",
        "/deep_ep/|deepep",
        "Another all-to-all backend, or running without expert parallelism, avoids that code.",
    ),
    _Part("the balancing of experts", "/eplb/", "Running without --enable-eplb avoids that code."),
    _Part(
        "the transfer or offloading of KV caches",
        "/kv_transfer/|/disaggregation/|kv_offload|/lmcache/|/mem_cache/storage/",
        "Check its settings and the other side's log. One instance without it avoids that code.",
    ),
    _Part(
        "the tool-call parser",
        "/tool_parsers/|/function_call/",
        "Check that --tool-call-parser is the one for this model. Without it, the calls come as "
        "plain text.",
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
    _Part("multi-step scheduling", "multi_step", "Without --num-scheduler-steps, it is not used."),
    _Part(
        "vLLM's statistics",
        r"/vllm/(?:v1/metrics/|engine/metrics\.py)",
        Try("--disable-log-stats", "which keeps none"),
    ),
    _Part(
        "the code for this quantization",
        "/layers/quantization/(?!unquant)",
        "A checkpoint with another quantization, or none, avoids that code.",
        links.QUANTIZATION,
    ),
    # Sparse attention, and a vision encoder's, do not follow that setting.
    _Part(
        "the attention backend",
        r"/attention/(?:backends/|ops/|\w+_backend\.py)"
        r"(?<!sa_backend\.py)(?!abstract|.*(?:sparse|indexer|gdn|mamba|vit_))",
        "Another backend ({attention}), if the model has a choice, avoids that code.",
    ),
)
_CHECKS_SETTINGS = re.compile(
    r"/(?:vllm/config(?:/\w+)?|arg_utils|cli_args|server_args|arg_groups/\w+)\.py$"
)
_REFUSALS = ("ValueError", "NotImplementedError", "AssertionError", "RuntimeError", "Exception")
_NOT_SUPPORTED = re.compile(
    r"(?i)(?:\bnot|n't) (?:currently |yet )?(?:support|compatible)|\bunsupported\b"
    r"|\bonly (?:\w+ ){0,2}?(?:support|available|works|be used)|\bincompatible with"
)
# Python, torch and the system say the same of a wrong value, and not of a feature.
_NO_FEATURE = (
    *("peration not supported", "view size is not", "nsupported operand", "data type"),
    *("between instances of", "in main thread", "object does not support"),
)
_KERNEL_PACKAGE = re.compile(r"/(?:flashinfer|flash_attn|sgl_kernel|xformers|aiter|vllm_\w+)/")


def settings_refused(case: Case) -> Found | None:
    """The engine's own check of its settings raised the error."""
    frame = case.frames[-1] if case.frames and case.engine_frame else None
    quote = None
    if frame and case.exception in _REFUSALS and _CHECKS_SETTINGS.search(frame.file):
        on_purpose = (frame.source or "").startswith(("raise ", "assert ")) and case.in_error(
            r": (\w)"
        )
        worded = case.says(
            "support", "must ", "Must ", "requires", "compatible", "cannot ", "only "
        )
        quote = worded or (case.headline if on_purpose else None)
    is_validation = case.says("validation error ... for ... Config")
    if case.may_be_engines and (is_validation or case.error.startswith("Value error, ")):
        quote = case.says("Value error, ", "Assertion failed, ", "Input should")
    if case.engine and case.says("validation error") and case.says("extra_forbidden"):
        return _unknown_entries(case)
    if not quote or case.says("failed to be inspected"):
        return None
    return Found(
        "The engine refused this combination of settings and model",
        (quote,),
        "Change or drop the setting that the error names. What is supported differs by release.",
        links.ARGUMENTS,
    )


def _unknown_entries(case: Case) -> Found | None:
    if not case.says("for VllmConfig", "for Quantization"):
        return None
    return Found(
        "A configuration has entries that the installed code does not know",
        (case.headline, case.says("Extra inputs"), case.installed("compressed-tensors")),
        "If they stand in the checkpoint's quantization_config, a newer compressed-tensors wrote "
        "it: upgrade the engine, or remove those entries from config.json.",
        links.QUANTIZATION,
    )


def feature_unsupported(case: Case) -> Found | None:
    """The engine, or one of its packages of kernels, says that it does not support something."""
    frame = case.raised_in
    its_own = not frame or frame is case.engine_frame or _KERNEL_PACKAGE.search(frame.file)
    if not (case.engine and its_own and case.exception in (*_REFUSALS, "BadRequestError")):
        return None
    said = _NOT_SUPPORTED.search(case.error, 0, 400)
    if not said or case.says(*_NO_FEATURE):
        return None
    part = _failed_part(case)
    return Found(
        "This release says that it does not support something that the run asks for",
        (case.says(said[0]), case.place(frame.file) if frame else None),
        (
            "Do without the setting, model or input that the error names, or use a release that "
            "supports it.",
            part and part.way_round,
        ),
        part.link if part else links.FEATURES,
    )


def optional_feature_failed(case: Case) -> Found | None:
    """The engine's innermost frame is in a part that can be replaced or turned off."""
    part = _failed_part(case)
    if part is None or case.exception in ("KeyboardInterrupt", "ImportError", "CancelledError"):
        return None
    if case.says("might be asynchronously reported") or (case.failure and case.failure.probable):
        return None
    return Found(
        f"It failed inside {part.name}",
        (case.headline, case.place(case.engine_frame.file) if case.engine_frame else None),
        (part.way_round, "Unless the error names a mistake of yours, report it as a bug there."),
        part.link,
    )


def _failed_part(case: Case) -> _Part | None:
    frames = [frame for frame in (case.engine_frame, case.raised_in) if frame]
    # A module is imported whether or not its feature is on.
    if case.engine_frame is None or any(frame.function == "<module>" for frame in frames):
        return None
    if case.place("/huggingface_hub/", "/modelscope/"):  # Any part may download.
        return None
    places = [f"{frame.file}:{frame.function}" for frame in frames[:1]]
    places += [f.file for f in frames[1:] if re.search("/(aiter|deep_ep|lmcache)/", f.file)]
    places += ["/custom_all_reduce"] * bool(case.says("custom_all_reduce.cuh"))
    return next((p for at in reversed(places) for p in _PARTS if re.search(p.code, at)), None)
