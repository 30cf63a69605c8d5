"""Which installed versions break what other installed packages require."""

import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from envsnap.failure.marks import marked_lines
from envsnap.model.machine import Machine
from envsnap.model.software import Package
from envsnap.text import normalized_name

_REQUIREMENT = re.compile(r"(\w[\w.-]{0,200}) ?(?:\[[^\]]{0,200}\])? ?\(?([<>=!~][^;)]{0,300})")

# As `pip install` and `pip check` word it.
_PIP_SAYS = re.compile(
    r"([\w.-]{1,100}) (\d\S{0,60}) (?:requires|has requirement) (\S{1,300}?)(?:; .{0,200})?, "
    r"but you have ([\w.-]{1,100}) (\d[\w.+]{0,60}(?<!\.))"
)
_MOST_LOGGED = 50


class Conflict(NamedTuple):
    needer: Package
    needed: Package
    wanted: str  # A range, such as ">=4.55,<5".

    @property
    def advice(self) -> str:
        requirement = shlex.quote(self.needed.name + self.wanted)
        return f"Install a version that fits: pip install {requirement}"

    def __str__(self) -> str:
        return (
            f"{self.needer.name} {self.needer.version} requires {self.needed.name}{self.wanted}, "
            f"but {self.needed.version} is installed"
        )


def conflicts(machine: Machine, needers: Iterable[Package]) -> Iterator[Conflict]:
    installed = {package.name: package for package in machine.packages}
    for needer in needers:
        for requirement in needer.requires:
            found = _REQUIREMENT.match(requirement)
            if not found or "extra" in requirement.partition(";")[2]:
                continue
            needed, wanted = installed.get(normalized_name(found[1])), found[2].replace(" ", "")
            if needed and not _satisfies(needed.version, wanted):
                yield Conflict(needer, needed, wanted)


def logged_conflicts(machine: Machine, log: str) -> list[Conflict]:
    """Those that pip reported, unless the listed packages show that it has changed since."""
    found = []
    for start, end in islice(marked_lines(log, (", but you have ",)), _MOST_LOGGED):
        said = _PIP_SAYS.search(log, start, min(end, start + 1000))
        if said and (requirement := _REQUIREMENT.match(said[3])):
            pair = [Package(normalized_name(said[at]), said[at + 1]) for at in (1, 4)]
            listed = [machine.package(one.name) or one for one in pair]
            if [one.version for one in listed] == [one.version for one in pair]:
                found.append(Conflict(pair[0], pair[1], requirement[2]))
    return list(dict.fromkeys(found))


def _satisfies(version: str, wanted: str) -> bool:
    """A local part such as +cu128 is no conflict, and what cannot be read is no evidence."""
    version, wanted = version.partition("+")[0], re.sub(r"\+[\w.]+", "", wanted)
    if wanted == f"=={version}":
        return True
    from packaging.specifiers import SpecifierSet
    from packaging.version import Version

    try:
        parsed, allowed = Version(version), SpecifierSet(wanted)
    except ValueError:
        return True
    # A nightly or a vendor's build of a release stands for that release.
    return allowed.contains(parsed, prereleases=True) or allowed.contains(parsed.base_version)
