"""How each engine, release and kind of hardware spells the settings that advice names."""

import re
from collections.abc import Mapping
from itertools import pairwise

_FIXED_LIMIT = "the time limit, in a release that lets it be set"
# By purpose: each spelling with the release that brought it, newest first. Empty: there is none.
_Spellings = dict[str, dict[tuple[int, ...], str]]
_VLLM: _Spellings = {
    "context": {(): "--max-model-len"},
    "memory": {(): "--gpu-memory-utilization"},
    "requests": {(): "--max-num-seqs"},
    "prefill": {(): "--max-num-batched-tokens"},
    "no_graphs": {(): "--enforce-eager"},
    "no_compile": {(): "--enforce-eager"},
    "attention": {(0, 13): "--attention-backend", (): "VLLM_ATTENTION_BACKEND"},
    "grammar": {(0, 11): "--structured-outputs-config.backend", (): "--guided-decoding-backend"},
    "no_deep_gemm": {(): "VLLM_USE_DEEP_GEMM=0"},
    "no_aiter": {(): "VLLM_ROCM_USE_AITER=0"},
    "no_compile_cache": {(): "VLLM_DISABLE_COMPILE_CACHE=1"},
    "other_task": {(0, 10, 1): "--convert embed", (): "--task embed"},
    "caches": {(): "VLLM_CACHE_ROOT and TRITON_CACHE_DIR"},
    "workspace": {(): "VLLM_FLASHINFER_WORKSPACE_BUFFER_SIZE"},
    "start_timeout": {
        (0, 14): "VLLM_ENGINE_READY_TIMEOUT_S",
        (): _FIXED_LIMIT,
    },
    "step_timeout": {
        (0, 9, 2): "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS",
        (): _FIXED_LIMIT,
    },
}
_SGLANG: _Spellings = {
    "context": {(): "--context-length"},
    "memory": {(): "--mem-fraction-static"},
    "requests": {(): "--max-running-requests"},
    "prefill": {(): "--chunked-prefill-size"},
    "no_graphs": {
        (1,): "--disable-decode-cuda-graph --disable-prefill-cuda-graph",
        (): "--disable-cuda-graph",
    },
    "no_compile": {(): ""},
    "attention": {(): "--attention-backend"},
    "grammar": {(): "--grammar-backend"},
    "no_deep_gemm": {(0, 5, 4): "SGLANG_ENABLE_JIT_DEEPGEMM=0", (): "SGL_ENABLE_JIT_DEEPGEMM=0"},
    "no_aiter": {(): "SGLANG_USE_AITER=0"},
    "no_compile_cache": {(): ""},
    "other_task": {(): "--is-embedding"},
    "caches": {(): "TRITON_CACHE_DIR and TORCHINDUCTOR_CACHE_DIR"},
    "workspace": {(): "SGLANG_FLASHINFER_WORKSPACE_SIZE"},
    "start_timeout": {(): "the time limit"},
    "step_timeout": {(): "--watchdog-timeout"},
}
_BY_PLATFORM = {
    "cuda": {
        "smi": "nvidia-smi",
        "blocking": "CUDA_LAUNCH_BLOCKING=1",
        "visible": "CUDA_VISIBLE_DEVICES",
        "compiler": "nvcc",
    },
    "rocm": {
        "smi": "rocm-smi",
        "blocking": "AMD_SERIALIZE_KERNEL=3",
        "visible": "HIP_VISIBLE_DEVICES (with ROCR_VISIBLE_DEVICES)",
        "compiler": "hipcc",
    },
    "ascend": {
        "smi": "npu-smi info",
        "blocking": "ASCEND_LAUNCH_BLOCKING=1",
        "visible": "ASCEND_RT_VISIBLE_DEVICES",
        "compiler": "CANN's",
    },
    "other": {
        "smi": "the device's own monitor",
        "blocking": "",
        "visible": "the variable that selects devices",
        "compiler": "the device's own",
    },
}
_NOT_EXTENSIBLE = ("kv-cache-memory-bytes", "num-gpu-blocks-override", "enable-elastic-ep")


def release(version: str | None) -> tuple[int, ...]:
    """The leading numbers of a version: (12, 8) for "12.8+x", and () for what is no version."""
    found = re.match(r"v?([0-9]{1,6}(?:\.[0-9]{1,6}){0,3})", version or "")
    return tuple(map(int, found[1].split("."))) if found else ()


def spellings(engine: str | None, version: str | None, platform: str = "cuda") -> dict[str, str]:
    """Each setting by its purpose. An unknown engine is taken as vLLM, and as its newest."""
    numbers, known = release(version), _is_known(version)
    return _BY_PLATFORM[platform] | {
        purpose: next(text for since, text in choices.items() if not known or numbers >= since)
        for purpose, choices in (_SGLANG if engine == "sglang" else _VLLM).items()
    }


def earlier_spellings(engine: str | None, version: str | None) -> dict[str, str]:
    """Where the release is unknown: for each setting that was renamed, a sentence that says so."""
    table = {} if _is_known(version) else _SGLANG if engine == "sglang" else _VLLM
    return {
        purpose: f"Before {'.'.join(map(str, (*since, 0)[: max(2, len(since))]))}, {new} is {old}."
        for purpose, choices in table.items()
        for (since, new), (_, old) in pairwise(choices.items())
        if old != _FIXED_LIMIT
    }


def _is_known(version: str | None) -> bool:
    """A build from a checkout without its tags calls itself 0.1.devN."""
    return bool(release(version)) and not (version or "").startswith("0.1.dev")


def default_memory_share(
    version: str | None, *, on_gpu: bool = True, arguments: Mapping[str, str] = {}
) -> float:
    """What vLLM takes for `--gpu-memory-utilization` when it is not given.

    From 0.34 it takes all with its extensible KV cache: on CUDA and ROCm, unless a flag rules that
    out. A driver or a KV connector can do so too, which only the run's own messages show.
    """
    turned_off = arguments.get("enable-extensible-kv-cache") == "false"
    ruled_out = any(arguments.get(name, "false") != "false" for name in _NOT_EXTENSIBLE)
    if release(version) >= (0, 34) and on_gpu and not (turned_off or ruled_out):
        return 1.0
    return 0.92 if release(version) >= (0, 20) else 0.9


def usual_switches(engine: str | None, version: str | None, gpus: int) -> list[str]:
    """The flags and NAME=VALUEs that turn faster paths off, which maintainers try on any bug."""
    own = {
        "vllm": [
            "--no-enable-prefix-caching",
            "--no-enable-chunked-prefill",
            *["--no-async-scheduling"] * (release(version) >= (0, 14)),
            "VLLM_WORKER_MULTIPROC_METHOD=spawn",
        ],
        "sglang": ["--disable-radix-cache", "--disable-overlap-schedule"],
    }
    if engine not in own:
        return []
    several = ["--disable-custom-all-reduce", "NCCL_P2P_DISABLE=1"] * (gpus > 1)
    return [spellings(engine, version)["no_graphs"], *own[engine], *several]
