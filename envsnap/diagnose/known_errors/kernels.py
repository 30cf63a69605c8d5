"""Errors of compiling and running kernels on the accelerator."""

from msgspec.structs import replace

from envsnap.diagnose import links
from envsnap.diagnose.advice import BLOCKING, NO_GRAPHS, Try
from envsnap.diagnose.known_errors.row import KnownError

_TRITON_FAILED = KnownError(
    "triton-compile-failed",
    "Triton could not compile a kernel for this GPU",
    "Check that triton is the version that torch requires. If it is, the kernel does not suit "
    "this GPU or these inputs: avoid it with another {attention}, --dtype or quantization.",
    says=(
        *("PassManager::run failed", "LLVM ERROR: Failed to compute parent layout"),
        *("mma -> mma layout conversion is only supported", "Internal Triton PTX codegen error"),
        *("CompilationError: at ", "`ptxas` failed with error code"),
    ),
    link=links.file_of("triton-lang/triton", "3.8.0", "python/triton/compiler/compiler.py"),
    is_vague=True,
)
_NAN = KnownError(
    "nan-in-output",
    "The model computed NaN or infinity",
    "Leave float16 for --dtype bfloat16 or float32, use no quantized KV cache, and a temperature "
    "that is 0 or well above it. If it stays, a kernel or the weights are at fault.",
    says=("probability tensor contains either", "not JSON compliant: nan", "NaN in the logits"),
    link=links.MODEL_SETTINGS,
    is_vague=True,
)

ROWS = (
    KnownError(
        "triton-shared-memory",
        "A Triton kernel needs more shared memory than this GPU has on its chip",
        "That is neither /dev/shm nor GPU memory, so no memory setting helps. Avoid the kernel: "
        "another {attention} if it is attention, or another dtype or quantization. A later "
        "release may have smaller block sizes for this GPU.",
        says=("out of resource: shared memory",),
        link=links.thread("issues/36802"),
    ),
    replace(
        _TRITON_FAILED,
        advice="On GPUs older than Ampere, Triton 3.3 (torch 2.7) fails so where 3.2 did not. "
        "Use a release for another torch, or avoid the kernel with another {attention} or --dtype.",
        says=("Unsupported conversion from ... f16", "LLVM ERROR: Unsupported rounding mode"),
        link=links.thread("issues/17639"),
    ),
    _TRITON_FAILED,
    replace(_TRITON_FAILED, says=("Error",), within=("triton/language/", "/compiler.py:make_")),
    _NAN,
    KnownError(
        "device-side-assert",
        "A GPU kernel's own check failed, most often on an index that is out of range",
        (
            "A line with `Assertion` above it, if there is one, says which check. For an index, "
            "look for token ids beyond the vocabulary, and positions beyond the model's length.",
            BLOCKING,
            NO_GRAPHS,
        ),
        says=("device-side assert triggered", "Assertion ` ... ` failed"),
        link=links.DEBUGGING_KERNELS,
        is_vague=True,
    ),
    KnownError(
        "gpu-kernel-fault",
        "A GPU kernel crashed; the traceback may show only where that was noticed",
        (
            BLOCKING,
            NO_GRAPHS,
            "It is usually a bug in a kernel, so report it, with any requests. Meanwhile another "
            "backend for that kernel (for attention, {attention}), or a lower {memory} or "
            "{prefill}, may avoid it.",
        ),
        says=(
            *("illegal memory access", "an illegal instruction was encountered"),
            *("unspecified launch failure", "error: misaligned address", "ILLEGAL_ADDRESS"),
            *("Memory access fault by GPU", "HSA_STATUS_ERROR_MEMORY", "HSA_STATUS_ERROR_EXCEP"),
            *("cudaErrorIllegal", "Failed to initialize the TMA descriptor 7"),
        ),
        link=links.DEBUGGING_KERNELS,
        is_vague=True,
    ),
    KnownError(
        "gpu-library-failed",
        "cuBLAS, cuDNN or their ROCm counterpart failed",
        (
            "They often only report an earlier kernel's crash, or a lack of memory: try a lower "
            "{memory}. A copy from LD_LIBRARY_PATH, in place of torch's own, does this too.",
            BLOCKING,
            NO_GRAPHS,
        ),
        says=(
            *("CUBLAS_STATUS_", "CUDNN_STATUS_", "HIPBLAS_STATUS_", "rocblas_status_"),
            *("cuBLAS error: ", "cublasLt ... not supported", "cuBLASLt ... rror"),
            *("miopenStatus", "was unable to find an engine to execute this computation"),
        ),
        link=links.DEBUGGING_KERNELS,
        is_vague=True,
    ),
    KnownError(
        "cutlass-failed",
        "A CUTLASS kernel, which multiplies quantized matrices, could not start",
        (
            "Either this build's kernel does not suit the GPU or the shapes, which another "
            "quantization avoids, or an earlier kernel had crashed.",
            BLOCKING,
        ),
        says=(
            *("RuntimeError: Error Internal", "cutlass ... Error Internal"),
            *("Failed to initialize GEMM", "GEMM initialization failed"),
        ),
        link=links.QUANTIZATION,
        is_vague=True,
    ),
    KnownError(
        "attention-workspace-full",
        "FlashInfer's workspace is too small for this batch",
        "Lower {prefill} and {requests}, or choose another {attention}. Later releases let "
        "{workspace} enlarge it.",
        says=(
            *("Failed to allocate memory for batch_", "overflow when allocating memory for batch_"),
            "Out of workspace memory in AlignedAll",
        ),
        link=links.sources("envs.py", "layers/attention/flashinfer_backend.py"),
    ),
    KnownError(
        "cuda-graph-capture-failed",
        "Something ran while a CUDA graph was being recorded that cannot be recorded",
        (NO_GRAPHS, "Report the model and backend that need that."),
        says=(
            *("when stream is capturing", "due to a previous error during capture"),
            *("recorded in a capturing stream", "Cannot c ... during CUDA graph capture"),
            *("captures_underway.empty()", "cudaErrorStreamCapture"),
        ),
        link=links.GRAPHS,
        is_vague=True,
    ),
    KnownError(
        "compiled-graph-mismatch",
        "Compiled code was given a tensor of another shape than it was compiled for",
        (
            Try("{no_compile_cache}", "in case the code was compiled for another model or setting"),
            Try("{no_compile}", "which is slower"),
            "If only turning the compiler off helps, report it.",
        ),
        says=("AssertionError: expected size ... stride ... at dim=",),
        link=links.manual("design/debug_vllm_compile", "inductor-runtime-assertions"),
    ),
    KnownError(
        "dtype-mismatch",
        "Tensors of float16 and bfloat16 met in one operation",
        "Set --dtype to the other of the two (float16 suits most AWQ and GPTQ models), and give "
        "an adapter or a draft model the same type.",
        says=(
            *("Half and BFloat16", "Half ... found BFloat16", "Half ... got BFloat16"),
            *("BFloat16 and Half", "BFloat16 ... found Half", "BFloat16 ... got Half"),
            *("c10::Half ... c10::BFloat16", "c10::BFloat16 ... c10::Half"),
            *(
                "torch.bfloat16 does not match ... torch.float16",
                "(torch.bfloat16) == ... .float16",
            ),
        ),
        link=links.MODEL_SETTINGS,
    ),
)

ANY_OTHER_CALL = (
    KnownError(
        "gpu-init-failed",
        "CUDA could not start on this GPU",
        "Check that nvidia-smi works there, and torch alone: `python -c 'import torch; "
        "torch.ones(1).cuda()'`. A GPU in exclusive mode takes only one process. If it worked "
        "before, restart the container or reload the driver.",
        says=(
            *("Unexpected error from cudaGetDeviceCount", "CUDA unknown error"),
            *("CUDA driver initialization failed", "device(s) is/are busy or unavailable"),
        ),
        link=links.torch("cuda/__init__.py"),
    ),
    KnownError(
        "gpu-call-failed",
        "A call to CUDA or HIP failed, perhaps for an earlier kernel's fault",
        (BLOCKING, NO_GRAPHS, "Check too that torch alone can use the GPU."),
        says=(
            *("CUDA error: ", "CUDA Error: ", "CUDA driver error", "Failed: CUDA error "),
            *("Failed: Cuda error ", "HIP error: ", "Triton Error [CUDA]", "Triton Error [HIP]"),
            *("CUDA error (", "CUDART error: "),
        ),
        link=links.DEBUGGING_KERNELS,
        is_vague=True,
    ),
    KnownError(
        "npu-call-failed",
        "A call to Ascend's CANN or HCCL failed",
        (
            "Its reason is in the lines with a code such as EZ1001 or EI0002, and in the plog "
            "files under ~/ascend/log. Check that CANN, torch_npu and the engine's Ascend plugin "
            "are versions made for each other.",
            BLOCKING,
            NO_GRAPHS,
        ),
        says=(
            *("NPU function error", "HCCL function error", "OPS function error", "NPU error, err"),
            *("The Inner error is reported as above", "ACL stream synchronize failed"),
            "call aclnn ... failed",
        ),
        link="https://github.com/vllm-project/vllm-ascend/blob/main/docs/source/faqs.md",
        is_vague=True,
    ),
)
