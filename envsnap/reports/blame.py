"""What a reporter says of settings: that the failure needs them, or stays despite them."""

import re
from collections.abc import Sequence

from envsnap.engines.entry import find_entry
from envsnap.engines.flags import Flag, read_flags
from envsnap.engines.names import ENGINES
from envsnap.reports.sentences import CURE, Clause, clauses

_SETTING = re.compile(r"\b([A-Z][A-Z\d]{1,20}_[A-Z\d_]{1,80})=[\"']?([\w,:.+-]{0,80}\w)")
_SETS = re.compile(r"(?i)\b(?:with|without|when|if|set|setting|using|under|export|remov|add)")
_UNSET = re.compile(
    r"(?i)(?:\bwithout|\bunless|\bremov\w+|(?:\bnot|n['’]t) (?:set|us|export))[\w `-]{0,20}$"
)
# It was only tried, or is set to see more of the failure.
_INCIDENTAL = re.compile(rf"\btr(?:y|ied)\b|help|even |DEBUG|LAUNCH_BLOCKING|LOG(?:GING)?_|{CURE}")
# Nearly every run has these, or a title names them only to say what was run.
_ORDINARY = re.compile(
    r"model|host|port|trust|^tokenizer$|^config$|^n?node|dist-init|tensor-parallel|memory|fraction"
    r"|api-key|^device$|^dtype$|^task$|^backend$|disaggregation-mode|^seed$|^log|^tool-call|^reason"
)
_KNOWN_BY_VALUE = re.compile(r"backend$|^speculative-(?:algo|config$)|^kv-cache-dtype$")
_QUOTE = re.compile(r"(?:Error|Exception): ")  # An error's words blame nothing.
_IN_VAIN = re.compile(
    r"(?i)\beven (?:with|when|after)|\bstill (?:fail|crash|happen|occur|get)|\bpersists?\b"
    r"|(?:not|n['’]t) (?:help|fix)|no (?:effect|avail|luck|difference)|same (?:error|crash|issue)"
)
_NAME = re.compile(r"(?<![\w-])(?:--[a-z][\w-]{1,60}|[A-Z][A-Z\d]{1,20}_[A-Z\d_]{1,80}(?==))")
_MOST_FLAGS = 3


def _needs(clause: Clause, at: int) -> bool:
    """Whether the failure is said to need the setting that the clause names at this place."""
    before = clause.text[:at]
    is_needed = clause.works is bool(_UNSET.search(before[-60:]))
    return is_needed and bool(_SETS.search(before)) and not _INCIDENTAL.search(clause.text)


def needed_variables(prose: Sequence[str]) -> dict[str, str]:
    """Variables that the failure is said to need."""
    found: dict[str, str] = {}
    for clause in clauses(prose, _SETTING):
        for setting in _SETTING.finditer(clause.text):
            if _needs(clause, setting.start()):
                found.setdefault(setting[1], setting[2])
    return found


def tried_settings(prose: Sequence[str]) -> tuple[str, ...]:
    """The flags and variables, by name, that are said to make no difference."""
    said = (one.text for one in clauses(prose, _IN_VAIN) if not one.works)
    names = (name for text in said if _IN_VAIN.search(text) for name in _NAME.findall(text))
    return tuple(
        dict.fromkeys(name.replace("_", "-") if name[0] == "-" else name for name in names)
    )[:20]


def blamed_flags(argv: Sequence[str], prose: Sequence[str]) -> tuple[str, ...]:
    """The command's flags that the title names, or that the failure is said to need."""
    entry = find_entry(argv)
    flags = read_flags(argv, entry.engine, entry.start)[:100] if entry.engine in ENGINES else []
    blamed = []
    for flag in flags:
        typed = argv[flag.start].partition("=")[0]
        if re.fullmatch(r"--?[a-z][\w-]{1,60}", typed) and not _ORDINARY.search(flag.name):
            literal = re.compile(rf"(?<![\w-]){re.escape(typed)}(?![\w-])")
            said = (one for one in clauses(prose, literal) if one.text.count(" --") < _MOST_FLAGS)
            places = ((one, found.start()) for one in said if (found := literal.search(one.text)))
            if _is_in_title(flag, typed, prose) or any(_needs(*place) for place in places):
                blamed.append(typed)
    return tuple(dict.fromkeys(blamed))[:_MOST_FLAGS]


def _is_in_title(flag: Flag, typed: str, prose: Sequence[str]) -> bool:
    spellings = (flag.name, typed.lstrip("-"))
    names = [re.sub("^(?:enable|use)[-_]", "", name) for name in spellings if len(name) > 3]
    if _KNOWN_BY_VALUE.search(flag.name):
        value = re.match(r"""(?:.*"method": ?")?([A-Za-z]\w{2,40})""", " ".join(flag.values))
        names += [value[1]] if value and value[1] not in ("auto", "ascend", "ray") else []
    words = "|".join(re.sub(r"[\W_]+", "[-_ ]?", name) for name in names)
    titles = (one for one in clauses(prose[:1]) if names and one.in_title and not one.works)
    named = re.compile(rf"(?i)(?<![a-z\d])(?:{words})(?![a-z\d])")
    found = (named.search(_QUOTE.split(one.text)[0]) for one in titles)
    before = (one.string[: one.start()] for one in found if one)
    return any(not (_UNSET.search(text) or _IN_VAIN.search(text)) for text in before)
