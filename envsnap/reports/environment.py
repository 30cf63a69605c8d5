"""Finds the output of `collect_env` (vLLM's or torch's) and of SGLang's `check_env`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from envsnap.engines.names import ENGINES
from envsnap.reports import shapes
from envsnap.reports.labels import DISTINCTIVE, SGLANGS, cpu_label, field_of, label_of
from envsnap.reports.named_versions import said_versions
from envsnap.reports.paste import END_OF_PART, Lines

_BEGINS = "Collecting environment information"
_LISTED = re.compile(r"\[(?:pip3?|uv|conda)\] ")
_VARIABLE = re.compile(r"([A-Z][A-Z\d_]{1,127})=(.*)")
_STARTS_PROGRAM = re.compile(r"\\$|\s(?:\S{0,200}/)?(?:vllm|python[\d.]*|docker|torchrun|uv|ray)\s")
_GPU = re.compile(r"[GNX]PU ?(\d{1,3}(?:, ?\d{1,3}){0,63})( Compute Capability)?")
_TABLE = re.compile(r"[=+|-]{2}|\| |(?:GPU|NIC|mlx5_)\[?\d|(?:X|SYS|NODE|PHB|PXB|PIX|NV#)\s{1,8}= ")
_SECTIONS = {"CPU": "cpu", "CPU Info": "cpu", "Versions of relevant libraries": ""}
_SECTIONS |= {"Environment Variables": "", "ENV Variables": ""}
_TITLE = re.compile(r"[\w /]{1,30} (?:Info|Environment)$|uv is set$")
_OTHER_PART = re.compile(r"(?:(?:NIC )?Legend|NPU|CANN):|Hypervisor vendor:|[a-z_]{1,30}=\S*$")
_DEVICE = re.compile(r"(?:\* )?(?:NVIDIA|Tesla|Quadro|GeForce|AMD|Radeon|Intel)\b|.*\(gfx\w")
_LSCPU_LINES = 60  # A terminal wraps its long lines into some that have no label.
_FEWEST_FIELDS = 4
_MAX_LINE = 8192


@dataclass
class EnvironmentBlock:
    """One run of environment facts. `fields` are by the names in `labels`."""

    fields: dict[str, str] = field(default_factory=dict)
    cpu: dict[str, str] = field(default_factory=dict)
    gpus: dict[int, str] = field(default_factory=dict)
    capabilities: dict[int, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)  # Bare `name: 1.2.3` lines.
    variables: dict[str, str] = field(default_factory=dict)
    listed: list[str] = field(default_factory=list)  # `[pip3]` and `[conda]` lines.
    elsewhere: dict[str, str] = field(default_factory=dict)  # The fields of the other blocks.
    places: list[int] = field(default_factory=list)
    announced: bool = False
    cut_short: bool = False
    section: str = ""

    @property
    def is_printed(self) -> bool:
        """Whether a script printed it, as against a person typing a few versions."""
        return bool(self.listed) or any(label in DISTINCTIVE for label in self.fields)

    @property
    def kind(self) -> str:
        """What printed it, as `show` names that."""
        if not self.is_printed:
            return "versions typed by hand"
        if "Summary by" in self.fields:
            return "envsnap summary"
        if self.fields.keys() & SGLANGS or self.fields.keys() >= {"NVCC", "SGLang Version"}:
            return "SGLang check_env"
        return "vLLM collect_env" if "vLLM Version" in self.fields else "collect_env"


def find_environments(lines: Lines, is_output: Sequence[bool]) -> list[EnvironmentBlock]:
    """Every block of environment facts, whether a script printed it or a person typed it."""
    blocks: list[EnvironmentBlock] = []
    block: EnvironmentBlock | None = None
    for at, line in enumerate(lines):
        text = line.text.strip()[:_MAX_LINE]
        if not text or line.is_bulk or (is_output[at] and (block is None or _is_aside(block, at))):
            continue
        label = label_of(text)
        if block and _ends(block, lines, at, label, is_output[at]):
            block = None
        if block is None:
            if not (label or text.startswith((_BEGINS, "GPU 0: ")) or _LISTED.match(text)):
                continue
            # A stray warning or a second fence does not make the rest another environment.
            resumes = blocks and blocks[-1].is_printed and _resumes(blocks[-1], text, label, at)
            block = blocks[-1] if resumes else EnvironmentBlock()
            blocks += [] if resumes else [block]
        is_last = at + 1 == len(lines) or lines[at + 1] is END_OF_PART
        if is_last and block.is_printed and _may_be_cut(text):
            block.cut_short = True
        elif not _take(block, text, label) and not _more_follows(block, lines, at):
            block = None
            continue
        block.places.append(at)
    return [block for block in blocks if block.fields or block.listed or block.gpus]


def main_environment(blocks: Sequence[EnvironmentBlock], said: Sequence[str]) -> EnvironmentBlock:
    """The first printed block whose engine is not `said` to work, or else all that was typed."""
    typed = EnvironmentBlock()
    for block in reversed(blocks):
        typed.fields |= {
            name: text for name, text in block.fields.items() if re.search(r"\d", text)
        }
        typed.gpus |= block.gpus
        typed.versions |= block.versions
    printed = [block for block in blocks if block.is_printed]
    if printed[1:]:
        working = {name: said_versions(said, said, name).working for name in ENGINES}
        printed.sort(key=lambda block: _has_one_of(block, working))
    main = next(iter(printed), typed)
    if len(main.fields) < _FEWEST_FIELDS:  # The rest of it was trimmed until it looked typed.
        main.fields, main.versions = typed.fields | main.fields, typed.versions | main.versions
    main.elsewhere = typed.fields
    return main


def _has_one_of(block: EnvironmentBlock, versions: dict[str, tuple[str, ...]]) -> bool:
    name = "sglang" if "SGLang Version" in block.fields else "vllm"
    version = block.fields.get("SGLang Version") or block.fields.get("vLLM Version")
    return version in versions[name]


def _ends(block: EnvironmentBlock, lines: Lines, at: int, label: str | None, output: bool) -> bool:
    text = lines[at].text.strip()
    if output or text.startswith(_BEGINS) or lines[at].block != lines[block.places[-1]].block:
        return True
    if label:
        return label in block.fields
    is_other = shapes.is_heading(text) or shapes.after_prompt(text) is not None
    return is_other and not _TITLE.match(text)


def _is_aside(block: EnvironmentBlock, at: int) -> bool:
    """A warning that was printed while the script was still at work."""
    is_open = (block.is_printed or block.announced) and not (block.listed or block.versions)
    return is_open and at - block.places[-1] < 5


def _resumes(block: EnvironmentBlock, text: str, label: str | None, at: int) -> bool:
    is_new = label not in block.fields if label else not text.startswith(_BEGINS)
    return is_new and at - block.places[-1] <= 12


def _may_be_cut(last_line: str) -> bool:
    """With no newline after it, `torch==2.1` may be all that is left of `torch==2.10.0`."""
    if last_line.startswith("[conda]"):
        return len(last_line.split()) < 4
    if last_line.startswith("[pip") or _GPU.match(last_line):
        return not last_line.endswith("packages")
    is_whole = re.search(r"\d\.\d+\.\d|collect$|N/A$|True$|False$|\)$|:$", last_line[-200:])
    return label_of(last_line) not in (None, "ulimit soft", "CUDA Archs") and not is_whole


def _more_follows(block: EnvironmentBlock, lines: Lines, at: int) -> bool:
    if not (block.is_printed or block.announced):
        return False
    reach = _LSCPU_LINES if block.section == "cpu" and not block.listed else 8
    ahead = [line.text.strip() for line in lines[at + 1 : at + 1 + reach]]
    return any(_LISTED.match(text) or label_of(text) in DISTINCTIVE for text in ahead)


def _take(block: EnvironmentBlock, text: str, label: str | None) -> bool:
    """Put a line where it belongs. False if it has no shape that such a block holds."""
    name, value = field_of(text) or ("", "")
    printed = block.is_printed or block.announced
    if text.startswith(_BEGINS):
        block.announced = True
    elif _LISTED.match(text):
        block.listed.append(text)
        block.section = ""
    elif label:
        block.fields[label] = " ".join(value.split())
        block.section = label
        if label == "GPU models and configuration":
            _take_gpu(block, *(field_of(value) or ("", "")))
    elif printed and text.strip("# :：") in _SECTIONS:
        block.section = _SECTIONS[text.strip("# :：")]
    elif _take_gpu(block, name, value):
        pass
    elif not printed:
        return _take_version(block, name, value) or bool(_TABLE.match(text) or _TITLE.match(text))
    elif variable := _VARIABLE.match(text):
        if _STARTS_PROGRAM.search(text):
            return False
        block.variables[variable[1]] = variable[2]
    elif _TABLE.match(text) or _TITLE.match(text) or text.startswith(("/", "No CUDA", "Could not")):
        pass  # Tables and library paths are read from the outline's rows.
    elif block.section == "cpu":
        return _take_cpu(block, text, name, value)
    elif block.section in ("GPU models and configuration", "Intel GPU models") and not value:
        if not _DEVICE.match(text):  # The block was trimmed, and a sentence follows it.
            return False
        block.fields[block.section] += f"\n{text}"
    elif not _take_version(block, name, value):
        return bool(_OTHER_PART.match(text))
    return True


def _take_gpu(block: EnvironmentBlock, name: str, value: str) -> bool:
    if found := _GPU.fullmatch(name):
        target = block.capabilities if found[2] else block.gpus
        for index in map(int, found[1].split(",")):
            target.setdefault(index, " ".join(value.partition("(UUID")[0].split()))
    return bool(found)


def _take_version(block: EnvironmentBlock, name: str, value: str) -> bool:
    name = re.sub(r"(?i) version$", "", name)
    if not re.fullmatch(r"[A-Za-z][\w.-]{1,60}", name):
        return False
    if re.fullmatch(r"\d{1,6}\.\d[\w.+-]{0,80}", value):
        block.versions.setdefault(name, value)
        return True
    return value == "Module Not Found"


def _take_cpu(block: EnvironmentBlock, text: str, name: str, value: str) -> bool:
    if not name and "=" in text:  # Windows' wmic.
        name, _, value = text.partition("=")
    if name:
        block.cpu.setdefault(cpu_label(name), " ".join(value.split()))
    elif not block.cpu:  # macOS gives only a name.
        block.cpu["Model name"] = text
    else:
        return False
    return True
