"""What `--with` asks for, and the wheel that grants it."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envsnap.replay.environment import direct, find, vllm_builds
from envsnap.replay.environment.errors import IndexDown, NotInstallable
from envsnap.replay.environment.pages import name_and_version
from envsnap.replay.environment.selection import NEVER_INSTALLED, Lookup
from envsnap.replay.environment.spec import Archive, Pin
from envsnap.replay.environment.wheels import installable, parse_version
from envsnap.replay.errors import Refused
from envsnap.text import normalized_name

_COMMIT = re.compile(r"(?:vllm\s*(?:===?|@)\s*)?([0-9a-f]{7,40})", re.IGNORECASE)
_FORMS = "Write PKG, PKG==VERSION, a wheel's path, or vllm==COMMIT."


class Wish(NamedTuple):
    name: str
    version: Version | None = None
    within: SpecifierSet | None = None
    extras: frozenset[str] = frozenset()
    commit: str | None = None
    file: Path | None = None


def _parse(text: str) -> Wish:
    if of_commit := _COMMIT.fullmatch(text):
        return Wish("vllm", commit=of_commit[1].lower())
    if text.endswith(".whl") and Path(text).is_file():
        named = name_and_version(Path(text).name)
        if named and parse_version(named[1]):
            return Wish(named[0], Version(named[1]), file=Path(text).absolute())
    with suppress(InvalidRequirement):
        asked = Requirement(text)
        if not (asked.url or asked.marker or text.endswith(".whl")):
            clauses = list(asked.specifier)
            is_exact = len(clauses) == 1 and clauses[0].operator in ("==", "===")
            version = parse_version(clauses[0].version) if is_exact else None
            name = normalized_name(asked.name)
            return Wish(name, version, asked.specifier, frozenset(asked.extras))
    raise Refused(f"--with {text} is not understood", _FORMS)


def parse_wish(text: str) -> Wish:
    wish = _parse(text.strip())
    if wish.name in NEVER_INSTALLED:
        raise Refused(f"a replay never installs {wish.name}")
    return wish


def variant_of(pin: Pin | None) -> str | None:
    """Which special build it is, such as "cu128"."""
    version = parse_version(pin.version) if pin else None
    if pin is None or version is None:
        return None
    if pin.name == "vllm":
        return vllm_builds.parse_build(version).variant
    return find.torch_variant(version)


def same_build(name: str, version: Version, like: Pin | None, lookup: Lookup) -> Pin | None:
    """`version` in the special build of `like`, so that one thing changes at a time."""
    variant = variant_of(like)
    if like is None or variant is None or version.local:
        return None
    try:
        return find.exact(name, Version(f"{version}+{variant}"), lookup)
    except IndexDown:
        if like.index_url:
            raise
        return None  # It came from a folder or a mirror, so this machine may never reach there.


def _newest(wish: Wish, lookup: Lookup) -> Version:
    versions = list(installable(lookup.catalog.files(wish.name), lookup.target))
    fitting = list((wish.within or SpecifierSet()).filter(v for v in versions if not v.local))
    if not fitting:
        what = f"no release of {wish.name}{wish.within or ''} has a wheel"
        raise NotInstallable(f"{what} for Python {lookup.target.minor}")
    return max(fitting)


def grant(wish: Wish, current: Pin | None, lookup: Lookup) -> Pin:
    """Exactly what was asked for: the maintainer's choice gets no substitute."""
    if wish.file:
        wheel = Archive(wish.file.name, str(wish.version), wish.file.as_uri())
        return Pin(wish.name, wheel.version, url=wheel.url, archive=wheel)
    if wish.commit:
        return vllm_builds.commit_wheel(wish.commit, variant_of(current), lookup)
    version = wish.version or _newest(wish, lookup)
    if current and not current.url and parse_version(current.version) == version:
        return current
    build = vllm_builds.parse_build(version)
    if wish.name == "vllm" and build.commit:
        return vllm_builds.commit_wheel(build.commit, build.variant, lookup)
    pin = same_build(wish.name, version, current, lookup) or find.exact(wish.name, version, lookup)
    if pin is None and "source-builds" in lookup.allow:
        pin = direct.from_sdist(wish.name, version, lookup)
    if pin is None:
        why = find.why_missing(wish.name, version, lookup)
        raise NotInstallable(f"{wish.name} {version} cannot be installed: {why}")
    return pin
