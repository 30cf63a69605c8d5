"""The GPUs themselves, their driver, and CUDA's libraries."""

import re

from envsnap.diagnose import links
from envsnap.diagnose.advice import Try
from envsnap.diagnose.case import Case, Found
from envsnap.engines.settings import release

_OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}  # By CUDA's major version.
_SYMBOLS = {
    "nccl[A-Z]": "NCCL",
    "__nvJitLink": "nvJitLink",
    "cublas": "cuBLAS",
    "cu[A-Z]": "libcuda",
}
_NO_NVIDIA_DRIVER = ("Found no NVIDIA driver", "libcuda.so.1: cannot open", "libcuda.so cannot fou")
_GENERATION = (
    r"(?:\b[Ss][Mm][ _>=]{0,4}\d|Ampere|Hopper|Blackwell|(?:[Cc]ompute|CUDA) ?[Cc]apabilit)"
)
_NEEDS_ANOTHER_GPU = re.compile(
    r"(?:[Oo]nly|[Rr]equire|not supported|[Uu]nsupported|No implemented|at least|Please use)"
    rf".{{0,80}}{_GENERATION}|{_GENERATION}.{{0,80}}(?:at least|too low|>=|not supported)"
)


def no_gpu_visible(case: Case) -> Found | None:
    """A build for GPUs found none."""
    quote = case.says(
        "Failed to infer device type",
        "Device string must not be empty",
        "No CUDA GPUs are available",
        "No HIP GPUs are available",
        "no CUDA-capable device is detected",
        "No accelerator (CUDA",
        "Cannot access accelerator device when none is available",
    )
    if (said := case.says(*_NO_NVIDIA_DRIVER)) and case.platform != "rocm":  # There, it needs none.
        quote = said
    torch, gpu = case.machine.torch, case.machine.gpu
    has_engine = case.version("vllm") or case.version("sglang")
    none_seen = gpu.visible == () and gpu.vendor in (None, "nvidia")
    by_facts = none_seen and torch.cuda and has_engine and case.facts_may_explain
    if not (quote or by_facts) or case.is_other_build:
        return None
    if not quote and case.uses_other_platform:
        return None
    hidden = case.variable("CUDA_VISIBLE_DEVICES")
    if hidden and gpu.devices and not gpu.visible:
        advice = f"Unset CUDA_VISIBLE_DEVICES, or list GPUs from 0 to {len(gpu.devices) - 1} in it."
    else:
        advice = (
            "Check that {smi} works there, and {visible}. A container needs "
            + ("/dev/kfd and /dev/dri" if case.platform == "rocm" else "--gpus all")
            + ", and a pod a GPU among its limits. Other hardware, or a CPU alone, needs the "
            "engine's build or plugin for it."
        )
    return Found(
        "The engine found no GPU that it is built for",
        (
            quote,
            "0 GPUs are visible" if none_seen else None,
            hidden,
            torch.cuda and f"torch is built for CUDA {torch.cuda}",
        ),
        advice,
        note=not quote and case.failure is not None,
        link=links.ByEngine(links.guide("failed-to-infer-device-type"), links.INSTALLING.sglang),
    )


def torch_lacks_gpu(case: Case) -> Found | None:
    """Code asked for CUDA, and torch is a build without it."""
    quote = case.says("Torch not compiled with CUDA", "PyTorch was compiled without CUDA")
    if not quote:
        return None
    advice = "On a GPU, reinstall torch in the build for it that the engine pins. On other hardware"
    if case.platform in ("ascend", "other"):
        advice = "On this hardware"
    return Found(
        "Code asked for CUDA, and this build of torch has none",
        (quote, case.installed("torch")),
        f"{advice}, the code that asked is not made for it: avoid that model, flag or feature.",
        links.torch("cuda/__init__.py"),
    )


def driver_too_old(case: Case) -> Found | None:
    """The NVIDIA driver is older than the CUDA that the code was built with."""
    quote = case.says(
        "driver on your system is too old",
        "PTX was compiled with an unsupported toolchain",
        "driver version is insufficient for CUDA runtime",
        "please update your driver to a newer version",
        "Triton Error [CUDA]: device kernel image is invalid",
        "forward compatibility was attempted on non supported HW",
    )
    gpu, built_for = case.machine.gpu, case.machine.torch.cuda
    major = release(built_for)[0] if release(built_for) else 0
    needed = _OLDEST_DRIVER.get(major)
    if gpu.driver_cuda_version:
        behind = () < release(gpu.driver_cuda_version) < (major,)
    else:
        nvidia = gpu.vendor in (None, "nvidia")
        behind = nvidia and () < release(gpu.driver_version) < (needed or 0,)
    at_start = case.says("CUDA driver", "CUDA unknown error", "initialization error")
    blamed = behind and (at_start or case.facts_may_explain) and not _has_compat_library(case)
    if not (quote or blamed):
        return None
    target = f"{needed} or later" if behind and needed else "one that supports this CUDA build"
    supports = f", which supports CUDA {gpu.driver_cuda_version}" if gpu.driver_cuda_version else ""
    return Found(
        "The NVIDIA driver is too old for this CUDA build",
        (
            quote,
            gpu.driver_version and f"The driver is {gpu.driver_version}{supports}",
            built_for and f"torch is built for CUDA {built_for}",
        ),
        f"Upgrade the driver to {target}, or install the engine and torch for an older CUDA. "
        "NVIDIA's cuda-compat package is a third way, but only on data-centre GPUs.",
        note=not quote and case.failure is not None and "cuda" not in case.error.lower(),
        link=links.guide("cuda-error-the-provided-ptx-was-compiled-with-an-unsupported-toolchain"),
    )


def _has_compat_library(case: Case) -> bool:
    env = case.command.env
    paths = (*case.machine.cuda.loaded_libraries, env.get("LD_LIBRARY_PATH", ""))
    switched_on = env.get("VLLM_ENABLE_CUDA_COMPATIBILITY", "").lower() in ("1", "true")
    return switched_on or any("/compat" in path for path in paths)


def gpu_arch_unsupported(case: Case) -> Found | None:
    """A kernel, dtype or quantization is not made for this GPU."""
    quote = case.says(
        "no kernel image is available",
        "invalid device function",
        "hipErrorNoBinaryForGpu",
        "is not compatible with the current PyTorch installation",
        "fp8e4nv ... not supported",
        "requires .target sm_",
        "not supported on .target",
        "not supported for this architecture",
        "No supported CUDA architectures found",
        "No compiled ... kernel for CUDA device capability",
        "Minimum capability",
        "Min capability",
    )
    found = _NEEDS_ANOTHER_GPU.search(case.error, 0, 1000)
    if found and not (quote or case.says("mma -> mma")):  # A bug of Triton's, on any newer GPU.
        quote = case.says(found[0])
    if not quote:
        return None
    device = next((d for d in case.machine.gpu.devices if d.compute_capability), None)
    built = " ".join(case.machine.torch.architectures)
    this_gpu = f"compute capability {device.compute_capability}" if device else "this GPU"
    if case.platform == "rocm":  # There, the gfx name counts.
        device, this_gpu = None, "this GPU's gfx architecture"
    if "bfloat16" in quote.lower() or ".bf16" in quote:
        advice = "Run with --dtype float16, or with float32 if the model does not work in float16."
    elif "fp8e4nv" in quote:
        advice = "This kind of FP8 needs compute capability 8.9 or later. Use no FP8 KV cache, and "
        advice += "a checkpoint with another quantization."
    elif case.says("no kernel image", "invalid device function", "NoBinaryForGpu", "PyTorch inst"):
        variable = "PYTORCH_ROCM_ARCH" if case.platform == "rocm" else "TORCH_CUDA_ARCH_LIST"
        advice = (
            f"Install torch, the engine and its kernel packages in builds made for {this_gpu}, "
        )
        advice += f"or build them with it in {variable}. If only one backend or quantization "
        advice += "lacks the kernel, use another."
    else:
        advice = f"Use a backend, quantization and build made for {this_gpu}. If you chose a "
        advice += "backend, leave the choice to the engine."
    return Found(
        "This build, kernel, dtype or quantization does not support the GPU",
        (
            quote,
            f"{device.name} has {this_gpu}" if device else None,
            built and f"torch has kernels for {built}",
        ),
        advice,
        links.INSTALLING,
    )


def cuda_library_mismatch(case: Case) -> Found | None:
    """A CUDA library is missing, or is another one than the code was built with."""
    loader_path = case.variable("LD_LIBRARY_PATH")
    missing = case.in_error(
        r"\b(lib(?:cudart|cublas|cublasLt|cudnn\w{0,30}|cusparse|cusparseLt|nvrtc|nvJitLink|nccl"
        r"|torch_cuda)\.so[.\d]{0,12}): cannot open"
    )
    quote = case.says(missing) if missing else case.says(*_NO_NVIDIA_DRIVER)
    if quote and case.platform == "rocm":
        return Found(
            "A package that was built for CUDA is installed on a machine with ROCm",
            (quote,),
            "Replace the package that the traceback imports last with its build for ROCm.",
            links.INSTALLING,
        )
    if missing:
        built_for = case.machine.torch.cuda
        return Found(
            f"A compiled extension needs {missing}, which is not there",
            (quote, built_for and f"torch is built for CUDA {built_for}", loader_path),
            "Install the package that the traceback imports last in its build for torch's CUDA "
            "version. If the library is installed, check LD_LIBRARY_PATH.",
            links.INSTALLING,
        )
    for start, library in _SYMBOLS.items():
        if symbol := case.in_error(rf"undefined symbol: ({start}\w{{1,80}})"):
            return Found(
                f"The {library} that was loaded lacks a function that compiled code needs",
                (case.says(symbol), loader_path),
                "Upgrade the driver, and take stubs and other copies of libcuda out of the "
                "library path."
                if library == "libcuda"
                else f"Reinstall torch with its nvidia-* packages, and take other copies of "
                f"{library} out of LD_LIBRARY_PATH and LD_PRELOAD.",
                links.INSTALLING,
            )
    if quote := case.says(
        "Error 803",
        "error 803",
        "Driver/library version mismatch",
        "unsupported display driver / cuda driver",
    ):
        return Found(
            "The libcuda that was loaded does not match the kernel's driver",
            (quote, loader_path),
            "Take CUDA's compat folder out of LD_LIBRARY_PATH and /etc/ld.so.conf.d, "
            "or reboot if the driver was just upgraded.",
            links.thread("pull/34226"),
        )
    quote = case.says("CUBLAS_STATUS", "cublas")
    libraries = case.machine.cuda.loaded_libraries
    foreign = [path for path in libraries if "libcublas" in path and "-packages/" not in path]
    if not (quote and foreign) or "ALLOC_FAILED" in quote:
        return None
    return Found(
        "cuBLAS failed, and the copy that was loaded is not the wheel's",
        (quote, f"{foreign[0]} was loaded", loader_path),
        f"Take {foreign[0].rpartition('/')[0]} out of LD_LIBRARY_PATH.",
        links.thread("issues/35608"),
    )


def gpu_hardware_fault(case: Case) -> Found | None:
    """A GPU reported a fault of its memory."""
    quote = case.says("uncorrectable ECC error")
    rose = [
        f"GPU {gpu.index}'s uncorrected ECC errors rose from {before} to {after}"
        for machine in case.snapshot.machines
        for gpu in machine.gpu.devices
        if (before := gpu.ecc_uncorrected) is not None
        and (after := gpu.ecc_uncorrected_after or 0) > before
    ]
    if not (quote or rose):
        return None
    return Found(
        "A GPU's memory had a fault",
        (quote, *rose),
        "It is no bug in the software. Retry, best on another GPU, and have this one serviced if "
        "it comes back.",
        links.thread("issues/5222"),
    )


def cuda_init_before_fork(case: Case) -> Found | None:
    """A forked worker could not use CUDA, since its parent had."""
    quote = case.says("Cannot re-initialize ... in forked subprocess")
    if not quote:
        return None
    method = case.variable("VLLM_WORKER_MULTIPROC_METHOD")
    return Found(
        "The device was in use before the workers were forked",
        (quote, method),
        (
            Try("VLLM_WORKER_MULTIPROC_METHOD=spawn", "which starts workers afresh")
            if case.engine != "sglang"
            else None,
            "Start any processes of your own with multiprocessing's spawn method, and put the "
            'script\'s work under `if __name__ == "__main__":`.',
        ),
        links.guide("python-multiprocessing"),
    )
