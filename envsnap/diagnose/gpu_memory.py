"""Too little GPU memory, for the weights or for the KV cache."""

import math
import re

from envsnap.diagnose import links
from envsnap.diagnose.advice import Advice, Try
from envsnap.diagnose.case import Case, Found
from envsnap.engines.settings import default_memory_share

_NEARLY_ALL = 0.95
_FULL = 0.88  # Of the GPU. Weights that take more leave too little for any batch.
_OUT_OF_MEMORY = (
    *("CUDA out of memory", "HIP out of memory", "XPU out of memory", "NPU out of memory"),
    *("rror: out of memory", "Cuda failure ... 'out of memory'", "Triton Error ... out of memory"),
    *("CUBLAS_STATUS_ALLOC_FAILED", "CUDA_ERROR_OUT_OF_MEMORY", "failed with error out of memory"),
    *("hipErrorOutOfMemory", "cudaErrorMemoryAllocation", "CUDNN_STATUS_ALLOC_FAILED"),
    "Failed to CUDA calloc",
)


def _raise_share(case: Case) -> str | None:
    """The advice to give the engine more of the GPU, unless it has nearly all already."""
    given = case.argument(case.worded("{memory}")[2:])
    share = float(given) if given and re.fullmatch(r"[01]?\.?\d{1,9}", given) else None
    if share is None and case.engine != "sglang":
        # vLLM asks for a higher share only where that can help, which its flags do not all show.
        asks = case.says("Try increasing ... gpu_memory_utilization")
        on_gpu = case.platform in ("cuda", "rocm") and not asks
        arguments = case.snapshot.engine.arguments
        share = default_memory_share(case.engine_version, on_gpu=on_gpu, arguments=arguments)
    if case.says("already takes all device memory") or (share or 0) >= _NEARLY_ALL:
        return None
    return case.worded("raise {memory}") + (f" (now {share:g})" if given and share else "")


def kv_cache_no_memory(case: Case) -> Found | None:
    """The weights and activations took all that the engine may use."""
    quote = case.says(
        "No available memory for the cache blocks",
        "Not enough memory. Please try to increase --mem-fraction-static",
        "leave no GPU memory for the KV cache",
        "exceeds available Mamba cache blocks",
    )
    if not quote:
        return None
    # SGLang sets memory for activations aside by its share alone.
    lower = None if case.engine == "sglang" else case.worded("lower {requests} and {context}")
    steps = ", ".join(filter(None, (lower, _raise_share(case), "use a quantized checkpoint")))
    return Found(
        "The weights and activations leave too little GPU memory for the KV cache",
        (
            quote,
            case.logged("Model loading took", "Loading model weights took", "Load weight end"),
            case.logged("Available KV cache memory"),
            case.flag(case.worded("{memory}")[2:]),
            case.flag("max-num-seqs"),
        ),
        f"{steps[0].upper()}{steps[1:]}, or add GPUs. Check too that no other process uses them.",
        links.ByEngine(links.SAVING_MEMORY.vllm, links.sglang("model_executor/model_runner.py")),
    )


def max_model_len_too_large(case: Case) -> Found | None:
    """The context length is more than the model, or the KV cache, can hold."""
    if quote := case.says("greater than the derived max_model_len", "than the derived context_len"):
        limit = case.in_error(r"derived \w+ \((?:[\w ]{0,60}=)?(\d{1,12})")
        summary, more = case.worded("{context} is more than the model supports"), None
    elif (quote := case.says("max seq len")) and case.says("larger than") and case.says("KV cache"):
        limit = case.in_error(r"(?:maximum model length is |stored in KV cache \()(\d{1,12})")
        summary = "One request of the maximum length does not fit in the KV cache"
        more = _raise_share(case) or "add GPUs"
    else:
        return None
    flag = case.worded("{context}")
    return Found(
        summary,
        (quote, case.flag(flag[2:])),
        (f"Set {flag} {limit} or less" if limit else f"Set a lower {flag}")
        + (f", or {more}." if more else "."),
        links.source("v1/core/kv_cache_planning.py") if more else links.MODEL_SETTINGS,
        changes=case.changes_for(f"{flag}={limit}") if limit else (),
    )


def gpu_out_of_memory(case: Case) -> Found | None:
    """An allocation on the GPU failed. What helps depends on what it was for."""
    quote = case.says(*_OUT_OF_MEMORY)
    if not quote and case.platform == "ascend" and case.says("NPU function error", "Inner error"):
        quote = case.logged("Memory_Allocation_Failure")
    if not quote and case.says("NCCL error", "NCCL Error"):
        quote = case.logged("NCCL WARN ... out of memory")
    if not quote:
        return None
    summary = "The GPU ran out of memory"
    advice: Advice
    no_engine = case.engine is None and case.snapshot.engine.name == "python"
    loading = case.place("load_model", "_weights", "from_pretrained")
    weights = _weights_that_fill(case)
    if no_engine or case.place("/multimodal_gen/"):  # SGLang's diffusion has no KV cache.
        smaller = (
            "a smaller model" if loading or case.place("/loader/") else "smaller batches or inputs"
        )
        advice = f"Use {smaller}, or a GPU with more free memory."
    elif case.place(":wake_up", ":resume_memory"):
        summary += " while the engine woke up"
        advice = "Free what other code took while it slept, or lower {memory}."
    elif loading or weights:
        summary += " while the model was loading" if loading else ", which the weights nearly fill"
        advice = (
            "Check with {smi} that nothing else holds memory. Use a quantized checkpoint, or "
            "spread the model over more GPUs with --tensor-parallel-size."
        )
        if case.place("/quantization/unquant.py"):
            advice += " These weights were made unquantized: if the checkpoint is quantized, its "
            advice += "method was not recognized."
    elif case.place(":_allocate_kv_cache", ":_create_buffers", ":allocate_kv_cache"):
        summary += " while the KV cache was allocated"
        advice = "Lower {memory}, and check with {smi} that nothing else takes memory meanwhile."
    elif case.place(":capture", "_capture") or case.says("Capture cuda graph failed"):
        summary += " while CUDA graphs were being recorded"
        advice = ("Lower {memory} or {requests}.", Try("{no_graphs}", "which is slower"))
    else:
        advice = (
            "Use smaller batches ({requests}, {prefill}), or lower {memory} to leave room for "
            "activations.",
            "Large images and videos need much: send fewer or smaller ones."
            if case.place("vision", "/multimodal/", "_mm_encoder", "_image_input", "_video_input")
            else "If the weights themselves do not fit, quantize or add GPUs.",
        )
    return Found(
        summary,
        (quote, weights, *(case.flag(case.worded(one)[2:]) for one in ("{requests}", "{prefill}"))),
        advice,
        links.SAVING_MEMORY,
        is_vague=True,
    )


def _weights_that_fill(case: Case) -> str | None:
    said = case.logged("Model loading took", "Loading model weights took")
    taken = re.search(r"took (\d{1,4}\.\d{1,4}) ?Gi?B", said or "")
    total = case.in_error(r"total capacity of (\d{1,4}\.\d{1,4}) GiB")
    return said if taken and total and float(taken[1]) > _FULL * float(total) else None


def gpu_memory_in_use(case: Case) -> Found | None:
    """Another process held, or gave back, GPU memory while the engine started."""
    summary = "Something else holds part of the GPU's memory"
    advice = "If {smi} lists another process, end it or choose another GPU"
    if quote := case.says("Free memory on device ... less than"):
        setting = "a lower --gpu-memory-utilization"
        sizes = re.search(r"\((\d{1,6}\.?\d{0,6})/(\d{1,6}\.?\d{0,6}) GiB\)", case.error)
        if sizes and float(sizes[2]) and float(sizes[1]) / float(sizes[2]) >= 0.01:
            share = math.floor(float(sizes[1]) / float(sizes[2]) * 100) / 100
            setting = f"--gpu-memory-utilization {share:.2f} or less"
        advice += ". A display, or the page cache where memory is unified, holds some too. If "
        advice += f"the model fits in what is free, set {setting}"
    elif quote := case.says("Error in memory profiling"):
        summary = "Loading the model seemed to take no GPU memory, as when something frees some"
        advice = "Start it while no other process ({smi} lists them) takes or frees memory"
    elif not (quote := case.says("memory capacity is unbalanced")) or case.place("/speculative/"):
        # A draft model is loaded after the main one has taken its memory.
        return None
    link = links.sources("v1/worker/utils.py", "model_executor/model_runner.py")
    return Found(summary, (quote,), f"{advice}.", link)
