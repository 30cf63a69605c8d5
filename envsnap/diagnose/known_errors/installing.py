"""Errors of installing and building, and of an install that lacks a part."""

from msgspec.structs import replace

from envsnap.diagnose import links
from envsnap.diagnose.advice import Try
from envsnap.diagnose.known_errors.row import KnownError
from envsnap.diagnose.links import INSTALLING

_EXTENSIONS = links.torch("utils/cpp_extension.py")

_SOURCE_BUILD = KnownError(
    "source-build-failed",
    "vLLM was being built from source, and the build failed",
    "If no build was meant, `pip install --only-binary vllm vllm` says whether a wheel fits "
    "this system and Python. In a checkout, VLLM_USE_PRECOMPILED=1 skips compiling. For a "
    "real build, read its first error: it needs the CUDA toolkit at CUDA_HOME, or "
    "VLLM_TARGET_DEVICE for other hardware, and MAX_JOBS=2 lowers its need for RAM.",
    says=(
        "Unknown runtime environment",
        "Unsupported platform, please use CUDA",
        "vLLM only supports Linux platform",
        "Command '['cmake', ... -DVLLM_",
        "Command '['cmake', '--build' ... target=_",
        "Command '['cmake', '--build' ... '--target', '_",
        "Failed building ... for vllm",
        "Failed to build ... vllm",
        "VLLM_TARGET_DEVICE=cpu python3 setup.py",
        "python3 setup.py bdist_wheel ... did not complete",
    ),
    link=INSTALLING.vllm,
)
_FOR_CUDA_ONLY = KnownError(
    "code-for-cuda-only",
    "vLLM reached for compiled code that is not built for this hardware",
    "Building again will not add it. With a plugin, use the vLLM release that it is made for. "
    "Otherwise avoid the feature that the traceback comes through, or try a later release.",
    says=("'_OpNamespace' '_C", "No module named 'vllm._C", "vllm.vllm_flash_attn"),
    link=INSTALLING.vllm,
    platforms=("ascend",),
)

ROWS = (
    _SOURCE_BUILD,
    replace(
        _SOURCE_BUILD,
        says=("CUDA_HOME",),
        logged=("Downloading vllm- ... .tar.gz", "cached vllm- ... .tar.gz"),
    ),
    KnownError(
        "source-has-no-version",
        "The build takes its version from git, and this copy of the source has no history",
        "Build from a clone with its tags, or set SETUPTOOLS_SCM_PRETEND_VERSION to the version.",
        says=("setuptools-scm was unable to detect version",),
        link="https://setuptools-scm.readthedocs.io/en/latest/usage/",
    ),
    KnownError(
        "no-matching-wheel",
        "The index does not have this pre-release or nightly build",
        "Take a version that the installer lists. Old nightlies are deleted, and few release "
        "candidates are published; vLLM keeps each commit's wheel at wheels.vllm.ai/COMMIT.",
        says=tuple(
            f"satisfies the requirement vllm== ... {mark} ... (from versions: 0"
            for mark in ("rc", ".dev")
        ),
        link=INSTALLING,
    ),
    KnownError(
        "no-matching-wheel",
        "The index has no build of a required package for this Python and system",
        "Check that the release supports this Python version, processor and glibc. A build with "
        "a suffix, such as +cpu or +rocm, needs its own --extra-index-url; old nightlies are "
        "deleted.",
        says=(
            "Could not find a version that satisfies the requirement",
            "No matching distribution found",
            "requires a different Python",
            "is not a supported wheel on this platform",
            "doesn't have a source distribution or wheel for the current platform",
            *("no wheels with a matching", "wheels are available for", "Wheels are available for"),
        ),
        link=INSTALLING,
    ),
    KnownError(
        "no-matching-wheel",
        "A required package has no build for this Python version",
        "Use a Python for which the installer says that there are wheels.",
        says=("No solution found when",),
        logged=("no wheels with a matching Python",),
        link=INSTALLING,
    ),
    KnownError(
        "requirements-unsolvable",
        "The installer found no versions that meet every requirement",
        "Its explanation names the package. If a version or wheel of it is absent, add the index "
        "that has it (uv looks past the first index only with --index-strategy "
        "unsafe-best-match). If two requirements clash, install the engine alone in a clean "
        "environment, and pin nothing that it pins.",
        says=(
            *("ResolutionImpossible", "have conflicting dependencies", "The conflict is caused by"),
            *("No solution found when", "Failed to resolve dependencies for"),
        ),
        link=INSTALLING,
    ),
    KnownError(
        "cuda-toolkit-missing",
        "The CUDA toolkit is needed, and is missing or incomplete",
        "Install the whole toolkit for torch's CUDA version, set CUDA_HOME to it, and put "
        "$CUDA_HOME/bin on PATH. `nvcc --version` must then work.",
        says=(
            *("Could not find nvcc", "nvcc: not found", "No such file or directory: ... nvcc'"),
            *("CUDA_HOME is not set", "CUDA_HOME environment variable is not set"),
            *("Could not find CUDA installation", "Could not find CUDA lib directory"),
            *("fatal error: cu ... .h: No such file", "fatal error: nv ... .h: No such file"),
            "cannot find -lcuda",
            "name 'bare_metal_version' is not defined",
        ),
        link=INSTALLING,
    ),
    KnownError(
        "cuda-toolkit-mismatch",
        "The CUDA compiler is of another major version than the one that torch was built with",
        "Point CUDA_HOME at a toolkit of torch's CUDA version, or install torch for this one.",
        says=("The detected CUDA version ... mismatches the version",),
        link=_EXTENSIONS,
    ),
    KnownError(
        "cuda-toolkit-too-old",
        "The CUDA compiler that is used does not know this GPU",
        "Install a CUDA toolkit that knows it (Blackwell needs 12.8 or later, and its newer chips "
        "12.9 or 13), and point CUDA_HOME at it. For Triton, also set "
        "TRITON_PTXAS_PATH=$CUDA_HOME/bin/ptxas.",
        says=("is not defined for option 'gpu-name'", "Unsupported gpu architecture 'compute_"),
        link=links.guide("ptxas-fatal-value-sm_110a-is-not-defined-for-option-gpu-name"),
    ),
    KnownError(
        "ninja-missing",
        "Kernels are compiled at run time, and ninja is not on PATH",
        "Run `pip install ninja`, and activate the environment so that its bin folder is on PATH.",
        says=("Ninja is required to load C++", "No such file or directory: 'ninja'"),
        link=_EXTENSIONS,
    ),
    KnownError(
        "kernel-build-failed",
        "A kernel that is compiled at run time did not build",
        "The compiler's first error, in the log or the message, says why. Most often the compiler "
        "({compiler}, or the gcc that it calls) is too old or too new. Remove the half-built "
        "folder under ~/.cache before retrying.",
        says=(
            *("Ninja build failed", "Error building extension '", "ninja exited with status"),
            "Command '['ninja' ... /.cache/",
        ),
        link=_EXTENSIONS,
    ),
    KnownError(
        "kernel-build-failed",
        "Triton could not build its launcher with the C compiler",
        "Run the command in the error by hand to see why. It needs Python's headers "
        "(python3-dev), and on NVIDIA a libcuda.so that the linker finds.",
        says=("Command '[ ... gcc' ... cuda_utils", "Command '[ ... gcc' ... __triton_launcher"),
        link=links.file_of("triton-lang/triton", "3.8.0", "python/triton/runtime/build.py"),
    ),
    KnownError(
        "kernel-cache-damaged",
        "A kernel that was compiled at run time is missing from its cache, or unreadable",
        "Processes that compile at once can race for its files, so start again first. If it stays, "
        "remove that folder, and put TRITON_CACHE_DIR and TORCH_EXTENSIONS_DIR on a local disk.",
        says=(
            *("/torch_extensions/ ... .so: cannot open", "/cached_ops/ ... .so: cannot open"),
            *("No such file or directory: ... /.triton/cache/", "Stale file handle: ... triton"),
        ),
        link=_EXTENSIONS,
    ),
    KnownError(
        "kernel-package-mismatch",
        "A package is not the version that its user requires",
        "Install the version that the error asks for, or reinstall the engine with its "
        "dependencies in a clean environment.",
        says=(
            "flashinfer- ... does not match flashinfer version",
            "is installed with version ... less than the minimum required",
            "DeepGEMM backend is ... available",
            "Numba needs NumPy",
            "is required for a normal functioning of this module, but found",
            *("bitsandbytes version is wrong", "VersionConflict: ("),
        ),
        link=INSTALLING,
    ),
    KnownError(
        "kernel-package-mismatch",
        "Compiled kernels take other arguments than the Python code that calls them gives",
        "Install both in one version. For FlashInfer, that is flashinfer-python, flashinfer-cubin "
        "and flashinfer-jit-cache as the engine pins them; then remove ~/.cache/flashinfer.",
        says=("Mismatched number of arguments when calling",),
        link=links.file_of("flashinfer-ai/flashinfer", "0.7.6.post1", "flashinfer/jit/env.py"),
    ),
    KnownError(
        "torch-too-old",
        "The installed torch cannot read the type hints of a custom operator",
        "Install the torch that this release of the engine pins: older ones do not take list[int].",
        says=("infer_schema(func) ... has unsupported type list[",),
        link=links.torch("_library/infer_schema.py"),
    ),
    KnownError(
        "python-too-old",
        "The code uses something that this version of Python does not have yet",
        "Use a newer Python, within the range that the engine supports: `list[int]` needs 3.9, "
        "and `int | None` 3.10.",
        says=(
            *("'type' object is not subscriptable", "'ABCMeta' object is not subscriptable"),
            *("for |: 'type' and '", "for |: 'types.GenericAlias' and '"),
            "zip() takes no keyword arguments",
            "dataclass() got an unexpected keyword argument",
        ),
        link=INSTALLING,
    ),
    KnownError(
        "windows-unsupported",
        "The code needs a module that Python has only on Linux and macOS",
        "Neither engine runs on Windows itself: use WSL, or a Linux container.",
        says=(
            *(f"No module named '{name}'" for name in ("resource", "fcntl")),
            "uvloop does not support Windows",
        ),
        link=INSTALLING,
    ),
    KnownError(
        "extra-missing",
        "This feature needs packages that are not installed",
        "Install what the error names into the same environment, keeping the engine's version.",
        says=(
            *("Please install vllm[", "lease install ... pip install", "with: pip install"),
            *("ImportError: Please install ... >=", "You can install ... with:"),
            "requires the following packages that were not found",
            "library but it was not found in your environment",
            "ImportError: ... is not installed ... lease install",
            *("packages must be installed before", "NIXL is not available"),
        ),
        link=links.ByEngine(links.source("utils/import_utils.py"), INSTALLING.sglang),
    ),
    _FOR_CUDA_ONLY,
    replace(_FOR_CUDA_ONLY, says=("vllm.vllm_flash_attn",), platforms=("rocm",)),
    KnownError(
        "kernel-given-cpu-tensors",
        "A kernel for GPUs was given tensors that are on the CPU",
        "If it is meant to run on a CPU, install the engine's build for CPUs. If not, keep those "
        "tensors on the GPU; where the engine itself moved them, that is a bug.",
        says=("Could not run '_ ... C:: ... from the 'CPU' backend",),
        link=INSTALLING,
    ),
    KnownError(
        "compiled-extension-missing",
        "vLLM's compiled code is missing from the copy that was imported",
        "Run from outside any source checkout, whose vllm folder hides the installed one. In a "
        "checkout, build again after each pull (on CUDA, `VLLM_USE_PRECOMPILED=1 pip install -e "
        ".`). Otherwise install a build for this hardware and system; on Windows, use WSL.",
        says=(
            *("No module named 'vllm._", "No module named 'vllm.vllm_flash_attn"),
            "cannot import name ... from 'vllm.vllm_flash_attn",
            *(f"name '{name}' is not defined" for name in ("vllm_ops", "vllm_cache_ops")),
            "instantiate class '_core_C.",
        ),
        link=INSTALLING.vllm,
    ),
    KnownError(
        "compiled-extension-missing",
        "SGLang's package of kernels did not load",
        "The error ends with each attempt's reason. Install the kernel package that this release "
        "pins, built for torch's CUDA version, and any system library that it names.",
        says=("Could not load any common_ops",),
        link=INSTALLING.sglang,
    ),
    KnownError(
        "compiled-extension-missing",
        "The engine's compiled code lacks a kernel that its Python code calls on this device",
        "If the log warns that importing it failed, mend that. Install a build for this hardware "
        "in a clean environment, and build a checkout again after each pull. Each build leaves "
        "out the kernels that its hardware lacks: then use another quantization or backend.",
        says=(
            *(f"'_OpNamespace' '{name}" for name in ("_C", "_moe_C", "_rocm_C", "_vllm_fa")),
            *(f"operator {name}:: ... does not exist" for name in ("_C", "_moe_C", "sgl_kernel")),
            *(f"Could not run '{name}" for name in ("_C", "_moe_C", "sgl_kernel::")),
            "'_OpNamespace' 'sgl_kernel",
        ),
        link=INSTALLING,
    ),
    KnownError(
        "compiled-extension-missing",
        "The engine's compiled code refers to a kernel that was not built with it",
        "Install an official wheel in a clean environment. A build of your own needs a clean "
        "build folder; if it then fails alike, it leaves that kernel out for this GPU, which is "
        "a bug.",
        says=tuple(f"{name} ... .so: undefined symbol: _Z" for name in ("/vllm/_", "/sgl_kernel/")),
        link=INSTALLING,
    ),
    KnownError(
        "numpy-2-incompatible",
        "A package was made for another major version of NumPy",
        "Upgrade the package that the traceback imports last, to suit the installed NumPy.",
        says=(
            "numpy.dtype size changed",
            "numpy.core.multiarray failed to import",
            "compiled using NumPy 1.x cannot be run",
            "was removed in the NumPy 2",
        ),
        link="https://numpy.org/devdocs/user/troubleshooting-importerror.html",
    ),
    KnownError(
        "mkl-threading-conflict",
        "Intel's MKL, as conda's NumPy has it, chose threads that clash with torch's",
        (
            Try("MKL_THREADING_LAYER=GNU", "so that both use libgomp"),
            "Importing numpy before torch avoids it too.",
        ),
        says=("MKL_THREADING_LAYER=INTEL is incompatible with libgomp",),
        link="https://github.com/pytorch/pytorch/issues/37377",
    ),
    KnownError(
        "system-libraries-too-old",
        "Compiled code needs a newer C or C++ library than the one that was loaded",
        "Use a newer distribution or the official image, or build that package here. In conda, "
        "a newer libstdcxx-ng supplies GLIBCXX and CXXABI.",
        says=("version `GLIBC ... not found", "version `CXXABI ... not found"),
        link="https://gcc.gnu.org/onlinedocs/libstdc++/manual/abi.html",
    ),
    KnownError(
        "system-library-missing",
        "A package needs a library of the system that is not installed",
        "Install it with the system's package manager (on Debian and Ubuntu: libnuma1, libgl1, "
        "libxcb1, libgomp1, libibverbs1, or ffmpeg for libavutil).",
        says=(
            *(f"lib{name}.so.1: cannot open" for name in ("numa", "GL", "xcb", "gomp", "ibverbs")),
            "libavutil.so. ... : cannot open",
        ),
        link=links.file_of("vllm-project/vllm", "0.35.0", "docker/Dockerfile"),
    ),
    KnownError(
        "system-library-missing",
        "A shared library that a package needs was not found",
        "Install the package that provides it. If it is installed, add its folder to "
        "LD_LIBRARY_PATH.",
        says=("Error: lib ... .so ... : cannot open shared object file",),
        link="https://man7.org/linux/man-pages/man8/ld.so.8.html",
    ),
)
