"""The labels that the environment scripts print, and that people type in their place."""

import re

SGLANGS = ("ulimit soft", *(f"{kind} available" for kind in ("CUDA", "ROCM", "NPU", "XPU", "MUSA")))
# Only a script prints these, so one of them marks a block as its output.
DISTINCTIVE = (
    *("Is debug build", "Libc version", "Python platform", "GPU models and configuration"),
    *(f"{toolkit} used to build PyTorch" for toolkit in ("CUDA", "ROCM", "XPU")),
    *(f"Is {feature} available" for feature in ("CUDA", "XNNPACK", "XPU")),
    *("CUDA_MODULE_LOADING set to", "HIP runtime version", "MIOpen runtime version"),
    *("Neuron SDK Version", "vLLM Build Flags", "CUDA Archs", "Summary by"),
    *("NVCC", "HIPCC"),
    *SGLANGS,
)
SHARED = (
    *(f"{name} version" for name in ("PyTorch", "GCC", "Clang", "CMake", "Python", "cuDNN")),
    *(f"{name} version" for name in ("CUDA runtime", "XPU runtime", "Nvidia driver")),
    *(f"{name} Version" for name in ("ROCM", "vLLM", "vLLM Ascend", "SGLang")),
    *("GPU", "GPU count", "GPU Topology", "Intel GPU models", "Caching allocator config"),
    *("OS", "CUDA_HOME", "ROCM_HOME", "Container image"),
)
_SYNONYMS = {
    "PyTorch version": ("PyTorch", "torch", "torch version"),
    "OS": ("Operating system", "OS version", "操作系统"),
    "Python version": ("Python",),
    "CUDA runtime version": ("CUDA", "CUDA version", "CUDA toolkit"),
    "Nvidia driver version": ("CUDA Driver Version", "Driver", "Driver version", "NVIDIA driver"),
    "vLLM Version": ("vLLM", "vLLM 版本", "vLLM版本"),
    "SGLang Version": ("sglang",),
    "GPU Topology": ("NVIDIA Topology", "AMD Topology"),
    "GPU": ("GPUs", "GPU type", "GPU model", "GPU models", "显卡"),
    "GPU count": ("GPU number", "GPU num", "Number of GPUs", "Num GPUs", "GPUs per node"),
}
_LABELS = {label.lower(): label for label in DISTINCTIVE + SHARED} | {
    synonym.lower(): label for label, synonyms in _SYNONYMS.items() for synonym in synonyms
}
_FIELD = re.compile(r"[\s*•`-]{0,40}([^:：]{1,64})[:：][*`]{0,2}(.*)")
_TABLE_ROW = re.compile(r"\| ?([^|]{1,40})\|([^|]{1,200})\|?$")
_UNKNOWN = (
    *("", "n/a", "none", "could not collect", "no cuda", "no xpu", "not set", "unknown", "-"),
    *("module not found", "not available", "no relevant packages", "dev"),
)

# lscpu speaks the reporter's language.
_CPU_LABELS = {
    "Architecture": "架构 架構 アーキテクチャ 아키텍처 Architektur Arquitectura Arquitetura"
    " Architettura Архитектура",
    "Model name": "型号名称 型號名稱 モデル名 모델이름 Modellname Nomdemodèle Nombredelmodelo"
    " Nomedomodelo Nomemodello Имямодели",
    "CPU(s)": "CPU Processeur(s)",
    "Socket(s)": "座 ソケット数 Sockel «Socket(s)» Soquete(s) Сокетов",
    "Flags": "标记 旗標 フラグ 플래그 Markierungen Drapeaux Indicadores Opções Флаги",
}
_CPU_SYNONYMS = {name: label for label, names in _CPU_LABELS.items() for name in names.split()}

_UNAME_HOST = re.compile(r"\b(Linux|Darwin) (?!kernel|\d+\.)\S+(?= \d+\.\d+\.\d+\S* (?:#|Darwin))")
# A place, and what may be an address, a host's name or a path.
_BEYOND_NAME = re.compile(
    r"(?i) (?:on(?! windows| wsl)|at|in|from)\b"
    r"|(?<![^\s(])(?:\S*[@=]|\S*\w\\\w|\W*/\w|\S+/\S+/|\S*\w:\S"
    r"|\W*\d+(?:\.\d+){3}(?![\w.]*-)|\S*\.[a-z]{2}\S*\.[a-z]|\S*\.(?:com|net|org|local)\b)"
)


def name_in(value: str) -> str:
    """A product's name, less what was typed after it: redaction takes no host out of a name."""
    return _BEYOND_NAME.split(_UNAME_HOST.sub(r"\1", value[:200]))[0].rstrip(" ,(")


def field_of(line: str) -> tuple[str, str] | None:
    """The name and value of a `name: value` line, also as a list's item or a table's row."""
    found = _TABLE_ROW.match(line) or _FIELD.match(line)
    return (" ".join(found[1].strip("*` \t").split()), found[2].strip(" \t`*")) if found else None


def label_of(line: str) -> str | None:
    """The scripts' label for a field, however its name was printed or typed."""
    return _LABELS.get((field_of(line) or ("", ""))[0].lower())


def cpu_label(name: str) -> str:
    """lscpu's label in English."""
    return _CPU_SYNONYMS.get(name.replace(" ", ""), name)


def is_known(value: str) -> bool:
    """Whether a value says anything, unlike `N/A` or `Could not collect`."""
    return value.lower() not in _UNKNOWN and not value.lower().startswith(
        ("n/a ", "could not collect", "unavailable", "unknown ", "unknown,")
    )
