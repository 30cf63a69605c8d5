"""Where the facts behind the findings are written down."""

from typing import NamedTuple

_VLLM = "https://github.com/vllm-project/vllm"


class ByEngine(NamedTuple):
    """A subject on which each engine has its own page."""

    vllm: str
    sglang: str


Link = str | ByEngine


def chosen(link: Link, engine: str | None) -> str:
    """The page of the engine that ran. An unknown engine is taken as vLLM."""
    if isinstance(link, str):
        return link
    return link.sglang if engine == "sglang" else link.vllm


def manual(page: str, heading: str = "") -> str:
    """A page of vLLM's documentation."""
    return f"https://docs.vllm.ai/en/latest/{page}/" + (heading and f"#{heading}")


def guide(heading: str) -> str:
    """A section of vLLM's troubleshooting guide."""
    return manual("usage/troubleshooting", heading)


def file_of(repository: str, version: str, path: str) -> str:
    """A file on GitHub, in a release that has what the finding relies on."""
    return f"https://github.com/{repository}/blob/v{version}/{path}"


def source(path: str, version: str = "0.35.0") -> str:
    """A file of the vllm package."""
    return file_of("vllm-project/vllm", version, f"vllm/{path}")


def sglang(path: str) -> str:
    """A file of SGLang's runtime."""
    return file_of("sgl-project/sglang", "0.5.4", f"python/sglang/srt/{path}")


def sources(in_vllm: str, in_sglang: str) -> ByEngine:
    """The file of each engine that does the same."""
    return ByEngine(source(in_vllm), sglang(in_sglang))


def torch(path: str) -> str:
    """A file of the torch package."""
    return file_of("pytorch/pytorch", "2.14.0", f"torch/{path}")


def transformers(path: str) -> str:
    """A file of the transformers package."""
    return file_of("huggingface/transformers", "5.25.1", f"src/transformers/{path}")


def thread(path: str) -> str:
    """One of vLLM's issues or pull requests, such as "issues/19215"."""
    return f"{_VLLM}/{path}"


SGLANG_GUIDE = "https://docs.sglang.io/references/faq.html"
INSTALLING = ByEngine(
    manual("getting_started/installation"), "https://docs.sglang.io/get_started/install.html"
)
SAVING_MEMORY = ByEngine(manual("configuration/conserving_memory"), SGLANG_GUIDE)
DEBUGGING_KERNELS = ByEngine(guide("enable-more-logging"), SGLANG_GUIDE)
GRAPHS = ByEngine(
    guide("error-near-selfgraphreplay"), sglang("model_executor/cuda_graph_runner.py")
)
SUPPORTED_MODELS = ByEngine(guide("model-not-supported"), sglang("models/registry.py"))
MODEL_SETTINGS = sources("config/model.py", "configs/model_config.py")
MODEL_FILES = sources("transformers_utils/config.py", "utils/hf_transformers_utils.py")
LOADING = sources("model_executor/model_loader/default_loader.py", "model_loader/loader.py")
QUANTIZATION = ByEngine(manual("features/quantization"), sglang("layers/quantization/__init__.py"))
ARGUMENTS = sources("engine/arg_utils.py", "server_args.py")
FEATURES = ByEngine(manual("features"), sglang("server_args.py"))
REQUIREMENTS = "https://pip.pypa.io/en/stable/cli/pip_check/"
INSTALLED_FILES = (
    "https://packaging.python.org/en/latest/specifications/recording-installed-packages/"
)
NCCL = "https://docs.nvidia.com/deeplearning/nccl/user-guide/docs/troubleshooting.html"
CGROUPS = "https://docs.kernel.org/admin-guide/cgroup-v2.html"
