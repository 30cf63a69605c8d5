"""What an error message says, less all that changes from one run or release to the next."""

import re
from functools import cache

_LONGEST = 1500
_HEADING = re.compile(r"(?::|validation errors? for \S+)$")
_REASON = re.compile(r"(?i)(?:reason|cause|because|details?|last error|expected|got)\b")
_DIAGNOSTIC = re.compile(r"\b(?:error|fatal) {0,4}: (.+)")
_ADVICE = re.compile(
    r"(?:Please|Try|Consider|You (?:can|may|might|should|need|must|could)|To [a-z]|If |See "
    r"|For (?:more|further|debugging)|Make sure|This (?:could|may|might|can|typically|usually)"
    r"|Note|Did you|Supported|Available|Based on|Search for|Perhaps|Maybe)"
)
# Messages whose remainder describes the machine's state at that moment.
_SETTLED = re.compile(
    r"(?:CUDA|HIP|XPU|NPU) out of memory|Engine core initialization failed"
    r"|Watchdog caught collective operation timeout|Gloo connectFullMesh failed"
    r"|returned non-zero exit status \d+"
)
_PATH = (
    r"(?<![\w.>/~-])(?:~|\.{1,2}|<[\w:-]{1,40}>|[A-Z]:)?(?:[/\\]{1,2}[\w.+@=~<>-]{1,255}){1,60}/?"
)
_NOISE = (
    r"\[type=\w+, input_value=.*|\(choose from .*|\(Request ID: [^)]{0,100}\)",
    r"<(?:redacted|secret|user|host|home|ip|mac|gpu|uuid|serial|email|token)[\w:. -]{0,40}>",
    r"\b(?:hf_|sk-|gh[pousr]_)[\w-]{6,200}",
    r"\b(?:GPU-|MIG-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-f]+\b",
    r"(?<![0-9a-z])(?=[a-f]{0,20}\d)(?=\d{0,20}[a-f])[0-9a-f]{8,}\b|\d{9,}",
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?(?:[.,]\d{1,9})?Z?)?",
    r"\[?(?<![\w:])(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}\b\]?",
    r"\btmp[a-z0-9_]{6,8}\b",
    r"\b\d[\d,]{0,30}(?:\.\d{1,20})? ?(?:[kmgtp]i?b|[kmg]|b|bytes?|[mnuµ]?s|secs?|(?:milli)?seconds?"
    r"|min(?:ute)?s?|h|hours?|%)(?!\w)",
    r"(?<![\w.])v?\d{1,20}(?:\.\d{1,20}){1,4}(?:\.?(?:dev|post|rc|a|b)\d{1,9}){0,2}(?:\+[\w.]{1,40})?",
    r"(?<=[\w\]>])(?<!\d):\d{1,5}\b|(?<![\w:]):\d{1,5}\b",
    r"(?<=['\"], )\d{2,5}(?=(?:, 0, 0)?\))",
    r"(?<=kv cache \()\d+",
)
_COUNTED = (
    r"(?<![a-z])(p?pid|tid|port|rank|gpu|device|cuda|process|proc|worker|thread|task|job|child|fd"
    r"|line|column|char|attempt|request|req|seqnum|dp|tp|pp|core|node)s?(?:[ _]?id)?[ =:#_(\['\"-]{0,3}\d+"
)
_NAMED = r"\b(host(?:name)?|user(?:name)?)(?:=|: ?| (?=['\"]))['\"]?[\w.<>-]{0,100}"


def gist(message: str) -> str:
    """The message's words. Numbers stay unless they count something that varies, as shapes do not."""
    text = _telling_lines(message)[:_LONGEST]
    if settled := _SETTLED.search(text):
        is_exit_status = settled[0].startswith("returned")
        return " ".join(re.findall(r"\w+", text)[:2]) + settled[0] if is_exit_status else settled[0]
    first, *others = re.split(r"(?<=[.!?])\s+", text)
    text = " ".join((first, *(sentence for sentence in others if not _ADVICE.match(sentence))))
    text = re.sub(r"\b\w{2,10}://([^/\s'\"]{0,200})([^\s'\"?]{0,500})\S{0,500}", r" \2", text)
    text = re.sub(_PATH, _last_part, text)
    text = re.sub(_NAMED, r"\1", text)
    text = re.sub(_COUNTED, r"\1", _noise().sub(" ", text), flags=re.IGNORECASE)
    return " ".join(re.findall(r"[^\W_]+", text))


@cache
def _noise() -> re.Pattern[str]:
    return re.compile("|".join(_NOISE), re.IGNORECASE)


def _telling_lines(message: str) -> str:
    """The first line, and later ones only where they must be the message's own."""
    lines = [line[:_LONGEST] for line in message.split("\n", 400)[:400] if line.strip()]
    if not lines:
        return ""
    first, *rest = lines
    if re.search(r"(?i)\bbuild|compil|ninja", first):
        diagnostic = next(filter(None, map(_DIAGNOSTIC.search, rest)), None)
        if diagnostic:
            return diagnostic[1]
    if "validation error" in first:
        # Each error ends with its type; only some carry a link.
        ends = [index for index, line in enumerate(rest) if "[type=" in line]
        own = [line for line in rest[: ends[0] + 1 if ends else 2] if "For further" not in line]
        return " ".join((first.rpartition(" for ")[2] if len(own) > 1 else "", *own)).strip()
    kept = [first]
    for line in rest[:3]:
        if not (_HEADING.search(kept[-1].rstrip()) or line[0].isspace() or _REASON.match(line)):
            break
        kept.append(line)
    return " ".join(kept)


def _last_part(found: re.Match[str]) -> str:
    """A file's name without its folders. A home folder or a temporary name says nothing."""
    path = found[0].replace("\\", "/").rstrip("/")
    folder, _, name = path.rpartition("/")
    if path == "/root" or folder.endswith(("/home", "/Users")):
        return " "
    stem, dot, suffix = name.partition(".")
    if folder in ("/tmp", "/var/tmp", "/dev/shm") or stem.startswith(("tmp", "psm_", "nccl-")):
        return f" {suffix}"
    if re.search(r"[a-z]\d[a-z\d_]{0,6}$", stem[-8:]) and re.search(r"\d[a-z]", stem[-8:]):
        stem = stem[:-8] if "/tmp" in folder else stem  # The random end that `tempfile` adds.
    return " " + re.sub(r"(?<![a-f\d])\d{3,}(?![a-f\d])", "", stem) + dot + suffix
