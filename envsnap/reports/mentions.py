"""Facts that a report only mentions: in a sentence, a path, an image's tag or an error."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_NOT = r"(?:\bnot|n['’]t|\bnever|\bno|\bcannot|\bstopped)\b"
_TROUBLE = r"fail|\w*error|\w*exception|crash|hang(?:s|ing)?\b|bug|break|broke|oom|issue|problem"
_CURE = r"fix(?:e[sd])?\b|(?:re)?solve[sd]?\b|workaround|disappear|(?:goes|went) away"
_FINE = r"(?:work(?:s|ed|ing| well| fine)|fine|ok(?:ay)?|normal(?:ly)?|passes)\b|stable|succe"
# The first that matches says whether something works.
_VERDICTS = (
    (rf"{_NOT}(?: \w+){{0,2}} (?:work|{_FINE}|{_CURE})|不正常", False),
    (
        rf"(?:{_NOT}|without)(?: \w+){{0,2}} (?:{_TROUBLE}|occur|happen|appear)|[无没][此有]?问题",
        True,
    ),
    (rf"\b(?:{_CURE})", True),
    (rf"\b(?:{_TROUBLE}|regress|wrong|incorrect|slow)|{_NOT}|报错|失败|问题", False),
    (rf"\b(?:{_FINE})|正常", True),
)
_SETTING = re.compile(r"\b([A-Z][A-Z\d]{1,20}_[A-Z\d_]{1,80})=[\"']?([\w,:.+-]{0,80}\w)")
_SETS = re.compile(r"(?i)\b(?:with|without|when|if|set|setting|using|under|export)\b")
_UNSET = re.compile(r"(?i)(?:\bwithout|\bunless|(?:\bnot|n['’]t) (?:set|use|export))[\w `]{0,20}$")

_VERSION = re.compile(  # Nightly wheels are all named 1.0.0.dev.
    r"(?<!\d)(?<!\d\.)(?!1\.0\.0\.dev)(\d{1,2}(?:\.\d{1,2}){2,3})(?!\.?\d)(?:[. -]?(post\d{1,2}))?"
    r"((?:rc\d{1,2})?(?:\.dev\d{1,9})?(?:\+(?:(?!\.tar|\.dist|\.egg)[\w.]){0,80}\w)?)",
    re.ASCII | re.IGNORECASE,
)
_BETWEEN = r"[\s:：=`*'\"(|,]"  # Not < or >: a bound is no version.
_AFTER_NAME = (
    rf"(?:{_BETWEEN}|[/@_-]|\[\w{{1,20}}\]|openai|version|image|docker|container|release|tag"
    r"|-[a-z]{1,20}:v|latest|nightly|is|v\.?|容器|版本){0,16}$"
)
_AFTER_NO_NAME = (
    r"(?:^[\s*-]*|[^\0-\x7f]|->|\b(?:versions?|images?|docker|container|release|tag|latest|branch"
    r"|b|on|in|with|to|from|since|till|of|at|and|or|us(?:e|ing)|running|install|up(?:grade|date)))"
    rf"(?!\"){_BETWEEN}{{0,8}}v?$"
)
# Packages whose versions look like an engine's.
_NEIGHBOURS = (
    r"vllm[-_](?!openai)\w+|vllm|sglang|sgl[-_]kernel|flash[-_]?(?:infer|attn)|xformers|torch\w+|xgrammar"
    r"|outlines|peft|trl|verl|deepspeed|bitsandbytes|lmcache|tokenizers|hub|fastapi|autoawq"
    r"|tensors"
)
_CHANGE = r"(?i)(?:up|down|de)grad|updat|went|mov|switch|bump|migrat|regress|升级"
_NOT_INSTALLED = (
    r"(?i)\b(?:in|of|to|on|than|until|since|before|after|use|needs|requires|required|install"
    r"|uninstall\w+|installation)\W{1,3}\w+\W{1,3}v?$"
)
_GPU = re.compile(
    r"(?:(?<![a-z/#=_.:\d-])|(?<=\dx)|(?<=dual-|[ -][DH]GX-))"
    r"(?:NVIDIA[ _]|AMD )?(?:GeForce |Tesla |Instinct )?"
    r"([RG]TX[ -]?(?:PRO ?|A)?\d{4}(?: ?Ti| Pro| Ada)?|(?<!port )[345]090|G?[HB][123]00|GB10|H20"
    r"|(?-i:[AH] ?)[18]00|[AH][18]00|A10G?|A[34]0|A[456]000|L[24]0S?|L4|T4|V100|P40|MI\d{3}[XA]?"
    r"|RX ?\d{4}|R9700|910[BC]\d?)s?(?![a-wyz\d])",
    re.ASCII | re.IGNORECASE,
)
_COUNT_WORDS = {"dual": "2", "two": "2", "four": "4", "eight": "8"}
_ID = r"(?:https://huggingface\.co/)?([\w./~-]{1,200}[/-][\w./-]{1,200})"
_MODELS = (  # The surest first.
    r"Starting to load model (\S{1,300}?)\.\.\.|(?:█  model  |\d, serving model) (\S{1,300})",
    rf"--model(?:[-_]path)?[ =]{{1,8}}[\"']?{_ID}",
    rf"(?im)^[\s*|-]{{0,8}}model(?: (?:name|id)(?=.*/))? *[:：|] {{0,8}}`?{_ID}`?(?:[ |]*$| [(—])",
    r"(?i)\bmodel(?:_path|_name|_id)?[\"']? ?[:=] ?[\"']"
    r"([\w.~-]{0,200}/[\w./-]{0,200}\w/?)[\"'](?! ?\+)",
    r"huggingface\.co/(?!docs|datasets|papers|blog|spaces|api|collections)([\w.-]+/[\w.-]*\w)",
)
# In a sentence, only its size tells a model's id from a path or a pair of words.
_SIZED_ID = r"(?<![\w/.:-])[A-Za-z][\w-]+/[A-Za-z][\w.-]*[-x]\d+[Bb](?:-[\w.-]*\w)?(?![\w/]|\.\w)"


class Versions(NamedTuple):
    """The versions of an engine that a reporter's words name."""

    failing: str | None
    working: tuple[str, ...]


def works(clause: str) -> bool | None:
    """Whether the words say that something works, that it fails, or neither."""
    clause = re.sub(r"\([^()\d]{20,}\)", "", clause[:500])  # An aside is about something else.
    return next((said for words, said in _VERDICTS if re.search(words, clause, re.I)), None)


def clauses(prose: Sequence[str]) -> Iterator[str]:
    """The sentences, each split further where it tells both of what works and of what fails."""
    text = "\n".join(line[:2000] for line in prose[:400])[: 2**16]
    for sentence in re.split(r"(?i)\n|[.;!?] |[。；但]|\b(?:but|whereas|while|however)\b", text):
        parts = re.split(r", |，| and ", sentence)
        yield from parts if parts[1:] and {True, False} <= {*map(works, parts)} else [sentence]


def needed_variables(prose: Sequence[str]) -> dict[str, str]:
    """Variables that the failure is said to need: it fails with them, or works without."""
    found: dict[str, str] = {}
    for clause in clauses([line for line in prose if "=" in line]):
        for setting in _SETTING.finditer(clause):
            before = clause[: setting.start()]
            is_needed = works(clause) is bool(_UNSET.search(before[-60:]))
            was_tried = re.search(rf"\btr(?:y|ied)\b|help|{_CURE}", clause)
            if is_needed and _SETS.search(before) and not was_tried:
                found.setdefault(setting[1], setting[2])
    return found


def _versions(text: str, name: str, *, or_unnamed: bool = False) -> Iterator[tuple[str, str]]:
    """Each version that follows the name, or else is nobody else's; and the text before it."""
    text = text.replace("%2B", "+")
    for found in _VERSION.finditer(text):
        before = text[max(found.start() - 120, 0) : found.start()].rpartition("\n")[2]
        is_its = re.search(rf"(?i)(?<![a-z]){name}{_AFTER_NAME}", before)
        if not is_its and or_unnamed and re.match(r"0\.[1-9]", found[1]):
            owner = [name, *re.findall(_NEIGHBOURS, before.lower())][-1]
            is_its = re.search(_AFTER_NO_NAME, before, re.I) if owner == name else None
        if is_its:
            yield ".".join(filter(None, found.group(1, 2))).lower() + found[3], before


def printed_version(text: str, name: str) -> str | None:
    """The last version in a path, a tag or a tool's message, unless it is only asked for."""
    found = _versions(text if len(text) < 2**17 else text[: 2**16] + text[-(2**16) :], name)
    versions = [version for version, before in found if not re.search(_NOT_INSTALLED, before)]
    return versions[-1] if versions else None


def said_versions(prose: Sequence[str], rows: Sequence[str], name: str) -> Versions:
    """What the sentences say of the versions of `name`. Other `rows` count where they name it."""
    weights: Counter[str] = Counter()  # How much speaks for each being the one that failed.
    failing: set[str] = set()
    working: list[str] = []
    for clause in clauses([line for line in prose if _VERSION.search(line, 0, 2000)]):
        named = _versions(clause, name, or_unnamed=name in ("vllm", "sglang"))
        found = [version for version, before in named if not re.search(r"ompared|than ", before)]
        verdicts = [works(clause)] * len(found)
        is_pair = len(found) == 2 and re.search(r"\d`? ?(?:to |->|→)|到", clause)
        if is_pair and re.search(_CHANGE, clause) and not re.search("still|same |persist", clause):
            # Unless it says otherwise, an upgrade brought the fault and a downgrade took it away.
            cured = "downgrad" in clause.lower() if verdicts[0] is None else verdicts[0]
            verdicts = [not cured, cured]
        is_field = re.fullmatch(rf"(?i)\W*{name}\W+(?:version\W+)?v?\d\S+\s*", clause)
        is_aside = re.search(r"(?i)\b(?:also|too|since|as well)\b", clause)
        for version, verdict in zip(found, verdicts, strict=True):
            weights[version] += 4 if is_field else 1 if is_aside else 3 if verdict is False else 2
            working += [version] if verdict else []
            failing |= {version} if verdict is False else set()
    weights.update({version for version, _ in _versions("\n".join(rows)[: 2**17], name)})
    working = [version for version in dict.fromkeys(working) if version not in failing]
    best = [pair for pair in weights.most_common() if pair[0] not in working]
    is_tie = best[1:] and best[0][1] == best[1][1] and not failing
    return Versions(best[0][0] if best and not is_tie else None, tuple(working))


def said_python(prose: Sequence[str]) -> str | None:
    """Python's version, if the sentences name just one that is not said to work."""
    pattern = re.compile(rf"(?i)\bpython(?:{_BETWEEN}|version){{0,5}}(3\.\d\d?(?:\.\d\d?)?)\b")
    found = {v for clause in clauses(prose) for v in pattern.findall(clause) if not works(clause)}
    return found.pop() if len(found) == 1 else None


def _gpu_count(before: str, after: str) -> int:
    """How many GPUs the words around a GPU's name say: "8x", "two", "80G * 8", "(2x)"."""
    lead = rf"(?<![\w.])(\d{{1,2}}|{'|'.join(_COUNT_WORDS)}) ?[x×*张台-]? ?$"
    trail = r"^(?:[ :-]{1,2}(?:\d+ ?GB?|SXM\d?|PCIe|HBM\w+|NVL|GPUs?)){0,4} ?"
    trail += r"(?:\(?[x×*] ?(\d\d?)(?![\dG])|\(?(1?\d)(?:x\b| ?GPU))"
    found = (re.search(lead, before[-12:], re.I), re.search(trail, after[:60], re.I))
    words = [word.lower() for one in found if one for word in one.groups() if word]
    return max([1, *(int(_COUNT_WORDS.get(word, word)) for word in words)])


def said_gpus(prose: Sequence[str]) -> list[str]:
    """A name for each GPU, if the sentences name just one model that is not said to work."""
    counts: dict[str, int] = {}
    for clause in clauses([re.sub(r"https?://\S+", "", line[:2000]) for line in prose[:400]]):
        for found in _GPU.finditer(clause) if _GPU.search(clause) and not works(clause) else ():
            name = re.sub(r"^(?:RTX[ -]?|(?=\d{4}))", "RTX ", found[1].upper()).replace("TI", "Ti")
            name = re.sub(r"RTX (\d+) PRO", r"RTX PRO \1", re.sub(r"^(\w) ", r"\1", name))
            count = _gpu_count(clause[: found.start()], clause[found.end() :])
            counts[name] = max(counts.get(name, 1), count)
    return [name for name, count in counts.items() for _ in range(count) if len(counts) == 1]


def named_model(log: str, text: str, prose: Sequence[str]) -> str | None:
    """The model that the log, the other text or a sentence names, if it is just one."""
    said = "\n".join(clause for clause in clauses(prose) if "/" in clause and not works(clause))
    for where, patterns in ((log, _MODELS), (text, _MODELS), (said, [_SIZED_ID])):
        found = ({m[m.lastindex or 0] for m in re.finditer(p, where[: 2**20])} for p in patterns)
        if len(names := next(filter(None, found), set())) == 1:
            return names.pop()
    return None
