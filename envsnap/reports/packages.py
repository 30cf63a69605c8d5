"""Reads lists of packages: collect_env's, `pip freeze`, `pip list`, `pip show` and conda's."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from envsnap.model.software import CondaPackage, Package, PackageOrigin
from envsnap.reports.paste import Line
from envsnap.text import normalized_name

_NAME = r"([A-Za-z\d_][\w.-]{0,99})"
_VERSION = r"(\d(?:[\w.+!]{0,99}\w)?)"
_PINNED = re.compile(
    rf"(?:[-+*•] )?{_NAME}(?:\[[\w,-]{{1,80}}\])? ?===? ?{_VERSION}(?:\s{{1,40}}[;#(\\].*)?$"
)
_DIRECT = re.compile(rf"{_NAME} @ (\S{{1,2000}})$|-e (\S{{1,2000}})$")
_EDITABLE = re.compile(rf"# Editable [\w ]{{1,60}} \({_NAME}=={_VERSION}\)")
_COLUMNS = re.compile(
    rf"{_NAME}\s{{1,200}}{_VERSION}(?:\s{{1,200}}(\S{{1,300}}))?(?:\s{{1,200}}(\S{{1,300}}))?$"
)
_EXPORTED = re.compile(rf"(?:- )?{_NAME}={_VERSION}=([\w.]{{1,80}})$")
_HEADER = re.compile(r"Package\s{1,200}Version|#\s{1,4}Name\s{1,200}Version|# packages in environ")
_WHEEL = re.compile(rf"/[\w.]{{1,100}}-{_VERSION}-[^/]{{1,200}}\.whl")
# One of these makes even a single line a list, as after `pip list | grep vllm`.
_TELLING = ("vllm", "sglang", "torch", "transformers")
# `python -V` and its like print a line of the same shape.
_NO_PACKAGES = ("python", "cuda", "ubuntu", "driver", "version")
_MAX_PACKAGES = 5000


@dataclass
class Listing:
    """The first mention of a package stands, and pip's comes before conda's."""

    pip: dict[str, Package] = field(default_factory=dict)
    conda: dict[str, CondaPackage] = field(default_factory=dict)
    unversioned: list[str] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)
    places: set[int] = field(default_factory=set)

    def add(
        self, name: str, version: str, origin: PackageOrigin | None = None, **more: str
    ) -> None:
        name = normalized_name(name)
        if len(self.pip) < _MAX_PACKAGES and re.fullmatch(_VERSION, version) and name[0] != "-":
            origin = origin or ("local-version" if "+" in version else None)
            package = Package(name, version, origin, more.get("url"), more.get("commit"))
            self.pip.setdefault(name, package)

    def add_conda(self, name: str, version: str, build: str | None, channel: str | None) -> None:
        if len(self.conda) < _MAX_PACKAGES:
            self.conda.setdefault(name, CondaPackage(name, version, build, channel))

    def packages(self) -> tuple[Package, ...]:
        found = {}
        for listed in self.conda.values():
            name = normalized_name(listed.name)
            if name != "python" and name[0] != "-":
                found[name] = Package(name, listed.version, None if _from_pip(listed) else "conda")
        return tuple(package for _, package in sorted((found | self.pip).items()))

    def conda_packages(self) -> tuple[CondaPackage, ...]:
        return tuple(listed for listed in self.conda.values() if not _from_pip(listed))


def _from_pip(listed: CondaPackage) -> bool:
    return listed.channel in ("pypi", "<pip>", "<develop>") or listed.build in ("pypi_0", "<pip>")


def read_listed(lines: Iterable[str], listing: Listing) -> None:
    """collect_env's `[pip3]` and `[conda]` lines."""
    for line in lines:
        tag, _, text = line.partition("] ")
        if pinned := _PINNED.match(text.strip()):
            listing.add(pinned[1], pinned[2])
        elif row := _COLUMNS.match(text.strip()):
            if tag == "[conda":
                listing.add_conda(row[1], row[2], row[3], row[4])
            else:
                listing.add(row[1], row[2])


def read_lists(lines: Sequence[Line], skipped: Sequence[bool], listing: Listing) -> None:
    """Every other list. Lines that only look like one are told apart by their company."""
    run: list[int] = []
    for at, line in enumerate([*lines, Line("end of text")]):
        text = line.text.strip()
        if not text:
            continue
        free = at < len(lines) and not skipped[at] and len(text) < 2200
        if free and _is_entry(text):
            run.append(at)
            continue
        if run:
            _read_run([lines[place].text.strip() for place in run], run, listing)
            run = []
        if free and text.startswith("Name: "):
            _read_shown([line.text.strip() for line in lines[at : at + 3]], listing)


def _is_entry(text: str) -> bool:
    patterns = (_PINNED, _COLUMNS, _DIRECT, _EDITABLE, _EXPORTED, _HEADER)
    return any(pattern.match(text) for pattern in patterns) or not text.strip("-# ")


def _read_shown(rows: list[str], listing: Listing) -> None:
    found = re.match(rf"Name: {_NAME}\n{{1,2}}Version: {_VERSION}$", "\n".join(rows), re.MULTILINE)
    if found:
        listing.add(found[1], found[2])
        listing.kinds.append("pip show")


def _read_run(rows: list[str], places: list[int], listing: Listing) -> None:
    headed = any(_HEADER.match(row) for row in rows)
    found, previous = Listing(), ""
    for row in rows:
        _read_row(row, previous, headed, found)
        previous = row
    names = found.pip.keys() | found.conda.keys()
    if not names or not (
        headed
        or len(names) > 2
        or {"pip freeze", "conda list"} & {*found.kinds}
        or names & {*_TELLING}
    ):
        return
    for name, package in found.pip.items():
        listing.pip.setdefault(name, package)
    listing.conda = found.conda | listing.conda
    listing.unversioned += found.unversioned
    listing.kinds += dict.fromkeys(found.kinds)
    listing.places.update(places)


def _read_row(row: str, previous: str, headed: bool, found: Listing) -> None:
    if pinned := _PINNED.match(row):
        if "." in pinned[2] or len(pinned[2]) > 7 or found.pip:  # Not `x == 1`.
            found.add(pinned[1], pinned[2])
            found.kinds.append("pip freeze")
    elif editable := _EDITABLE.match(row):
        found.add(editable[1], editable[2], "editable")
    elif direct := _DIRECT.match(row):
        if not _EDITABLE.match(previous):
            _read_direct(direct[1], direct[2] or direct[3], found)
    elif exported := _EXPORTED.match(row):
        found.add_conda(exported[1], exported[2], exported[3], None)
        found.kinds.append("conda list")
    elif (columns := _COLUMNS.match(row)) and (headed or "." in columns[2]):
        name, version, third, fourth = columns.groups()
        is_path = third and re.match(r"/|[A-Z]:\\", fourth or third)
        if not third or is_path or third.isdigit():
            if name.lower() not in _NO_PACKAGES:
                found.add(name, version, "editable" if is_path else None)
                found.kinds.append("pip list")
        elif headed or re.search(r"_\d|<pip>", third):
            found.add_conda(name, version, third, fourth)
            found.kinds.append("conda list")


def _read_direct(name: str | None, url: str, found: Listing) -> None:
    """A package from an address has a version only when that names a wheel."""
    egg = re.search(rf"#egg={_NAME}", url)
    name = name or (egg[1] if egg else url.rstrip("/").rpartition("/")[2][:100])
    wheel = _WHEEL.search(url.replace("%2B", "+"))
    if wheel:
        found.add(name, wheel[1], "url", url=url)
    else:
        commit = re.search(r"@([\da-f]{7,40})\b", url)
        found.unversioned.append(
            normalized_name(name) + (f" (commit {commit[1]})" if commit else "")
        )
