"""Turns what a report says of its machine into the record that a capture would have made."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from envsnap.model.box import Box
from envsnap.model.hardware import Cpu, NumaNode
from envsnap.model.machine import Machine
from envsnap.model.software import Cuda, Python, System, Torch
from envsnap.reports.environment import EnvironmentBlock
from envsnap.reports.gpus import read_gpu, read_matrix
from envsnap.reports.labels import is_known, name_in
from envsnap.reports.named_versions import said_python
from envsnap.reports.outline import Outline

_NUMBER = r"\d{1,4}(?:\.\d{1,9}){1,3}"
_ARCHITECTURE = r"x86_64|aarch64|arm64|ppc64le|s390x|riscv64|AMD64"
_OS_IDS = {"red hat": "rhel", "amazon": "amzn", "oracle": "ol", "suse": "sles", "alibaba": "alinux"}
_COMPILERS = {"gcc": "GCC version", "clang": "Clang version", "cmake": "CMake version"}
# Each JSON field that a report should give, with the label that gives it.
_WANTED = {
    "system.os": "OS",
    "python.version": "Python version",
    "torch.version": "PyTorch version",
    "gpu.devices": "GPU models and configuration",
    "gpu.driver_version": "Nvidia driver version",
    "gpu.topology": "GPU Topology",
    "packages": "",
}
_KEPT_AS_TEXT = (
    *("Is CUDA available", "CUDA_MODULE_LOADING set to", "HIP runtime version", "CUDA Archs"),
    *("MIOpen runtime version", "Is XNNPACK available", "Neuron SDK Version", "Is XPU available"),
    *("XPU used to build PyTorch", "XPU runtime version", "vLLM Ascend Version"),
)


def version_in(text: str) -> str | None:
    """The version that a field starts with: of `0.5.4@4db5176` or `v0.9.1 (git sha: x)`."""
    found = re.match(rf"v?({_NUMBER}(?:[\w.+]{{0,80}}\w)?)", text)
    return found[1] if found else None


def read_machine(outline: Outline, log: str, env: Mapping[str, str], box: Box) -> Machine:
    """The machine of a report whose failing run printed `log`."""
    block, listing, rows = outline.environment, outline.packages, outline.rows
    fields = {label: value for label, value in block.fields.items() if is_known(value)}
    inferred = {}
    matrix = read_matrix(rows)
    gpu, counted = read_gpu(outline, log, matrix, env)
    if gpu.devices and not counted:
        inferred["gpu.devices"] = "the text names the GPU, but may not list every one"
    if gpu.vendor and not (gpu.devices or gpu.driver_version):
        inferred["gpu.vendor"] = "from the reporter's words"
    python, packages = _python(fields, outline, log, inferred), listing.packages()
    system = _system(fields, block.cpu)
    torch = Torch(
        version=version_in(fields.get("PyTorch version", "")) or listing.version_of("torch"),
        cuda=_number(fields.get("CUDA used to build PyTorch")),
        hip=fields.get("ROCM used to build PyTorch"),
        debug={"True": True, "False": False}.get(fields.get("Is debug build", "")),
    )
    values = (system.os, python.version, torch.version, gpu.devices or gpu.visible == ())
    present = dict(zip(_WANTED, (*values, gpu.driver_version, gpu.topology, packages), strict=True))
    for name, label in _WANTED.items():
        if present[name] and label in fields and not block.is_printed:
            inferred[name] = "typed by the reporter, not printed by a tool"
    if listing.unversioned:
        inferred["packages"] = "listed without a version: " + ", ".join(listing.unversioned[:20])
    nodes = ((re.search(r"NUMA\D*(\d{1,3})", name), cpus) for name, cpus in block.cpu.items())
    plugins = re.findall(r"Platform plugin (\w{1,40}) is activated", log)
    return Machine(
        system=system,
        python=python,
        torch=torch,
        cuda=_cuda(fields, rows, log),
        packages=packages,
        conda_packages=listing.conda_packages(),
        cpu=_cpu(block.cpu),
        numa=tuple(NumaNode(int(node[1]), cpus or None) for node, cpus in nodes if node),
        gpu=gpu,
        nics=matrix.nics,
        box=box,
        platform_plugins=tuple(dict.fromkeys(plugins)),
        other={label: fields[label] for label in _KEPT_AS_TEXT if label in fields},
        unavailable={name: _why_not(block, _WANTED[name]) for name in _WANTED if not present[name]},
        inferred=inferred,
    )


def _why_not(block: EnvironmentBlock, label: str) -> str:
    if block.fields.get(label):
        return f'the report says "{label}: {block.fields[label][:60]}"'
    if block.cut_short:
        return "the report's environment is cut short"
    return "the report does not give it" if block.fields else "the report has no environment block"


def _number(text: str | None) -> str | None:
    found = re.search(_NUMBER, text or "")
    return found[0] if found else None


def _system(fields: Mapping[str, str], cpu: Mapping[str, str]) -> System:
    platform = fields.get("Python platform", "")
    os = fields.get("OS")
    architecture = re.search(_ARCHITECTURE, f"{os} {platform} {cpu.get('Architecture')}")
    os = name_in(re.sub(rf" \((?:{_ARCHITECTURE})\)$", "", os or "")) or None
    lowered = (os or "").lower().removeprefix("microsoft ")
    ids = [short for name, short in _OS_IDS.items() if lowered.startswith(name)]
    os_version = re.search(r"\d{1,4}(?:\.\d{1,2})?", lowered)
    kernel = re.match(rf"Linux-(.{{1,120}})-(?:{_ARCHITECTURE})-with", platform)
    compilers = {
        # GCC gives its packager first: "(Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0".
        program: _number(re.sub(r"^\([^()]*\)", "", fields.get(label, "")))
        for program, label in _COMPILERS.items()
    }
    return System(
        os=os,
        os_id=next(iter(ids + re.findall(r"^[a-z]+", lowered)), None),
        os_version=os_version[0] if os_version else None,
        kernel=kernel[1] if kernel else None,
        architecture=architecture[0] if architecture else None,
        libc=fields.get("Libc version"),
        compilers={program: version for program, version in compilers.items() if version},
    )


def _python(
    fields: Mapping[str, str], outline: Outline, log: str, inferred: dict[str, str]
) -> Python:
    build = fields.get("Python version", "")
    printed = (row[7:] for row in outline.rows if re.fullmatch(r"Python 3\.\d+\.\d+", row))
    stated = re.match(r"[23]\.\d{1,2}(?:\.\d{1,3})?", build)
    conda = outline.packages.conda.get("python")
    version = stated[0] if stated else conda.version if conda else next(printed, None)
    if version is None and (minors := re.findall(r"/python(3\.\d{1,2})/", log[: 2**21])):
        version = Counter(minors).most_common(1)[0][0]
        inferred["python.version"] = "from the paths in the log"
    elif version is None and (version := said_python(outline.prose)):
        inferred["python.version"] = "from the reporter's words"
    return Python(
        version=version,
        kind="conda" if "packaged by" in build or conda else None,
        build=build[: build.rfind("]") + 1] or None,
        platform=fields.get("Python platform"),
    )


def _cuda(fields: Mapping[str, str], rows: Sequence[str], log: str) -> Cuda:
    libraries = "\n".join([fields.get("cuDNN version", ""), *rows])
    cudnn = set(re.findall(rf"libcudnn\.so\.({_NUMBER})", libraries))
    stated = version_in(fields.get("cuDNN version", ""))
    nccl = re.search(rf"is using nccl==({_NUMBER})", log)
    nvcc = fields.get("NVCC", "").rpartition(" V")[2]
    return Cuda(
        toolkit_version=_number(fields.get("CUDA runtime version") or nvcc),
        cudnn_version=stated or (cudnn.pop() if len(cudnn) == 1 else None),
        nccl_version=nccl[1] if nccl else None,
        rocm_version=fields.get("ROCM Version"),
    )


def _cpu(details: Mapping[str, str]) -> Cpu:
    architecture = re.search(_ARCHITECTURE, details.get("Architecture", ""))
    counts = {name: int(text) for name, text in details.items() if re.fullmatch(r"\d{1,6}", text)}
    return Cpu(
        model=details.get("Model name") or details.get("Name"),
        architecture=architecture[0] if architecture else None,
        logical_cores=counts.get("CPU(s)"),
        sockets=counts.get("Socket(s)"),
        flags=tuple(details.get("Flags", "").split()),
        details={name: value for name, value in list(details.items())[:200] if name != "Flags"},
    )
