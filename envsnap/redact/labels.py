"""Hosts, users and accounts that a label gives away: `host=`, `--account`, `"username":`."""

import re
import string
from collections.abc import Container, Iterator
from functools import lru_cache

from envsnap.engines.names import name_words, word_set
from envsnap.redact.hosts import host_span, is_domain
from envsnap.redact.patterns import lazy
from envsnap.redact.search import WORD_END, SearchText, Span
from envsnap.redact.words import is_ordinary, is_stand_in, is_wording

# What a label's last word says that its value is. A "server" may be a program or a mode instead.
_KINDS = {
    **dict.fromkeys(word_set("host hosts hostname hostnames nodelist nodename fqdn"), "host"),
    **dict.fromkeys(
        word_set("server servers addr address endpoint proxy domain nodes pod"), "server"
    ),
    **dict.fromkeys(word_set("user username logname login uid owner"), "user"),
    **dict.fromkeys(word_set("author authors maintainer"), "person"),
    **dict.fromkeys(word_set("account entity tenant org organization company customer"), "account"),
    "bucket": "bucket",
}
_ANCHORS = word_set("""
    host node fqdn server addr endpoint proxy domain user login logname uid owner author maintainer
    account entity tenant org company customer bucket project subscription cluster profile pod
    """)
_VALUE = r"""(?P<quote>\\?["'])?(?P<value>[\w.@-][\w.,:@\[\]-]{1,200})"""
_ASSIGNED = (
    r"(?:s|ess|anization|list|[_ -]?(?:names?|id))?_{0,2}(?P<end>)"
    r"""(?:\\?["']\]?)?(?P<separator> {0,24}[:=] {0,24})"""
) + _VALUE
_AFTER_FLAG = r"""--[a-z][\w-]{2,40}(?P<end>)["']?(?P<separator>[ \x1f]|, ?(?=["']))""" + _VALUE
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
_HOST = lazy(r"(?<![^,\s@])(?:tcp:|\*?\.)?([A-Za-z0-9][A-Za-z0-9.-]*[A-Za-z0-9-])(?![^,:\s\[])")
_FULL_NAME = lazy(r"[A-Z][^\W\d]+(?:[ -][A-Z][^\W\d]*\.?){1,3}|[a-z][\w.-]+\Z")
# Short options of schedulers and the like: a word to look for, the pattern, and the long name.
_OPTIONS = (
    ("user.name", r"""config [^\n]{0,20}user\.name ["']([^"'\n]{3,64})""", "author"),
    ("#sbatch", r"#sbatch +(?:-a) *([\w.-]{2,64})", "--account"),
    ("#sbatch", r"#sbatch +(?:-w|-x|--exclude[= ]) *([\w.,\[\]-]{2,200})", "--nodelist"),
    ("#pbs", r"#pbs +-[ap] +([a-z][\w.-]{1,64})", "--account"),
    ("mpirun", r"mpirun (?:[^\n]{0,200}? )?-(?:h|host) +([\w.,:-]{2,200})", "--nodelist"),
    ("gcloud", r"gcloud [^\n]{0,200}?(?:set |--)project[ =]([\w-]{3,64})", "--account"),
    ("#sbatch", r"#sbatch +(?:-[pq] *|--(?:partition|qos|reservation)[= ])([\w.-]{2,64})", "--org"),
    ("#bsub", r"#bsub +-p +([\w.-]{2,64})", "--account"),
    *(
        (tool, rf"{tool} (?:[^\n]{{0,200}}? )?-a +([\w.-]{{2,64}})", "--account")
        for tool in ("srun", "sbatch", "salloc")
    ),
)


def find_labelled(source: SearchText, vocabulary: Container[str]) -> Iterator[Span]:
    """The names that follow a label, in a log, a config file or a command."""
    patterns = [(anchor + _ASSIGNED, anchor) for anchor in sorted(_ANCHORS)]
    for pattern, needle in (*patterns, (_AFTER_FLAG, "--")):
        for found in source.find(pattern, needle):
            lead = source.word_before(found.start(), _NAME_CHARACTERS, 40)
            name = source.text[found.start() - len(lead) : found.start("end")]
            if (kind := _kind(name)) and _is_value(source, found, name):
                start, end = found.span("value")
                value = source.after(start) if kind == "person" else source.text[start:end]
                value = value if kind in ("host", "server") else value.partition(",")[0]
                yield from labelled(name, value.rstrip(".,:"), start, vocabulary)
    for needle, pattern, name in _OPTIONS:
        for found in source.find(pattern, needle):
            value = source.text[slice(*found.span(1))]
            is_array = name == "--account" and "-a" in source.before(found.start(1), 4)
            if not is_array and not (name == "--org" and is_wording(value, vocabulary)):
                yield from labelled(name, value, found.start(1), vocabulary)


def is_label(name: str) -> bool:
    """Whether a value of this name is a host, a user or an account."""
    return _kind(name) is not None


def labelled(name: str, value: str, start: int, vocabulary: Container[str]) -> Iterator[Span]:
    """The private names in a value that starts at `start`, going by what it is called."""
    kind = _kind(name)
    if not kind or is_stand_in(value):
        return
    if kind in ("host", "server"):
        for found in _HOST.finditer(value[:2000]):
            host = found[1]
            if is_domain(host) or ("." not in host and _is_machine(host, kind, value, vocabulary)):
                yield from host_span(start + found.start(1), host)
    elif kind == "person":
        if (full := _FULL_NAME.match(value)) and not is_ordinary(full[0], vocabulary):
            yield Span(start, start + full.end(), "full name", "TEXT", full[0], reach="paths")
    elif kind == "user":
        is_login = re.fullmatch(r"(?![\da-f-]{9,}\Z)[A-Za-z][\w.-]{2,63}", value)
        if is_login and not is_ordinary(value, vocabulary):
            yield Span(start, start + len(value), "user name", "USER", value, reach="paths")
    elif re.fullmatch(r"\d{9,}", value) or (
        re.fullmatch(r"[A-Za-z\d.-]{3,64}" if kind == "bucket" else r"[\w.-]{3,64}", value)
        and not is_ordinary(value, vocabulary)
    ):
        yield Span(start, start + len(value), kind, "TEXT", value, reach="paths")


@lru_cache(maxsize=4096)
def _kind(name: str) -> str | None:
    words = name_words(name)
    if words[-2:] in (["node", "name"], ["node", "list"], ["cluster", "name"]) and name.isupper():
        return "host"
    if words[-2:] in (["project", "id"], ["subscription", "id"], ["cloud", "project"]):
        return "account"
    if name == "--profile" or words[-2:] == ["aws", "profile"]:
        return "account"
    if len(words) > 1 and words[-1] in ("name", "id") and name != "user_id":
        words = words[:-1]
    if not words or {"per", "is", "num", "max", "use", "toolchain"}.intersection(words):
        return None
    return _KINDS.get(words[-1])


def _is_value(source: SearchText, found: re.Match[str], name: str) -> bool:
    """Whether it is a value, and neither the next word of a sentence nor a variable in code."""
    separator, value = found["separator"], found["value"]
    if separator in (" ", WORD_END):
        is_switch = re.search(r"install|systemctl", source.before(found.start()))
        return value[0] != "-" and not (is_switch or value.isupper())
    if source.text.startswith("command not found", found.start("value")):
        return False
    following = source.after(found.end(), 2)
    if found["quote"]:
        return following[:1] in ("\\", "'", '"', "/", "") or _kind(name) == "person"
    if (name.isupper() and "=" in separator) or name.startswith("--") or _kind(name) == "person":
        return not following.startswith("(")
    if _kind(name) == "server" and re.search(r"[a-z] \Z", source.before(found.start(), 2)):
        return bool(re.search(r"[\d.]", value))  # "Started the server: my-model"
    if ":" in separator and re.match(r" [^#(]|[!?\\]", following) and not re.search(r"\d", value):
        return False
    is_code = re.fullmatch(r"[a-z_][\w.]*(?:,|\[.*)?", value) and not is_domain(value.rstrip(","))
    if source.style == "output" and re.fullmatch("[a-z]{5,},", value) and not is_wording(value):
        return True
    is_argument = value.endswith(",") or re.match(r"\)|\((?!\d)", following) or "[" in value
    is_code_like = is_argument or "." in value or (source.style != "settings" and " =" in separator)
    return not (is_code and is_code_like)


def _is_machine(host: str, kind: str, value: str, vocabulary: Container[str]) -> bool:
    if re.fullmatch(
        r"(?i)(?:eth|ib|bond|en[ops]|v|cuda|py)\d.*|[\da-f-]{16,}|\d+[a-z]{0,3}|tcp|unix|..", host
    ):
        return False
    if re.search(r"\d", host) or f"{host}[" in value:
        return True
    is_plain = "-" not in host and f"{host}:" not in value
    return not is_ordinary(host, vocabulary) and (kind == "host" or not is_plain)
