"""Too little GPU memory, for the weights or for the KV cache."""

import math
import re

from envsnap.diagnose.case import Case, Found


def kv_cache_no_memory(case: Case) -> Found | None:
    quote = case.says("No available memory for the cache blocks")
    if not quote:
        return None
    share, sequences = case.argument("gpu-memory-utilization"), case.argument("max-num-seqs")
    steps = ["Lower --max-num-seqs" + (f" (now {sequences})" if sequences else "")]
    if not re.match(r"0?\.9[5-9]|1", share or ""):
        steps.append("raise --gpu-memory-utilization" + (f" (now {share})" if share else ""))
    return Found(
        "The weights and activations leave no GPU memory for the KV cache",
        (
            quote,
            case.logged("Model loading took", "Loading model weights took"),
            case.logged("Available KV cache memory"),
            case.flag("gpu-memory-utilization"),
        ),
        f"{', '.join(steps)}, use a quantized checkpoint, or add GPUs.",
    )


def max_model_len_too_large(case: Case) -> Found | None:
    if quote := case.says("greater than the derived max_model_len"):
        limit = case.in_error(r"derived max_model_len \([\w ]{0,60}=(\d{1,12})")
        summary, other_way = "--max-model-len is more than the model supports", ""
    elif (quote := case.says("max seq len")) and case.says("larger than") and case.says("KV cache"):
        limit = case.in_error(r"(?:maximum model length is |stored in KV cache \()(\d{1,12})")
        summary = "One request of the maximum length does not fit in the KV cache"
        other_way = ", or give the cache more memory with --gpu-memory-utilization"
    else:
        return None
    setting = f"--max-model-len {limit} or less" if limit else "a lower --max-model-len"
    return Found(summary, (quote, case.flag("max-model-len")), f"Set {setting}{other_way}.")


def gpu_out_of_memory(case: Case) -> Found | None:
    quote = case.says("CUDA out of memory", "HIP out of memory", "CUDA error: out of memory")
    if not quote:
        return None
    if case.passes_through("load_model", "create_weights", "load_weights", "from_pretrained"):
        gpus = case.size("tensor-parallel-size")
        return Found(
            "The GPU ran out of memory while the model was loading",
            (quote,),
            "Use a quantized checkpoint, or spread the model over more GPUs "
            f"(--tensor-parallel-size is {gpus}).",
        )
    return Found(
        "The GPU ran out of memory",
        (quote, case.flag("max-num-seqs"), case.flag("max-num-batched-tokens")),
        "Use smaller batches (--max-num-seqs, --max-num-batched-tokens), or lower "
        "--gpu-memory-utilization to leave room for activations. If the weights themselves do "
        "not fit, quantize or add GPUs.",
    )


def gpu_memory_in_use(case: Case) -> Found | None:
    quote = case.says("Free memory on device")
    if not (quote and case.says("less than desired", "less than the engine")):
        return None
    setting = "a lower --gpu-memory-utilization"
    sizes = re.search(r"\((\d{1,6}\.?\d{0,6})/(\d{1,6}\.?\d{0,6}) GiB\)", case.error)
    if sizes and float(sizes[2]) and float(sizes[1]) / float(sizes[2]) >= 0.01:
        share = math.floor(float(sizes[1]) / float(sizes[2]) * 100) / 100
        setting = f"--gpu-memory-utilization {share:.2f} or less"
    return Found(
        "Something else holds part of the GPU's memory",
        (quote,),
        f"End the other process (nvidia-smi lists it), choose another GPU, or set {setting}.",
    )
