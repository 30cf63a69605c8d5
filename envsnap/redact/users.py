"""User names in paths, in shell prompts, in `ssh` commands and in what tools print."""

import re
from collections.abc import Container, Iterator

from envsnap.engines.names import word_set
from envsnap.redact.hosts import host_span, is_public
from envsnap.redact.patterns import lazy
from envsnap.redact.placeholders import BOUND_USER, PREFIX
from envsnap.redact.search import Reach, SearchText, Span
from envsnap.redact.words import is_ordinary, is_stand_in, is_wording

NOBODY = word_set("root localhost localhost.localdomain none null unknown linuxbrew git")

_NAME = r"(\w[\w-]{0,63}(?:\.[\w-]{1,63}){0,6})"
_HOMES = (
    ("/home", r"/home(?:\d{1,2}|s|dirs?)?(?=\\?/)"),
    ("/user", r"/user(?<!/home/user)s?(?=\\?/)"),
)
_SEGMENT = lazy(rf"\\?/{_NAME}")
_FILE_ENDING = lazy(r"\.(?:py|sh|txt|log|jsonl?|ya?ml|html?|md|js|csv|so|bin|pt|toml|cfg|ini)\Z")
_MODEL_OR_DATA = lazy(r"[_-](?:[\d.]+[bB]|V\d)(?![a-z\d])")
_GROUP = lazy(
    r".|\d+|.*(?:users|staff|students|faculty|labs?|groups?|grp|dept|guests)\d*|(?:grp|group)[\d_-].*"
)
# Folders that hold a folder for each user, and the disks and projects that may lie between.
_SHARED = r"/(?:[a-z]?scratch\d*|u\d?|people|personal|(?:run/)?media|var/mail|work\d?/\d{4,})(?=/)"
_DISKS = (
    r"/(?:data|mnt|work|nfs|nas|raid|lustre|gpfs|ceph|fsx|ssd|storage|share|project|(?:var/)?tmp"
    r"|dev/shm|[a-z]{2,5}fs|nvme(?:\dn)?)s?\d*(?=/)"
)
_BETWEEN = lazy(
    r".{1,2}|\d+|(?:gpfs|lustre|beegfs|ceph|nfs|nas|efs|fsx|ssd|hdd|nvme|disk|raid|vol|pool|project"
    r"|data|share|local|work|scratch|storage|user|md|sd|vd)(?:[a-z]{0,2}\d*|[_\d-].*)|.*fs\d*"
)
_LOGIN = lazy(r"(?!tmp)[a-z][a-z.]{2,24}\d{0,8}")
# What lies directly in a home, and what people keep in a folder of their own.
_IN_HOME = (
    r"/(?:\.(?:cache|local|conda|pyenv|ssh|triton|virtualenvs|vscode-server)"
    r"|(?:mini|ana)conda\d?|miniforge3|mambaforge|micromamba)(?![\w.-])"
)
_OWN_FOLDER = lazy(
    r"/(?:(?:[a-z]+_)?(?:models?|weights)|checkpoints?|ckpts?|codes?|projects?|workspace|work|envs?"
    r"|\.?venvs?|datasets?|repos?|experiments?|vllm|sglang|ray|hf|huggingface|cache|triton)"
    r"(?![\w.-])"
)
# On a shared machine, each person keeps a checkout in a folder of their own, wherever that is.
_CHECKOUT = r"/(?:(?:vllm|sglang)(?:-[\w.-]+)?|workspaces?|repos|repositories|conda)/"
# A word to look for, and a pattern whose first group is a user and whose second an account.
_MENTIONS = (
    ("torchinductor_", rf"torchinductor_(?!cache|[a-z_]*=)(?<![a-z_-]torchinductor_){_NAME}"),
    ("/tmp/", r"/tmp/(?:[a-z]{2,12}[_-]cache|triton|ray|hf)[_-]([a-z]{4,}\d*)(?![\w.-])"),
    ("lab/", r"/([a-z]{3,24})[_-]lab/"),
    ("- [", rf" - (?<=\d - ){_NAME} \[\d\d/"),
    ("pytest-of-", rf"pytest-of-{_NAME}"),
    ("hsperfdata_", rf"hsperfdata_{_NAME}"),
    ("\\users", rf"\\users\\{{1,2}}(\w[\w .-]{{0,40}}(?=\\)|{_NAME[1:-1]})"),
    ("%2fhome", rf"%2fhome%2f{_NAME}"),
    ("~", r"~(?<![^\s\"'=:]~)([a-z][\w.-]{1,31})/"),
    ("wandb:", rf"wandb: currently logged in as: {_NAME}(?: \(([\w.-]{{2,64}})\))?"),
    ("logged in", rf"logged in (?:to [\w. ]{{1,24}}? )?(?:as|account(?! and )):? (?:user:? )?"
                  rf"['\"]?{_NAME}"),
    ("welcome", rf"welcome(?: back)?, {_NAME}!"),
    ("host as", rf"host \S+ as {_NAME}(?! \w)"),
    ("signed in", rf"signed in as:? ['\"]?{_NAME}"),
    ("authenticated as", rf"authenticated as:? (?:user:? )?['\"]?{_NAME}"),
    ("successfully authenticated", rf"hi {_NAME}! you've"),
    ("user", rf"user \\?['\"`]{_NAME}\\?['\"`]"),
    ("password for", rf"password for (?:user )?{_NAME}:"),
    ("id=", rf"id=(?<=[ug]id=)\d+\({_NAME}\)"),
    ("groups=", r",(?<=\),)\d+\(([\w.-]+)\)"),
    ("rw", r"rw(?:[-xs][-rwxst]{6})[.+@]? +\d+ +([a-z][\w.-]*) +([a-z][\w.-]*) +\d"),
    ("%cpu", r"\n([a-z][\w.+-]{2,31}) +\d+ +\d+\.\d +\d+\.\d +\d+ +\d+ "),
    ("whoami", r"whoami\r?\n(?:user: +)?([\w.-]{3,32})\r?\n(?:orgs: +([\w.-]{2,64}))?"),
)  # fmt: skip
# Before a prompt may stand an environment's name, a time and any decoration.
_BEFORE_PROMPT = lazy(r".*(?:\x1f|[=>\]] )|\([\w./ -]+\)|I have no ")
_PROMPT_REST = lazy(
    r"(?:[:\])]|\s{1,3}|\)-\[)\W{0,4}(?:MINGW\d+ |MSYS )?"
    r"(?:[~/]|(?:\S+ ){0,3}?\S*?[$#%>❯➜λ»](?:\s|\Z))|[$#%>] | \S+ git:\("
)
_REMOTE_REST = lazy(r":[~/]|: Permission denied|'s password| [^\s\]]{1,80}\][$#]")
_REMOTE_COMMAND = lazy(r"(?:ssh|scp|sftp|rsync|mosh|sshfs|ssh-copy-id|ProxyJump)[ \x1f\"']")
_USER, _HOST = r"(?P<user>[a-z][\w.-]{1,31})", r"(?P<host>[a-z][\w.-]{1,63})"
# Prompts without an "@": a word to look for, a part that is quick to seek, and the whole line.
_OTHER_PROMPTS = (
    ("$", r"\$ ", rf"{_HOST}:[^\s$]{{1,80}} {_USER}\$ "),
    (":", r":(?:~|/(?!/))", rf"{_HOST}:(?:~|/(?!/))[^\s$#]{{0,200}} ?[$#] "),
    ("in", r" in [~/]", rf"{_USER} (?:at|@|in \??|on) ?{_HOST} in [~/]"),
)
_COMMAND_START = lazy(r"(?:\A|[$#;&|(\"']|\b(?:do|then))\s*\Z")
_SSH_HOST = r"ssh(?<![\w./-]ssh)(?: -[pilojfl] ?\S+| -[a-z]+){0,8} ([a-z][\w.-]*)(?![\w.@=-])"


def find_users(source: SearchText, vocabulary: Container[str]) -> Iterator[Span]:
    """User names that the text itself gives away, and the hosts that stand beside them."""
    yield from _in_homes(source, vocabulary)
    yield from _in_shared_folders(source, vocabulary)
    yield from _above_checkouts(source, vocabulary)
    yield from _at_hosts(source)
    yield from _in_other_prompts(source)
    for needle, pattern in _MENTIONS:
        for found in source.find(pattern, needle):
            if needle in ("user", "groups=", "rw", "/tmp/", "lab/"):
                is_word = (is_wording if "/" in needle else is_ordinary)(found[1], vocabulary)
                yield from () if is_word else _user(source, found.span(1), "paths")
            elif not source.text.startswith("TORCH", found.start()):
                yield from _user(source, found.span(1), "everywhere")
            if found.lastindex == 2 and found[2] != found[1] and not is_ordinary(found[2]):
                yield source.span(*found.span(2), "account", "TEXT", "everywhere")
    for found in source.find(_SSH_HOST, "ssh"):
        before, host = source.before(found.start()), source.text[slice(*found.span(1))]
        is_word = host.isalpha() and (before.strip() == "#" or is_ordinary(host))
        if _COMMAND_START.search(before) and not is_word:
            yield from host_span(found.start(1), host)


def _in_other_prompts(source: SearchText) -> Iterator[Span]:
    for needle, sign, prompt in _OTHER_PROMPTS:
        line = lazy(rf"(?m)^(?:# |\(\S+\) )?{prompt}")
        for place in source.find(sign, needle):
            start = place.start() - len(source.before(place.start(), 200))
            if found := line.match(source.lower, start, start + 500):
                yield from host_span(found.start("host"), source.text[slice(*found.span("host"))])
                if "user" in found.groupdict():
                    yield from _user(source, found.span("user"), "everywhere")


def _user(source: SearchText, place: tuple[int, int], reach: Reach) -> Iterator[Span]:
    span = source.span(*place, "user name", "USER", reach)
    is_nobody = span.value in NOBODY or re.fullmatch(rf"{BOUND_USER}\d*", span.value)
    is_file = _FILE_ENDING.search(span.value) or _MODEL_OR_DATA.search(span.value)
    if not is_nobody and not is_file and not is_stand_in(span.value):
        yield span


def _segments(source: SearchText, start: int) -> list[re.Match[str]]:
    """The next few folders of a path."""
    found: list[re.Match[str]] = []
    while len(found) < 5 and (segment := _SEGMENT.match(source.text, start)):
        found.append(segment)
        start = segment.end()
    return found


def _path_before(source: SearchText, position: int) -> str:
    """The part of a path or a URL that precedes `position`. A list of paths is taken apart."""
    return re.split(r"[\s\"'\x1f]|[:,;](?=/(?!/)|\Z)", source.before(position, 200))[-1]


def _is_software_or_url(source: SearchText, start: int) -> bool:
    path = _path_before(source, start)
    return "-packages/" in path or bool(re.search(r"https?://", path))


def _in_homes(source: SearchText, vocabulary: Container[str]) -> Iterator[Span]:
    for needle, pattern in _HOMES:
        for found in source.find(pattern, needle):
            segments = _segments(source, found.end())
            if (
                not segments
                or PREFIX in segments[0][1]
                or _is_software_or_url(source, found.start())
            ):
                continue
            first, *rest = segments
            is_route = not source.after(first.end(), 2).startswith(("/", "\\/"))
            if needle == "/user" and (is_route or is_ordinary(first[1], vocabulary)):
                continue
            if needle == "/home" and re.fullmatch(r"\d{6,}", first[1]):  # A student's number.
                yield from _user(source, first.span(1), "paths")
            is_group = bool(_GROUP.fullmatch(first[1]))
            is_nested = source.before(found.start(), 1).isalnum()
            second = rest[0] if rest and not is_ordinary(rest[0][1], vocabulary) else None
            if second and is_group:
                yield from _user(source, second.span(1), "everywhere")
                if not is_ordinary(first[1]) and not first[1].endswith("users"):
                    yield source.span(*first.span(1), "account", "TEXT", "paths")
                continue
            if not first[1].isdigit():
                yield from _user(source, first.span(1), "everywhere")
            # Below a mount, homes are often sorted into groups, and either may be the user.
            if second and is_nested and _is_login(second[1], vocabulary) and len(rest) > 1:
                yield from _user(source, second.span(1), "paths")


def _is_login(folder: str, vocabulary: Container[str]) -> bool:
    """Whether a folder whose place only hints at a user may be named after one."""
    is_shaped = _LOGIN.fullmatch(folder) and not _BETWEEN.fullmatch(folder)
    return bool(is_shaped) and not is_wording(folder, vocabulary) and not _is_compound(folder)


def _is_compound(folder: str) -> bool:
    """Two ordinary words run together, or one and a version: `clusterstorage`, `deepseekv3`."""
    halves = (f"{folder[:cut]} {folder[cut:]}" for cut in range(4, len(folder) - 3))
    return any(map(is_ordinary, (*halves, re.sub(r"(?<=.{4})[vr]\d\Z", "", folder))))


def _in_shared_folders(source: SearchText, vocabulary: Container[str]) -> Iterator[Span]:
    for pattern in (_SHARED, _DISKS):
        for found in source.find_in_words(pattern):
            may_be_nested = "scratch" in found[0] or found[0] in ("/people", "/personal")
            if source.before(found.start(), 1).isalnum() and not may_be_nested:
                continue
            segments = _segments(source, found.end())
            name = next((one for one in segments if not _BETWEEN.fullmatch(one[1])), None)
            if not name or not _is_login(name[1], vocabulary):
                continue
            is_own = pattern == _SHARED or _OWN_FOLDER.match(source.text, name.end())
            if is_own and not _is_software_or_url(source, found.start()):
                yield from _user(source, name.span(1), "paths")
    for found in source.find_in_words(_IN_HOME):
        folder, _, owner = source.before(found.start(), 40).rpartition("/")
        if folder[-1:].isalnum() and _is_login(owner, vocabulary):
            yield from _user(source, (found.start() - len(owner), found.start()), "paths")


def _above_checkouts(source: SearchText, vocabulary: Container[str]) -> Iterator[Span]:
    for found in source.find_in_words(_CHECKOUT):
        path = _path_before(source, found.start())
        folder, _, owner = path.rpartition("/")
        is_absolute = re.search(r"(?:\A|[=(\[]|-[IL])/\w", folder)
        is_elsewhere = re.search(r"(?i)/(?:home|users?|usr|envs)\b|-packages/|://", folder + "/")
        if is_absolute and not (is_elsewhere or is_public(owner)) and _is_login(owner, vocabulary):
            yield from _user(source, (found.start() - len(owner), found.start()), "paths")


def _at_hosts(source: SearchText) -> Iterator[Span]:
    """`user@host` is also a product of matrices, a metric, a version and a symbol."""
    kali = source.find(rf"\?{_NAME}") if "㉿" in source.text else ()
    for found in (*source.find(rf"@{_NAME}", "@"), *kali):
        rest = source.after(found.end(), 200)
        looks_like_prompt = _PROMPT_REST.match(rest)
        before = source.before(found.start(), 200)
        is_remote = _REMOTE_REST.match(rest) or _REMOTE_COMMAND.search(before)
        user = (looks_like_prompt or is_remote) and re.search(r"(?:[\w.-]+|name!)\Z", before[-33:])
        if not user or source.text[found.start()] not in "@㉿":
            continue
        lead = before[: -len(user[0])]
        is_prompt = looks_like_prompt and not re.search("[A-Za-z]", _BEFORE_PROMPT.sub("", lead))
        if (is_prompt or is_remote) and not lead.endswith(("/", "%", "\\")):
            if user[0] != "name!" and not lead.endswith(("$", ":")):
                place = found.start() - len(user[0]), found.start()
                yield from _user(source, place, "everywhere")
            yield from host_span(found.start(1), source.text[slice(*found.span(1))])
