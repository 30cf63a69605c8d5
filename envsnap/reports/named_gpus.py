"""GPUs that no tool lists: those that a sentence or a typed list names."""

import re
from collections import Counter
from collections.abc import Sequence

from envsnap.reports.labels import name_in
from envsnap.reports.sentences import clauses, elected

_GPU = re.compile(
    r"(?:(?<![a-z/#=_.:@\d-])|(?<=\dx)|(?<=dual-|[ -][DH]GX-)|(?<=\d\d/|\dX/)(?!\d))"
    r"(?P<maker>(?:NVIDIA[ _]|AMD |Intel |Ascend[ -]?)?(?:GeForce |Tesla |Instinct |Radeon )?)"
    r"(?P<model>[RG]TX[ -]?(?:PRO ?|A)?\d{4}(?: ?Ti| Pro| ?Ada| ?D\b)?"
    r"|(?<!port )(?<!line )(?:[345]090D?|[2-5]0[6-8]0 ?Ti)|G?[HB][123]00|GB10|H20"
    r"|(?-i:[AH] ?)[18]00|[AH][18]00|A10G?|A[34]0|A[456]000|L[24]0S?|L4|T4|V100|P40|MI\d{3}[XA]?"
    r"|RX ?\d{4}|7900 ?XTX?|R9700|80[56]0S|910[ABC]\d?|(?<=Ascend )910"
    r"|310P\d?|Arc (?:Pro )?[AB]\d{2,3}|(?:DGX|NVIDIA) Spark"
    r"|Jetson (?:AGX )?(?:Thor|Orin))s?(?![a-wyz\d])",
    re.ASCII | re.IGNORECASE,
)
# From a name in capitals to the maker's spelling.
_SPELLINGS = (
    (r"^7900 ?", "RX 7900 "),
    (r"^(?:RTX[ -]?|(?=[2-5]0\d\d))", "RTX "),
    (r"^(\w) ", r"\1"),
    (r"RTX (\d+) PRO", r"RTX PRO \1"),
    (r".* SPARK", "GB10"),
    ("ARC PRO", "Arc Pro"),
    (r"(?<=\d) ?(?=TI|ADA|D$)", " "),
)
_WORDS = re.compile(r"\b(?:TI|ADA|ARC|JETSON|THOR|ORIN)\b")
_OTHER_HARDWARE = re.compile(
    r"(?i)\b(?:ascend|[cnxt]pu|rocm|amd|mac\w*|(?:an)?other (?:gpu|card|machine|node|server)s?)\b"
)
_TIMES = re.compile(r"(?i)^(\d{1,2}) ?[x×*] ?(?=[a-z])|\s?(?:(?<![a-z])x|[×*]) ?(\d{1,2})$")
_COUNT_WORDS = {"dual": "2", "two": "2", "four": "4", "eight": "8"}
_SIZE = r"\d+ ?Gi?B?|SXM\d?|PCIe|HBM\w+|3e|NVL\d*|GPUs?"


def _name(found: re.Match[str]) -> str:
    name = found["model"].upper()
    for pattern, spelling in _SPELLINGS:
        name = re.sub(pattern, spelling, name)
    return _WORDS.sub(lambda word: word[0].title(), name)


def _count(found: re.Match[str]) -> int:
    """How many GPUs the words around a GPU's name say: "8x", "two", "80G * 8", "(2x)"."""
    before, after = found.string[: found.start()][-20:], found.string[found.end() :][:60]
    lead = rf"(?<![\w.])(\d{{1,2}}|{'|'.join(_COUNT_WORDS)}) ?[x×*张台卡-]?[ `*]{{0,3}}"
    lead += r"(?:(?<!\d)\d{2,3} ?Gi?B )?$"
    trail = rf"^(?:[ :(-]{{1,2}}(?:{_SIZE})\)?){{0,4}} ?"
    trail += r"(?:\(?[x×*] ?(\d\d?)(?![\dG])|\(?(1?\d)(?:x\b| ?GPU))"
    counts = (re.search(lead, before, re.I | re.ASCII), re.search(trail, after, re.I))
    words = [word.lower() for one in counts if one for word in one.groups() if word]
    return max([1, *(int(_COUNT_WORDS.get(word, word)) for word in words)])


def said_gpus(prose: Sequence[str], system: str = "") -> list[str]:
    """A name for each GPU of the model that the sentences most clearly tie to the failure."""
    votes: Counter[str] = Counter()
    named: dict[str, list[re.Match[str]]] = {}
    lines = [re.sub(r"https?://\S+", "", line[:2000]) for line in prose[:400]]
    for clause in clauses(lines, _GPU):
        here = list(_GPU.finditer(clause.subject))
        models = [re.sub(r"(?<=\d)X$|(?<=\d[BP])\d$", "", _name(found)) for found in here]
        for model, found in zip(models, here, strict=True):
            named.setdefault(model, []).append(found)
        votes.update(dict.fromkeys(models, clause.votes))
    # With no other to tell it from, "works" is said of something else on the same GPU.
    if len(named) == 1 and not any(map(_OTHER_HARDWARE.search, (*lines, system))):
        votes.update(named.keys())
    found_all = named.get(elected(votes) or "", [])
    name = max(map(_name, found_all), key=len, default="")
    return [name] * max(map(_count, found_all), default=0)


def typed_gpus(value: str) -> list[str]:
    """A name for each GPU in the value of a field such as `GPU: 2x NVIDIA A100 40GB (PCIe)`."""
    found = _GPU.search(value)
    if found is None:  # A model that is not known here.
        name = _TIMES.sub("", re.split(r", | \((?![x×*]? ?\d\d?[x×]?\))", value)[0].strip(), 1)
        name = name_in(name)
        counts = [1] if re.search(r"[A-Za-z] ?\d|\d{4}", name) else []
    else:
        kind = re.match(r"(?:[ -](?!\d{1,2}x|GPU)[A-Z\d]\w*)*", value[found.end() :])
        name = f"{found['maker']}{_name(found)}{kind[0] if kind else ''}"
        counts = [_count(one) for one in _GPU.finditer(value) if _name(one) == _name(found)]
    if name and (times := _TIMES.search(value.split(", ")[0].strip())):
        counts.append(int(times[1] or times[2]))
    return [name[:100]] * max(counts, default=0)
