"""Each package's origin and requirements, and the copy of it that wins an import."""

import re
from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from envsnap.model.software import Package, PackageOrigin
from envsnap.portable.facts.shipping import Facts
from envsnap.probes.part import Part, why_not
from envsnap.text import normalized_name

_SYSTEM_FOLDER = re.compile(r"/usr/(lib|lib64|share)/python[\d.]*/(dist|site)-packages")
_SYSTEM_INSTALLERS = ("rpm", "debian", "dpkg", "apk", "pacman")


def packages_part(said: Facts) -> Part:
    if "packages" not in said:
        return Part(unavailable={"packages": why_not(said, "packages")})
    part = Part()
    applies = _marker_test(said.get("markers", {}))
    from_conda = {normalized_name(package["name"]) for package in said.get("conda", ())}
    winners: dict[str, Package] = {}
    shadowed, plugins = [], []
    for copy in said["packages"]:
        name = normalized_name(copy["name"])
        if not copy["version"]:
            part.unavailable[f"packages.{name}"] = f"{copy['info']} does not give a version"
            continue
        changes = said.get("changes", {}).get(copy["info"], {})
        package = _package(copy, changes, name in from_conda)
        if name in winners:
            winner = winners[name]
            # Debian describes some packages twice, as an egg and as a wheel.
            if (package.version, package.location) != (winner.version, winner.location):
                shadowed.append(package)
            continue
        winners[name] = replace(package, requires=_requirements(copy["requires"], applies))
        plugins += [f"{plugin} ({name})" for plugin in copy["platform_plugins"]]
        if copy["damaged"]:
            reason = "its metadata is damaged, so this is from the name of its folder"
            part.inferred[f"packages.{name}"] = reason
        if "!" in changes:
            part.unavailable[f"packages.{name}.changed_files"] = changes["!"]
    part.fields.update(
        packages=tuple(winners[name] for name in sorted(winners)),
        packages_complete=True,
        shadowed_packages=tuple(shadowed),
        platform_plugins=tuple(plugins),
    )
    return part


def _package(copy: Facts, changes: Facts, conda_has_it: bool) -> Package:
    origin = _origin(copy, conda_has_it)
    direct = copy["direct_url"] if origin in ("git", "url") else {}
    return Package(
        name=normalized_name(copy["name"]),
        version=copy["version"],
        origin=origin,
        url=changes.get("url") or _string(direct, "url"),
        commit=changes.get("commit") or _string(direct.get("vcs_info"), "commit_id"),
        location=copy["checkout"] or copy["folder"],
        changed_files=tuple(changes.get("changed_files", ())),
        subdirectory=changes.get("subdirectory") or _string(direct, "subdirectory"),
    )


def _string(mapping: object, key: str) -> str | None:
    value = mapping.get(key) if isinstance(mapping, dict) else None
    return value if isinstance(value, str) else None


def _origin(copy: Facts, conda_has_it: bool) -> PackageOrigin:
    installer = copy["installer"]
    if copy["checkout"]:
        return "editable"
    # First, since conda's packages keep the direct_url.json of the machine that built them.
    if installer == "conda" or (conda_has_it and not installer):
        return "conda"
    if installer in _SYSTEM_INSTALLERS:
        return "system"
    if _SYSTEM_FOLDER.fullmatch(copy["folder"]) and installer not in ("pip", "uv"):
        return "system"
    if _string(copy["direct_url"].get("vcs_info"), "vcs") == "git":
        return "git"
    if _string(copy["direct_url"], "url"):
        return "url"
    return "local-version" if "+" in copy["version"] else "index"


def _marker_test(environment: dict[str, str]) -> Callable[[str], bool]:
    @cache
    def applies(marker: str) -> bool:
        from packaging.markers import Marker

        try:
            return Marker(marker).evaluate(environment | {"extra": ""})
        except (ValueError, KeyError):
            return False

    return applies


def _requirements(lines: list[str], applies: Callable[[str], bool]) -> tuple[str, ...]:
    split = (line.partition(";") for line in lines)
    return tuple(spec.strip() for spec, _, marker in split if not marker or applies(marker.strip()))
