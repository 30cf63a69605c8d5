"""Reads GPUs from collect_env's fields, the topology matrix, the vendors' tables and the log."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from envsnap.failure.scanning import lines_containing
from envsnap.model.hardware import Gpu, GpuDevice, Nic
from envsnap.reports.labels import is_known
from envsnap.reports.named_gpus import said_gpus, typed_gpus
from envsnap.reports.outline import Outline
from envsnap.reports.sentences import clauses

_LINK = re.compile(r"X|SYS|SOC|NODE|PHB|PXB|PIX|NV\d{1,3}|XGMI|PCIE|0")
_ROW = re.compile(r"(GPU|NIC|mlx5_)(\d{1,3})\s{1,40}(?!GPU|NIC|CPU)(.*)")
_AFFINITY = re.compile(r" (?:N/A|(\d\S*)(?: (\d{1,4}))?) ")  # The CPUs, and the NUMA node.
_SMI_HEAD = re.compile(r"Driver Version: {1,4}([\d.]{3,20}) {1,40}CUDA Version: {1,4}([\d.]{3,8})")
_SMI_ROW = re.compile(
    r"\| {1,4}(\d{1,2}) {1,3}(\S.{1,40}?) {1,40}(?:On|Off|TCC|WDDM) {0,4}\| {1,4}[\dA-F]{4,8}:"
)
_SMI_MEMORY = re.compile(r"\dMiB / {1,4}(\d{1,7})MiB")
_NPU_ROW = re.compile(
    r"\| {1,3}(\d{1,2}) {1,8}((?:Ascend)?\d{3}[\w-]{0,8}) {1,30}\| {1,3}[A-Z]\w{1,10} "
)
# As `nvidia-smi --query-gpu` and many programs list them.
_NUMBERED = re.compile(
    r"(?i:device |gpu ?|cuda:)?(\d{1,2}) ?[:,=] ((?:NVIDIA|Tesla|Quadro|AMD Instinct) "
    r"[\w -]{2,50}?)(?:$|,| \(| \d+ ?MiB)"
)
_IN_LOG = (
    r"(?:[Uu]sing|not found).{0,400}?device_name=([A-Za-z][\w-]{2,60})",
    r"(?:Your (?:device '|GPU \()?|Found (?:GPU\d )?)((?:NVIDIA|Tesla|Quadro) [\w -]{2,50}?)"
    r"(?: GPU has| which is|'|\))",
    r"((?:NVIDIA|Tesla) [\w -]{2,50}?) with CUDA capability",
)
_FULL_NAME = re.compile(r"(?:NVIDIA|Tesla|Instinct) [A-Z]{1,3}\d|GeForce RTX")
_ANY_VENDOR = re.compile(
    r"(?i)(?<![a-z])(?:(?P<amd>rocm|AMD GPU)|(?P<ascend>ascend|昇腾)|(?P<nvidia>nvidia))(?![a-z])"
)
_VISIBILITY = {
    "nvidia": ("CUDA_VISIBLE_DEVICES",),
    "amd": ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
    "ascend": ("ASCEND_RT_VISIBLE_DEVICES",),
}
_MODELS = "GPU models and configuration"
_MAX_DEVICES = 128


class LinkMatrix(NamedTuple):
    """How the GPUs are joined to each other, to the CPUs and to the network cards."""

    links: tuple[tuple[str, ...], ...] = ()
    nics: tuple[Nic, ...] = ()
    cpus: dict[int, str] = {}  # By GPU.
    numa_nodes: dict[int, int] = {}


def read_matrix(rows: Sequence[str]) -> LinkMatrix:
    """Read `nvidia-smi topo -m` or rocm-smi's link types, unless it is cut short."""
    link_types = next((i for i, row in enumerate(rows) if "Link Type between" in row), None)
    gpus: dict[int, list[str]] = {}
    cards: dict[str, list[str]] = {}
    for row in rows[link_types or 0 :]:
        found = _ROW.match(row)
        cells = found[3].split() if found else []
        if not found or not cells or not _LINK.fullmatch(cells[0]):
            continue
        if found[1] == "GPU":
            gpus.setdefault(int(found[2]), cells)
        else:
            cards.setdefault(found[1] + found[2], cells)
    own = "X" if link_types is None else "0"
    header = next((row for row in rows if re.match(r"GPU0\s{1,40}(?:GPU1|NIC0|CPU|mlx)", row)), "")
    count = max(len(gpus), len(re.findall(r"GPU\d", header)))
    if not all(len(gpus.get(i, ())) >= count and gpus[i][i] == own for i in range(count)):
        return LinkMatrix()
    links = tuple((*gpus[i][:i], "X", *gpus[i][i + 1 : count]) for i in range(count))
    legend = dict(re.findall(r"(?m)^(NIC\d{1,3}): (\S{1,40})$", "\n".join(rows)))
    nics = tuple(
        Nic(legend.get(key, key), legend.get(key, key).startswith("mlx"), gpu_paths=(*row[:count],))
        for key, row in cards.items()
    )
    near = {i: _AFFINITY.search(" ".join(["", *gpus[i][count:], ""])) for i in range(count)}
    cpus = {i: found[1] for i, found in near.items() if found and found[1]}
    return LinkMatrix(links, nics, cpus, {i: int(f[2]) for i, f in near.items() if f and f[2]})


def logged_gpus(log: str) -> tuple[str, ...]:
    """The GPUs that a log's warnings and errors name."""
    spans = lines_containing(log, ("device_name=", "NVIDIA ", "Tesla ", "Quadro "))[:1000]
    text = "\n".join(log[start:end] for start, end in spans)
    names = (name.replace("_", " ") for pattern in _IN_LOG for name in re.findall(pattern, text))
    return tuple(dict.fromkeys(names))[:8]


def _listed(outline: Outline, linked: int) -> tuple[dict[int, str], bool]:
    """The GPUs that a tool printed, by index, and whether those are all."""
    block, rows = outline.environment, [line.text.strip()[:400] for line in outline.lines]
    if block.gpus:
        # In collect_env the driver's line follows the last GPU's.
        return block.gpus, block.section != _MODELS
    for pattern in (_SMI_ROW, _NPU_ROW, _NUMBERED):
        if found := [(int(row[1]), row[2]) for row in map(pattern.match, rows) if row]:
            # Where the numbers start again, so does another machine's table.
            end = next((at for at in range(1, len(found)) if found[at][0] < found[at - 1][0]), None)
            return {index: " ".join(name.split()) for index, name in found[:end]}, True
    printed = block.fields.get(_MODELS, "")
    printed = printed if is_known(printed) else block.fields.get("Intel GPU models", "")
    models = [re.sub(r"^(?:GPU \d+:|\*) ", "", model) for model in printed.split("\n")]
    models = [model for model in models if is_known(model)]
    # On ROCm, collect_env names the first device only.
    return dict(enumerate(models * (linked if len(models) == 1 and linked else 1))), bool(linked)


def _told(outline: Outline, log: str) -> list[str]:
    """A name for each GPU that a typed list, the log or a sentence gives."""
    fields = outline.environment.elsewhere | outline.environment.fields
    kinds = [kind for kind in fields.get("GPU", "").split(";")[:8] if "the command saw" not in kind]
    typed = [name for kind in kinds for name in typed_gpus(kind)]
    # In a code block, a short line or a labelled one is a person's too.
    listed = [row for row in outline.rows if len(row) < 40 or re.match(r"[\w ]{2,20}: ", row)]
    in_full = (line.text for line in outline.lines if _FULL_NAME.search(line.text, 0, 400))
    sources = (outline.prose, listed, list(in_full))
    said = next(filter(None, (said_gpus(one, fields.get("OS", "")) for one in sources)), [])
    if len(logged := logged_gpus(log)) == 1:  # It has the exact name, but not the number.
        said = [logged[0]] * (len(said) if said and said[0] in logged[0] else 1)
    count = re.match(r"\d{1,2}(?=[x×]?(?:$|\s))", fields.get("GPU count") or fields.get("GPU", ""))
    names = typed or said
    return (names or [""]) * int(count[0]) if count and len(names) < 2 else names


def read_gpu(
    outline: Outline, log: str, matrix: LinkMatrix, env: Mapping[str, str]
) -> tuple[Gpu, bool]:
    """The GPUs, and whether the text lists all of them."""
    block, rows = outline.environment, outline.rows
    names, counted = _listed(outline, len(matrix.links))
    has_none = not names and block.fields.get(_MODELS) == "No CUDA"
    if not names:
        told = _told(outline, log)
        told = (told or [""])[:1] * len(matrix.links) or told
        names, counted = dict(enumerate(told)), bool(matrix.links) or "Summary by" in block.fields
    elif not any(names.values()):  # On some AMD hosts, torch knows no names.
        names = dict.fromkeys(names, next(iter(_told(outline, log)), ""))
    elif len(names) == 1 and not counted and _vendor(names.get(0, ""), None) == "amd":
        told = _told(outline, log)  # collect_env gave the first one only.
        names = dict.fromkeys(range(len(told)), names[0]) if told and told[0] in names[0] else names
    memory = [int(found[1]) * 2**20 for found in map(_SMI_MEMORY.search, rows) if found]
    devices = tuple(
        GpuDevice(
            name=name or None,
            index=index,
            memory_bytes=memory[place] if len(memory) == len(names) else None,
            compute_capability=block.capabilities.get(index),
            cpu_affinity=matrix.cpus.get(index),
            numa_node=matrix.numa_nodes.get(index),
        )
        for place, (index, name) in enumerate(sorted(names.items())[:_MAX_DEVICES])
    )
    smi = next(filter(None, map(_SMI_HEAD.search, rows)), None)
    driver = re.match(r"\d{3,4}(?:\.\d{1,4}){0,2}\b", block.fields.get("Nvidia driver version", ""))
    driver_version = driver[0] if driver else smi[1] if smi else None
    vendor = _vendor(" ".join(names.values()), driver_version) or _said_vendor(outline.prose)
    gpu = Gpu(
        vendor=vendor,
        driver_version=driver_version,
        driver_cuda_version=smi[2] if smi else None,
        devices=devices,
        visible=_visible(devices, vendor, env) if devices and counted else () if has_none else None,
        topology=matrix.links,
    )
    return gpu, counted


def _vendor(names: str, nvidia_driver: str | None) -> str | None:
    if re.search(r"AMD|Radeon|gfx\d|\bMI\d{3}", names):
        return "amd"
    if "Intel" in names or re.match(r"(?:Ascend)?[39]10", names):
        return "intel" if "Intel" in names else "ascend"
    is_nvidia = re.search(r"(?i)nvidia|tesla|quadro|[rg]tx|\b[ABHLTV]\d{1,3}[SG]?\b", names)
    return "nvidia" if is_nvidia or nvidia_driver else None


def _said_vendor(prose: Sequence[str]) -> str | None:
    """The one vendor that the sentences name. Advice for NVIDIA's GPUs is the default."""
    text = " ".join(one.text for one in clauses(prose, _ANY_VENDOR) if not one.works)
    named = {found.lastgroup for found in _ANY_VENDOR.finditer(text)}
    return named.pop() if len(named) == 1 and named != {"nvidia"} else None


def _visible(
    devices: Sequence[GpuDevice], vendor: str | None, env: Mapping[str, str]
) -> tuple[int, ...] | None:
    present = [device.index for device in devices]
    chosen = next((env[name] for name in _VISIBILITY.get(vendor or "", ()) if name in env), None)
    if chosen is None:
        return tuple(present)
    if not re.fullmatch(r"[\d, -]{0,400}", chosen):
        return None  # UUIDs, which a report does not tie to its devices.
    visible: list[int] = []
    for entry in chosen.replace(" ", "").split(","):
        if not entry.isdecimal() or int(entry) not in present or int(entry) in visible:
            break  # CUDA stops at the first invalid entry.
        visible.append(int(entry))
    return tuple(visible)
