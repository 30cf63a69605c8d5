"""User names, host names and home folders.

A name that is also a word of the software (`vllm`, `ubuntu`, `max`) is replaced only where it
is used as a name. Any other is replaced everywhere, so that paths and scripts stay consistent.
"""

import re
from collections.abc import Iterator

from envsnap.redact.identity import Identity
from envsnap.redact.known import spellings
from envsnap.redact.page import Page, Span
from envsnap.redact.placeholders import BOUND_USER, OWN_USER, PREFIX
from envsnap.redact.words import COMMON

_KINDS = {"USER": "user name", "HOST": "host name"}
_MOST_NAMES = 300  # Each costs a pass over the text.
_NOBODY = ("root", "localhost", "localhost.localdomain", "none", "null", "unknown", "linuxbrew")
_BOUND = re.compile(rf"{BOUND_USER}\d*")
_NAME = r"(\w[\w-]{0,63}(?:\.[\w-]{1,63}){0,6})"
_HOMES = (
    ("/home", rf"/home\d?\\?/{_NAME}"),
    ("/users", rf"/users\\?/{_NAME}"),
    ("\\users", rf"\\users\\{{1,2}}(\w[\w .-]{{0,40}}(?=\\)|{_NAME})"),
    ("%2fhome", rf"%2fhome%2f{_NAME}"),
)
_FILE_ENDING = re.compile(r"\.(?:py|sh|txt|log|json|ya?ml|html?|md|js)\Z")
_PROMPT = rf"@{_NAME}(?::[~/][^\s$#]{{0,200}} ?[$#]| [^\s\]]{{1,80}}\][$#]| \S{{1,80}} % )"
# A word to look for, its pattern, and what precedes that if the host is not in the pattern.
_HOSTS = (
    (" nccl ", r" nccl (?:info|warn)", rf"{_NAME}:\d+:\d+ \[\d+\](?: \S+)?\Z"),
    ("]: ", r"\[\d{1,8}\]: ", rf"(?:\A|\d )\d\d:\d\d:\d\d {_NAME} [\w.@-]+\Z"),
    ("hostname", rf"hostname[\"']? {{0,20}}[:=] {{0,20}}[\"']?{_NAME}(?![\w(\[.])", ""),
    ("host ", rf"host {{2,20}}: {_NAME}", ""),  # torchrun's summary of failures
    ("ip-", r"(ip-\d{1,3}-\d{1,3}-\d{1,3}-\d{1,3})", ""),
    ("://", r"://([\w.-]{1,200}\.(?:internal|local|lan|corp|intranet|svc))(?![\w.-])", ""),
)
_USED_AS = {
    "USER": re.compile(r"(?i)(?:\b(?:user|username|logname)[\"']? ?[:=] ?[\"']?|uid=\d+\()\Z"),
    "HOST": re.compile(r"(?i)(?:(?:host|hostname|addr)[\"']? *[:=\x1f] *[\"']?|://|\w@)\Z"),
}
_USED_BEFORE = {"USER": re.compile(r"@[\w.-]+[: ][~/]"), "HOST": re.compile(r":\d+:\d+ \[")}
_DOMAIN = re.compile(
    r"(?:\.[a-z0-9-]{1,63}){0,6}\.(?:com|net|org|edu|gov|io|ai|cloud|internal|local|lan|corp"
    r"|cluster|localdomain|[a-z]{2}(?<!py|sh|so|pt|md|gz|cu|cc|js|db))(?![\w-])"
)
_SOFTWARE = re.compile(
    r"(?:(?:site|dist)-packages/[\w./-]*|lib/python[\d.]+/[\w./-]*|(?<![\w-])--[\w-]*)\Z"
)


class People:
    def __init__(self, identity: Identity | None) -> None:
        self._names: dict[tuple[str, str], None] = {}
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

    def add(self, type: str, name: str | None) -> None:
        if not name or PREFIX in name or name.lower() in _NOBODY or re.fullmatch(r"[\d.:]+", name):
            return
        if len(self._names) < _MOST_NAMES:
            self._names[type, name] = None
            if type == "HOST" and "." in name:
                self.add(type, name.partition(".")[0])

    def add_home(self, home: str | None, owner: str = "") -> None:
        """A home such as / or /workspace is nobody's in particular."""
        home = (home or "").rstrip("/")
        is_system = home.startswith(("/usr/", "/dev/", "/var/empty"))
        is_personal = home.count("/") > 1 or (home == "/root" and owner)
        if is_personal and not is_system and PREFIX not in home and (owner or "/home/" not in home):
            self._homes.setdefault(home, owner or home.rpartition("/")[2])

    def learn(self, page: Page) -> None:
        for start, end in _home_names(page):
            self.add("USER", page.text[start:end])
            self._own = self._own or page.text[start:end]
        for found in page.find(_PROMPT, "@"):
            if user := re.search(r"[\w.-]{1,32}\Z", page.before(found.start(), 33)):
                self.add("USER", user[0])
                self.add("HOST", page.text[slice(*found.span(1))])
        for needle, pattern, preceding in _HOSTS:
            for found in page.find(pattern, needle):
                if not preceding:
                    name = page.text[slice(*found.span(1))]
                    is_code = page.style == "code" or re.fullmatch(r"[a-z_.]*[_.][a-z_]+", name)
                    self.add("HOST", None if is_code and needle == "hostname" else name)
                elif host := re.search(preceding, page.before(found.start(), 120)):
                    self.add("HOST", host[1])

    def reserve_own(self) -> None:
        """Text that was redacted before has a reporter already, who is none of those found now."""
        self._own = self._own or OWN_USER

    def prepare(self, pages: list[Page], vocabulary: set[str]) -> None:
        self._words |= COMMON | vocabulary
        for _, name in self._names:
            if name.isalpha() and name.lower() not in self._words:
                places = ((page, at) for page in pages for at in _places(page, name))
                if any(_is_software(page, at, name) for page, at in places):
                    self._words.add(name.lower())

    def find(self, page: Page) -> Iterator[Span]:
        for home, owner in self._homes.items():
            for form in sorted(spellings(home)):
                for start in _places(page, form, inside_word=True):
                    if _is_whole_path(page, start, start + len(form)):
                        span = self._span(start, start + len(form), "USER", owner)
                        slash = form[: form.index(home[1])] if home[1].isalnum() else "/"
                        yield span._replace(
                            kind="home folder", form=f"{slash}home{slash}{span.form}"
                        )
        for start, end in _home_names(page):
            yield self._span(start, end, "USER", page.text[start:end])
        for type, name in self._names:
            is_word = len(name) < 3 or name.lower() in self._words
            for start in _places(page, name):
                end = start + len(name)
                if _is_used_as(page, start, end, type) or not (
                    is_word or _is_part(page, start, end)
                ):
                    domain = _DOMAIN.match(page.lower, end) if type == "HOST" else None
                    yield self._span(start, domain.end() if domain else end, type, name)

    def _span(self, start: int, end: int, type: str, name: str) -> Span:
        if type == "USER" and name == self._own:
            return Span(start, end, _KINDS[type], type, name, OWN_USER)
        return Span(
            start, end, _KINDS[type], type, name.partition(".")[0] if type == "HOST" else name
        )


def _home_names(page: Page) -> Iterator[tuple[int, int]]:
    for needle, pattern in _HOMES:
        for found in page.find(pattern, needle):
            name = page.text[slice(*found.span(1))]
            is_route = page.text.startswith("/users", found.start()) and not page.after(
                found.end(), 1
            ).startswith("/")
            if is_route or PREFIX in name or name in _NOBODY[1:] or _BOUND.fullmatch(name):
                continue
            before = page.before(found.start(), 200)
            is_url = "http" in before and re.search(r"https?://[^\s\"']*\Z", before)
            if not (is_url or _FILE_ENDING.search(name) or "-packages/" in before[-40:]):
                yield found.span(1)


def _places(page: Page, name: str, inside_word: bool = False) -> Iterator[int]:
    start = page.text.find(name)
    while start >= 0:
        end = start + len(name)
        follower = page.text[end : end + 1]
        if not (follower.isalnum() and follower.isascii()) and (
            inside_word or page.starts_word(start)
        ):
            yield start
        start = page.text.find(name, end)


def _is_whole_path(page: Page, start: int, end: int) -> bool:
    before = page.before(start, 4)
    begins = page.starts_word(start) and not before.endswith((".", "_", "-", "}", ")", "~"))
    is_option = re.search(r"(?<!\w)-[ILv]\Z", before)
    return bool(begins or is_option) and not re.match(r"[_-]|\.\w", page.after(end, 2))


def _is_software(page: Page, start: int, name: str) -> bool:
    is_module = re.match(r"\.py:\d+\]", page.after(start + len(name), 12))
    before = page.before(start, 120)
    return bool(is_module or (("--" in before or "/" in before) and _SOFTWARE.search(before)))


def _is_used_as(page: Page, start: int, end: int, type: str) -> bool:
    if page.after(end, 1) in ("_", "-", "/") or re.match(r"\.\w", page.after(end, 2)):
        return False
    before = page.before(start, 24)
    if page.style == "code" and not before.endswith(("'", '"', "/")):
        return False
    return bool(_USED_AS[type].search(before) or _USED_BEFORE[type].match(page.text, end))


def _is_part(page: Page, start: int, end: int) -> bool:
    """Three letters joined to others are more likely a part of an identifier than a name."""
    neighbours = page.before(start, 1) + page.after(end, 1)
    return end - start == 3 and ("_" in neighbours or "-" in neighbours)
