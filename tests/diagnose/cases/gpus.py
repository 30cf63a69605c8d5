"""Cases for the rules about GPUs and nodes."""

from tests.diagnose.cases.build import (
    Case,
    answer,
    env,
    fails,
    flags,
    installed,
    on_error,
    stuck_in,
)
from tests.support.logs import SITE, traceback

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
RAN_WELL = {"command.exit_code": 0}

CASES = [
    on_error(
        "kv-cache-no-memory",
        "ValueError: No available memory for the cache blocks.",
        "(now 0.5)",
        facts=flags(gpu_memory_utilization=0.5),
    ),
    on_error(
        "max-model-len-too-large",
        "ValueError: max seq len (9000) is larger than what can be stored in KV cache (4096)",
        "--max-model-len 4096",
        fails("ValueError: This model's maximum context length is 512 tokens."),
    ),
    on_error(
        "max-model-len-too-large",
        "ValueError: 999 is greater than the derived max_model_len (n_positions=512.0 or None)",
        "--max-model-len 512",
    ),
    on_error("gpu-out-of-memory", OOM, "quantized", functions=("run", "load_model")),
    on_error("gpu-out-of-memory", OOM, "smaller batches"),
    on_error(
        "gpu-memory-in-use",
        "ValueError: Free memory on device (30.5/80.0 GiB) is less than desired",
        "--gpu-memory-utilization 0.38",
    ),
    on_error(
        "no-gpu-visible",
        "RuntimeError: Failed to infer device type",
        "--gpus",
        {"engine.version": "0.11.0+cpu"},
    ),
    Case(
        "no-gpu-visible",
        installed("vllm 0.11.0") | {"m.gpu.visible": [], "m.torch.cuda": "12.8"},
        "0 GPUs",
        [
            {"m.gpu.visible": None},
            {"m.gpu.visible": [0]},
            {"m.torch.cuda": None},
            {"m.platform_plugins": ["spyre"]},
            env(VLLM_TARGET_DEVICE="cpu"),
        ],
    ),
    on_error(
        "driver-too-old", "RuntimeError: The NVIDIA driver on your system is too old", "Upgrade"
    ),
    Case(
        "driver-too-old",
        {"m.gpu.driver_version": "570.1", "m.torch.cuda": "13.0"},
        "580 or later",
        [
            {"m.torch.cuda": "12.9"},
            {"m.gpu.driver_cuda_version": "13.0"},
            {"m.gpu.driver_version": None},
            {"m.cuda.loaded_libraries": ["/usr/local/cuda/compat/libcuda.so.1"]},
            RAN_WELL,
        ],
    ),
    on_error(
        "gpu-arch-unsupported",
        "RuntimeError: CUDA error: no kernel image is available",
        "capability 12.0",
        facts={"m.gpu.devices": [{"name": "RTX 5090", "compute_capability": "12.0"}]},
    ),
    on_error(
        "gpu-arch-unsupported",
        "ValueError: Bfloat16 needs a compute capability of at least 8.0",
        "--dtype float16",
    ),
    Case(
        "tp-exceeds-visible-gpus",
        flags(tensor_parallel_size=2, pipeline_parallel_size=2) | env(CUDA_VISIBLE_DEVICES="2,0,1"),
        "at most 3",
        [
            env(CUDA_VISIBLE_DEVICES="0,1,2,3"),
            env(),
            flags(tensor_parallel_size=4, nnodes=2),
            flags(tensor_parallel_size=4, distributed_executor_backend="ray"),
            {"engine.version": "0.11.0+cpu"},
        ],
    ),
    Case(
        "p2p-hang",
        stuck_in("ncclAllReduce")
        | {"m.pci.acs_enabled": True, "m.gpu.topology": [["X", "PHB"], ["PHB", "X"]]},
        "NCCL_P2P_DISABLE=1",
        [
            stuck_in("load_weights"),
            {"m.pci.acs_enabled": None},
            {"m.gpu.topology": [["X", "NV4"], ["NV4", "X"]]},
            env(NCCL_P2P_DISABLE="1"),
        ],
    ),
    on_error(
        "wrong-network-interface",
        "RuntimeError: Gloo connectFullMesh failed with timeout",
        "has eth1",
        flags(),
        {"log": "a worker died unexpectedly\n" + traceback("E.Error: Gloo connectFullMesh failed")},
        facts=flags(nnodes=2) | {"m.nics": [{"name": "lo"}, {"name": "eth1"}]},
    ),
    Case(
        "fp16-overflow",
        flags(dtype="half")
        | {"checkpoint": {"id": "m", "dtype": "bfloat16"}}
        | answer('{"text": "!!!!!"}'),
        "--dtype bfloat16",
        [answer('{"text": "Hi!"}'), flags(dtype="auto"), answer('data: {"content": ""}')],
    ),
    on_error(
        "cuda-library-mismatch",
        "ImportError: libcudart.so.12: cannot open shared object file",
        "libcudart.so.12",
        fails("OSError: libnccl-net.so: cannot open shared object file"),
    ),
    on_error("cuda-library-mismatch", "RuntimeError: cudaGetDeviceCount(): Error 803", "compat"),
    on_error(
        "cuda-library-mismatch",
        "ImportError: libtorch_cuda.so: undefined symbol: ncclCommRegister",
        "other copies of NCCL",
        fails("ImportError: _C.abi3.so: undefined symbol: cutlass_moe_mm"),
    ),
    on_error(
        "cuda-library-mismatch",
        "RuntimeError: CUBLAS_STATUS_INVALID_VALUE",
        "Take /opt/cuda out",
        {"m.cuda.loaded_libraries": [f"{SITE}/nvidia/libcublas.so.12"]},
        facts={"m.cuda.loaded_libraries": ["/opt/cuda/libcublas.so.12"]},
    ),
    on_error(
        "tp-heads-indivisible",
        "ValueError: attention heads (28) must be divisible by tensor parallel size (8).",
        "1, 2, 4, 7, 14",
    ),
    on_error(
        "cuda-init-before-fork",
        "RuntimeError: Cannot re-initialize CUDA in forked subprocess.",
        "=spawn",
    ),
    on_error(
        "gpu-hardware-fault",
        "RuntimeError: CUDA error: uncorrectable ECC error encountered",
        "another GPU",
    ),
    Case(
        "gpu-hardware-fault",
        {"m.gpu.devices": [{"index": 3, "ecc_uncorrected": 1, "ecc_uncorrected_after": 2}]},
        "GPU 3",
        [{"m.gpu.devices": [{"ecc_uncorrected": 2, "ecc_uncorrected_after": 2}]}],
    ),
    Case(
        "node-mismatch",
        installed("numpy 2.2.0")
        | {"others": [{"packages": [{"name": "numpy", "version": "1.26.4"}]}]},
        "1.26.4 on node 1",
        [installed("numpy 1.26.4"), {"others": [{}]}],
    ),
]
