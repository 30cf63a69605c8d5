"""What an error message says, less all that changes from one run or release to the next."""

import re
from functools import cache

_LONGEST = 6000
_MOST_WORDS = 100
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
)
_PART = r"[/\\]{1,2}[\w.+@=~<>-]{1,255}"
# One slash between two words is a model's id.
_PATH = (
    rf"(?<![\w.>/~-])(?:(?:~|\.{{1,2}}|[A-Z]:)?(?:{_PART}){{1,60}}"
    rf"|[\w.-]{{1,80}}(?:{_PART}){{2,60}})/?"
)
_NOISE = (
    r"\[type=\w+, input_value=.*|\(choose from .*|\(Request ID: [^)]{0,100}\)",
    # A host with its port, then a port or line number alone.
    r"(?<![\w.-])[\w.-]{1,100}:\d{4,5}\b|(?<=[\d\]]):\d{2,5}\b",
    r"""(?<=['"], )\d{2,5}(?=(?:, 0, 0)?\))""",
    # Redaction's placeholders, what a replay binds them to, and what they stand for.
    r"(?:GPU-|MIG-)?REDACTED_[A-Z]{2,6}6?(?:_\d{1,9})?|\b(?:localhost|replay|root|reporter\d{0,9})\b",
    r"\b(?:hf_|sk-|gh[pousr]_)(?=[a-z_-]{0,40}\d|[a-z]{30})[\w-]{6,200}",
    r"\b[\w.+-]{1,64}@[\w-]{1,63}\.[\w.]{1,100}",
    r"\b(?:GPU-|MIG-)?[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-f]+\b",
    r"(?<![0-9a-z])(?:[0-9a-f]{12,}|(?=[a-f]{0,11}\d)[0-9a-f]{8,})(?![0-9a-z])",
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d)?(?:[.,]\d{1,9})?Z?)?",
    r"(?<![\w:])(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}\b(?:\.\d{1,9})?",
    r"\btmp[a-z0-9_]{8}\b",
    r"(?<![\w.])\d[\d,]{0,30}(?:\.\d{1,20})? ?(?:[kmgtp]i?b|[kmg]|b|bytes?|[mnuµ]?s|secs?"
    r"|(?:milli)?seconds?|min(?:ute)?s?|h|hours?|%)(?!\w)",
    # Measurements, addresses, and versions, which differ along a bisection.
    r"(?<![\w.])v?\d{1,20}(?:\.\d{1,20}){1,4}(?:\.?(?:dev|post|rc|a|b|e-)\d{1,9}){0,2}"
    r"(?:\+[\w.]{1,40})?",
    r"(?<=kv cache \()\d+",
)
_COUNTED = (
    r"(?<![a-z\d])(p?pid|tid|port|rank|gpu|device|cuda|process|proc|worker|thread|task|job|child|fd"
    r"|uid|gid|ident|elapsed|took|time|timestamp"
    r"|line|column|char|attempt|request|req|seqnum|dp|tp|pp|node|py|cc|cpp|cu|h)s?(?:[ _]?id)?"
    r"[ =:#_(\['-]{0,3}\d+(?![\w-]|\.\d)(?:, \d+\b){0,64}"
)
_NAMED = r"""\b(host(?:name)?|user(?:name)?)(?:=|: ?| (?=['"]))['"]?[\w.<>-]{0,100}"""
_STRINGS = r"[{\[]((?:'[^']{0,300}', ){1,1000}'[^']{0,300}')([}\]]|,? ?(?:'[^']{0,300})?$)"


def gist(message: str) -> str:
    """The message's words, with numbers such as shapes, but none that vary between runs."""
    text = re.sub(_STRINGS, _in_order, _telling_lines(message)[:_LONGEST])
    if settled := _SETTLED.search(text):
        return settled[0]
    first, *others = re.split(r"(?<=[.!?])\s+", text)
    text = " ".join((first, *(sentence for sentence in others if not _ADVICE.match(sentence))))
    text = re.sub(r"""\b\w{2,10}://[^/\s'"]{0,200}([^\s'"?]{0,500})\S{0,500}""", r" \1", text)
    text = re.sub(r"""(['"])/[^'"]{1,1000}\1""", lambda path: path[0].replace(" ", "_"), text)
    text = re.sub(_NAMED, r"\1", re.sub(_PATH, _last_part, text))
    text = _noise().sub(" ", re.sub(_COUNTED, r"\1", text, flags=re.IGNORECASE))
    return " ".join(re.findall(r"[^\W_]+", text)[:_MOST_WORDS])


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


def _in_order(found: re.Match[str]) -> str:
    """A set, or a list made from one, has another order in each run. A cut one has other items."""
    is_whole = found[2] in ("}", "]")
    return " ".join(sorted(found[1].split(", "))) if is_whole else ""


def _last_part(found: re.Match[str]) -> str:
    """A file's name without its folders. A home folder or a temporary name says nothing."""
    path = found[0].replace("\\", "/").rstrip("/")
    folder, _, name = path.rpartition("/")
    if path in ("/root", "/tmp") or folder.endswith(("/home", "/Users")):
        return " "
    stem, dot, suffix = name.partition(".")
    if folder in ("/tmp", "/var/tmp", "/dev/shm") or stem.startswith(("tmp", "psm_", "nccl-")):
        return f" {suffix}"
    if re.search(r"[a-z]\d[a-z\d_]{0,6}$", stem[-8:]) and re.search(r"\d[a-z]", stem[-8:]):
        stem = stem[:-8] if "/tmp" in folder else stem  # The random end that `tempfile` adds.
    return " " + re.sub(r"(?<![a-f\d])\d{3,}(?![a-f\d])", "", stem) + dot + suffix
