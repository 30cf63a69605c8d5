"""Names of users, hosts and accounts that were found once, and are then sought everywhere.

A name that is also a word of the software (`vllm`, `ubuntu`, `max`) is replaced only where it
is used as a name, and a rarer word (`adam`, `coder`) also where it is a whole folder. Any other
is replaced everywhere, so that paths and scripts stay consistent.
"""

import builtins
import re
import sys
from collections.abc import Iterable, Iterator

from envsnap.redact.hosts import is_nobodys, owner_of
from envsnap.redact.identity import Identity
from envsnap.redact.known import spellings
from envsnap.redact.patterns import lazy
from envsnap.redact.placeholders import OWN_USER, PREFIX
from envsnap.redact.search import Reach, SearchText, Span
from envsnap.redact.users import NOBODY
from envsnap.redact.words import COMMON, FOLDERS, is_ordinary, is_wording

_KINDS = {"USER": "user name", "HOST": "host name"}
_MOST_NAMES = 300  # Each costs a pass over the text. Others go only where they were found.
_PYTHON_WORDS = sys.stdlib_module_names | set(dir(builtins))
_MODEL_OR_GPU = lazy(
    r"(?:llama|qwen|gemma|phi|gpt|glm|mistral|deepseek|rtx|mi\d\d|[ahlvbt]\d\d)[\w.-]*"
)
_NO_HOST_NAME = lazy(r"[\d.]+|.*[:/].*|lo|(?:eth|ib|bond|en[ops])\d\w*")
_USED_AS = {
    "USER": lazy(r"(?i)(?:\b(?:user|username|logname)[\"']? ?[:=] ?[\"']?|uid=\d+\()\Z"),
    "HOST": lazy(r"(?i)(?:(?:host|hostname|addr)[\"']? *[:=\x1f] *[\"']?|://|\w@)\Z"),
}
_USED_BEFORE = {"USER": lazy(r"@[\w.-]+[: ][~/]"), "HOST": lazy(r":\d+:\d+ \[")}
_DOMAIN = lazy(
    r"(?:\.[a-z0-9-]{1,63}){0,6}\.(?:com|net|org|edu|gov|io|ai|cloud|internal|local|lan|corp"
    r"|cluster|localdomain|[a-z]{2}(?<!py|sh|so|pt|md|gz|cu|cc|js|db))(?![\w-])"
)
_IS_FOLDER = lazy(r"[\w\\]/[A-Za-z]+(?![\w.-])")
_SOFTWARE = lazy(
    r"(?:(?:site|dist)-packages/[\w./-]*|lib/python[\d.]+/[\w./-]*|(?<![\w-])--[\w-]*)\Z"
)


class KnownNames:
    """The private names and home folders that are known so far."""

    def __init__(self, identity: Identity | None) -> None:
        self._names: dict[tuple[str, str], tuple[str, Reach]] = {}  # By type and name.
        self._homes: dict[str, str] = {}  # From a folder to its owner.
        self._own = ""
        self._words: set[str] = set()
        if identity:
            self._own = identity.user or OWN_USER
            for user in (identity.user, *identity.other_users):
                self.add("USER", user)
            for host in (identity.host, *identity.other_hosts):
                self.add("HOST", host)
            for home in (identity.home, *identity.home_aliases):
                self.add_home(home, self._own)
            for name in identity.full_names:
                self._add_full_name(name)

    def add(self, type: str, name: str | None, kind: str = "", reach: Reach = "everywhere") -> None:
        """Adds a name, and for a host also its first label and the organisation in its domain."""
        if not name or PREFIX in name or name.lower() in NOBODY or re.fullmatch(r"\d{1,8}", name):
            return
        if type == "HOST" and (is_nobodys(name) or _NO_HOST_NAME.fullmatch(name)):
            return
        is_wider = reach == "everywhere" and (type, name) in self._names
        if is_wider or ((type, name) not in self._names and len(self._names) < _MOST_NAMES):
            self._names[type, name] = kind or _KINDS[type], reach
        if type == "HOST" and "." in name:
            machine = name.partition(".")[0]
            if re.search(r"\d", machine) or not is_ordinary(machine):
                self.add(type, machine, reach=reach if re.search(r"[\d-]", machine) else "paths")
            self.add("TEXT", owner_of(name), "organisation", "paths")

    def add_home(self, home: str | None, owner: str = "") -> None:
        """Adds a home folder. One such as / or /workspace is nobody's in particular."""
        home = (home or "").rstrip("/")
        is_system = home.startswith(("/usr/", "/dev/", "/var/empty"))
        is_personal = home.count("/") > 1 or (home == "/root" and owner)
        if is_personal and not is_system and PREFIX not in home and (owner or "/home/" not in home):
            self._homes.setdefault(home, owner or home.rpartition("/")[2])

    def _add_full_name(self, name: str) -> None:
        parts = re.findall(r"[^\W\d_]{2,}", name)
        if len(parts) > 1 and not is_ordinary(name):
            turned = f"{parts[-1]} {parts[0]}", f"{parts[-1]}, {parts[0]}"
            for form in (name, *turned, *(joint.join(parts) for joint in ("", *" ._-"))):
                self.add("TEXT", form, "full name")
        for part in parts:
            self.add("TEXT", part if len(part) > 3 else None, "part of a name")

    def learn(self, spans: Iterable[Span], source: SearchText) -> list[Span]:
        """Adds the names that finders found, and returns their spans less any wrong guess."""
        kept = []
        for span in spans:
            before = source.before(span.start, 300)
            if span.type == "USER" and self._is_in_home(before, span.reach):
                continue
            kept.append(span)
            if span.reach != "nowhere":
                self.add(span.type, span.value, span.kind, span.reach)
            if span.type == "USER" and span.reach == "everywhere" and before.endswith("/"):
                self._own = self._own or span.value
        return kept

    def _is_in_home(self, before: str, reach: Reach) -> bool:
        """Whether this is a folder of a known user's, which a finder took for another's home."""
        for home in self._homes:
            _, found, below = before.rpartition(f"{home}/")
            is_near = found and re.fullmatch(r"(?:[\w.-]+/)?", below)
            if is_near and (reach == "paths" or re.search(r"/(?:home|user)\w?\Z", home)):
                return True
        return False

    def reserve_own(self) -> None:
        """Text that was redacted before has a reporter already, who is none of those found now."""
        self._own = self._own or OWN_USER

    def prepare(self, sources: list[SearchText], vocabulary: set[str]) -> None:
        """Works out which names are words of the software too."""
        self._words |= COMMON | FOLDERS | _PYTHON_WORDS | vocabulary
        for _, name in self._names:
            if _MODEL_OR_GPU.fullmatch(name.lower()) and name.count("-") + name.count(".") < 2:
                self._words.add(name.lower())
            elif name.isalnum() and name.lower() not in self._words:
                places = ((source, at) for source in sources for at in _places(source, name))
                if any(_is_software(source, at, name) for source, at in places):
                    self._words.add(name.lower())

    def find(self, source: SearchText) -> Iterator[Span]:
        """Every place of a known home or name."""
        for home, owner in self._homes.items():
            for form in sorted(spellings(home)):
                for start in _places(source, form, inside_word=True):
                    end = start + len(form)
                    if _is_whole_path(source, start, end):
                        slash = form[: form.index(home[1])] if home[1].isalnum() else "/"
                        yield Span(
                            start, end, "home folder", "USER", owner, f"{slash}home{slash}{{}}"
                        )
        for (type, name), (kind, reach) in self._names.items():
            is_word = len(name) < 3 or name.lower() in self._words
            for start in _places(source, name):
                end = start + len(name)
                if _is_used_as(source, start, end, type) or not (
                    is_word or _is_something_else(source, start, end, name, kind, reach)
                ):
                    domain = _DOMAIN.match(source.lower, end) if type == "HOST" else None
                    yield Span(start, domain.end() if domain else end, kind, type, name)

    def canonical(self, span: Span) -> Span:
        """The span as it is written: the reporter has no number, and a host has one of any name."""
        if span.type == "USER" and span.value == self._own:
            return span._replace(form=span.form.replace("{}", OWN_USER))
        if span.type == "HOST":
            machine = span.value.partition(".")[0]
            name = machine if ("HOST", machine) in self._names else span.value
            return span._replace(value=name.lower())
        return span


def _places(source: SearchText, name: str, inside_word: bool = False) -> Iterator[int]:
    """Where `name` stands as a word. A long one is found in any case."""
    any_case = len(name) > 4 and name.isascii() and not inside_word
    for start in source.places_of(name, any_case):
        follower = source.text[start + len(name) : start + len(name) + 1]
        if not (follower.isalnum() and follower.isascii()) and (
            inside_word or source.starts_word(start)
        ):
            yield start


def _is_whole_path(source: SearchText, start: int, end: int) -> bool:
    before = source.before(start, 4)
    begins = source.starts_word(start) and not before.endswith((".", "_", "-", "}", ")", "~"))
    is_option = re.search(r"(?<!\w)-[ILv]\Z", before)
    return bool(begins or is_option) and not re.match(r"[_-]|\.\w", source.after(end, 2))


def _is_software(source: SearchText, start: int, name: str) -> bool:
    is_module = re.match(r"\.py:\d+\]", source.after(start + len(name), 12))
    before = source.before(start, 120)
    return bool(is_module or (("--" in before or "/" in before) and _SOFTWARE.search(before)))


def _is_used_as(source: SearchText, start: int, end: int, type: str) -> bool:
    if type not in _USED_AS or re.match(r"[_/-]|\.\w", source.after(end, 2)):
        return False
    before = source.before(start, 24)
    if source.style == "code" and not before.endswith(("'", '"', "/")):
        return False
    return bool(_USED_AS[type].search(before) or _USED_BEFORE[type].match(source.text, end))


def _is_something_else(
    source: SearchText, start: int, end: int, name: str, kind: str, reach: Reach
) -> bool:
    """Whether the same letters are more likely a word, or a part of an identifier."""
    neighbours = source.before(start, 1) + source.after(end, 1)
    if kind == "part of a name":  # As "Long" and "Field" are words of code too.
        is_code = re.search(r"[_.(]", neighbours) and "/" not in neighbours
        return source.text[start:end] != name or bool(is_code and source.after(end, 2) != ". ")
    if name.isalpha() and is_wording(name):
        return not _IS_FOLDER.match(source.text, max(start - 2, 0))
    if name[-1].isdigit() and re.match(r"\.\d", source.after(end, 2)):  # A version: vllm-0.9.2.
        return True
    if reach == "paths" and not re.search(r"[/@-]|[\"']{2}", neighbours):
        return "_" not in neighbours or "/" not in source.before(start, 40).rpartition(" ")[2]
    return end - start == 3 and ("_" in neighbours or "-" in neighbours)
