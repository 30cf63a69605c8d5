"""Errors of settings that do not suit the model, the hardware or each other."""

from envsnap.diagnose import links
from envsnap.diagnose.advice import Try
from envsnap.diagnose.known_errors.row import KnownError
from envsnap.diagnose.parallel import INVALID_INDEX

ROWS = (
    KnownError(
        "tp-splits-quantized-weights",
        "A layer, or its share on each GPU, is not a whole number of quantization blocks",
        "Use a lower tensor parallel size, with pipeline parallelism for the rest, or for a "
        "mixture of experts, expert parallelism. With one GPU, use another quantization.",
        says=(
            "is not aligned with the quantized weight shape",
            "is not divisible by weight quantization block",
            *("_per_partition = ... is not divisible by", "size_k = ... is not divisible by"),
            *("size_n = ... is not divisible by", "moe_tp_size= ... % weight_block_size"),
        ),
        link=links.sources(
            "model_executor/layers/quantization/utils/fp8_utils.py", "layers/quantization/fp8.py"
        ),
    ),
    KnownError(
        "pipeline-parallel-unsupported",
        "This release cannot run the model, or a feature of it, with pipeline parallelism",
        "Use tensor parallelism in its place, or a release that supports it.",
        says=("Pipeline parallelism is not supported for this", "'PPMissingLayer' object has no"),
        link=links.ByEngine(
            links.manual("models/supported_models"), links.sglang("layers/utils.py")
        ),
    ),
    KnownError(
        "quantization-flag-mismatch",
        "--quantization does not name the method that the checkpoint was made with",
        "Leave it out: the method is read from the checkpoint. Most methods cannot quantize a "
        "checkpoint while it loads.",
        says=(
            "Quantization method specified in the model config",
            "Cannot find the config file for",
        ),
        link=links.MODEL_SETTINGS,
    ),
    KnownError(
        "quantization-unsupported",
        "This release cannot run the model in this quantization, on this hardware",
        "If you chose the method or its kernels, leave the choice to the engine. Otherwise use a "
        "checkpoint with another quantization or none, or a release that supports this one.",
        says=(
            *("Unknown quantization method", "Failed to find a kernel that can implement"),
            *(f"No {kind} MoE backend supports" for kind in ("FP8", "NvFp4", "MXFP4", "WNA16")),
            *("MoE backend ... does not support the", "does not support BitsAndBytes"),
            *("No compressed-tensors compatible scheme", "Unsupported FusedMoe scheme"),
            *("quantization is currently not supported in", "Quantization is not supported for"),
            "Linear' object has no attribute 'weight'",  # A quantized layer has qweight or such.
        ),
        link=links.QUANTIZATION,
    ),
    KnownError(
        "dtype-unsupported",
        "The model, its quantization or a kernel does not work with this dtype",
        "Set --dtype to one that the error allows.",
        says=(
            "is not supported for quantization method",
            "The model type ... does not support float16",
            "FlashAttention only support ... fp16 and bf16",
        ),
        link=links.MODEL_SETTINGS,
    ),
    KnownError(
        "attention-backend-unsuitable",
        "The attention backend does not support this model, dtype or GPU",
        "If you chose the backend, leave the choice to the engine; if not, choose another with "
        "{attention}, or change the setting that the error gives as the reason.",
        says=(
            *("No valid attention backend found", "backend ... is not valid for this config"),
            *("Head size ... is not supported by", "flash attention build does not support"),
            *("Sinks are only supported in", "does not support attention ", "Unsupported FA vers"),
            "No operator found for ... memory_efficient_attention",
        ),
        link=links.ByEngine(
            links.manual("design/attention_backends"),
            links.sglang("layers/attention/attention_registry.py"),
        ),
    ),
    KnownError(
        "engine-version-forced",
        "VLLM_USE_V1=1 forces an engine that lacks this feature in this release",
        "Unset VLLM_USE_V1, so that vLLM chooses the engine that has it.",
        says=("VLLM_USE_V1=1 is not supported with",),
        link=links.source("engine/arg_utils.py", "0.9.2"),
    ),
    KnownError(
        "symmetric-memory-failed",
        "The driver refused a GPU's number, as it does where symmetric memory cannot be shared",
        (
            Try("VLLM_ALLREDUCE_USE_SYMM_MEM=0", "which turns off what 0.11.0 made the default"),
            "If that changes nothing, check that {visible} leaves each rank its GPU.",
        ),
        says=("CUDA driver error: invalid device ordinal",),
        logged=("symm_mem", "EngineCore", "/vllm/"),
        link=links.source("distributed/device_communicators/symm_mem.py", "0.11.0"),
    ),
    KnownError(
        "gpu-index-invalid",
        "A process chose a GPU by an index that it cannot see",
        "Check that each node shows its share of the ranks in {smi}, and that {visible} does not "
        "narrow them twice. Ray and Slurm set it too.",
        says=INVALID_INDEX,
        link=links.torch("cuda/__init__.py"),
        is_vague=True,
    ),
    KnownError(
        "ray-cluster-unsuitable",
        "The Ray cluster does not offer the devices or addresses that the engine needs",
        "Check with `ray status` that every node has joined, and that together they have as "
        "many free devices as the parallel sizes ask for. Start the engine "
        "on such a node, and give each node its own VLLM_HOST_IP, the one that Ray knows it by.",
        says=(
            *("Ray does not allocate any ... on the driver node", "Cannot provide a placement gr"),
            *("Every node should have a unique IP address", "Current node has no ... PU available"),
            "Waiting for creating a placement group",
            "No available node types can fulfill resource request",
        ),
        link=links.manual("serving/distributed_troubleshooting"),
    ),
)
