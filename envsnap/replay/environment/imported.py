"""A pasted report lists a few packages. They are pinned, and the rest is inferred from them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date

from msgspec.structs import replace
from packaging.version import Version

from envsnap.model.machine import Machine
from envsnap.model.snapshot import Snapshot
from envsnap.model.software import Package
from envsnap.replay.environment.catalog import side_by_side
from envsnap.replay.environment.errors import NotInstallable
from envsnap.replay.environment.recorded import select_recorded
from envsnap.replay.environment.resolve import (
    Conflict,
    Question,
    locate,
    outside_wheels,
    pinned,
    resolve,
)
from envsnap.replay.environment.selection import LEFT_OUT, Lookup, Selection, package_field
from envsnap.replay.environment.spec import Pin
from envsnap.replay.environment.wheels import is_name, of_version, parse_version
from envsnap.replay.row import Row
from envsnap.text import normalized_name, one_line

_ENGINE_EXTRAS = {"vllm": (), "sglang": ("srt",)}  # SGLang's older releases serve only with it.
_OF_NOTE = ("vllm", "sglang", "torch", "transformers", "tokenizers", "triton", "numpy", "ray")
_ONLY_ON_CONDA = re.compile(r"pytorch(-cuda|-mutex)?|blas|cudatoolkit|magma-cuda\d+")
_NAMED_IN_PLAN = 8
_MOST_CONCESSIONS = 60


def _release(text: str | None) -> tuple[int, ...] | None:
    version = parse_version(text or "")
    return version.release if version else None


def listed_packages(snapshot: Snapshot, machine: Machine) -> tuple[list[Package], Row | None]:
    """The report's packages with its engine and torch, and a row if the log's engine differs."""
    packages = {p.name: p for p in machine.packages if not _ONLY_ON_CONDA.fullmatch(p.name)}
    torch = parse_version(machine.torch.version or "")
    if torch and "torch" not in packages:
        # torch reports a "+cu128" also when it came from the default index.
        packages["torch"] = Package("torch", str(torch) if torch.is_devrelease else torch.public)
    engine, name = snapshot.engine, snapshot.engine.name or ""
    if name not in _ENGINE_EXTRAS:
        return list(packages.values()), None
    stated = packages[name].version if name in packages else engine.version
    logged = engine.logged_version if parse_version(engine.logged_version or "") else None
    if logged and _release(stated) and _release(logged) != _release(stated):
        why = (
            f"the environment says {stated} and the log {logged}; the replay follows the log, "
            "where the failure is, and keeps the listed packages where that version allows"
        )
        packages[name] = Package(name, logged)
        return list(packages.values()), Row("engine.version", stated, logged, why, mention=True)
    # A package list can cut off the "+g3556a414" that names the commit.
    known = [text for text in (stated, engine.version, logged) if text and _release(text)]
    same = [text for text in known if Version(text).public == Version(known[0]).public]
    if same:
        fullest = max(same, key=lambda text: "+" in text)
        listed = packages.get(name) or Package(name, fullest)
        commit = engine.commit if Version(fullest).is_devrelease else None
        packages[name] = replace(listed, version=fullest, commit=listed.commit or commit)
    else:
        packages.pop(name, None)
    return list(packages.values()), None


def _uploaded(pin: Pin, lookup: Lookup) -> str:
    version = parse_version(pin.version)
    if version is None:
        return ""
    public = Version(version.public)
    files = lookup.catalog.files(pin.name, lambda known: any(a.uploaded for a in known))
    return min((a.uploaded[:10] for a in of_version(files, public) if a.uploaded), default="")


def _cutoff(snapshot: Snapshot, pins: Sequence[Pin], lookup: Lookup) -> tuple[str | None, str]:
    """The last day whose uploads count, and how the plan words that."""
    days = side_by_side(lambda pin: _uploaded(pin, lookup), pins)
    newest, name = max(zip(days, (pin.name for pin in pins), strict=True), default=("", ""))
    if pins and not newest:
        return None, "at their newest, since the index gives no release dates"
    with suppress(ValueError):
        day = date.fromisoformat(((snapshot.report and snapshot.report.date) or "")[:10])
        return day.isoformat(), f"as of {day}, the report's date"
    if newest:
        return newest, f"as of {newest}, when the newest listed package ({name}) was released"
    return None, "at their newest, since the report has no date and lists no package"


def _concede(question: Question, conflict: Conflict, rows: list[Row]) -> Question:
    """Ask for a little less. Listed versions never give way; what they ask of each other does."""
    words = re.findall(r"[A-Za-z0-9][\w.-]*", conflict.explanation)
    mentioned = list(dict.fromkeys(normalized_name(word.rstrip(".")) for word in words))
    roots = [n for n in mentioned if n in question.roots and n not in question.overrides]
    asked = re.findall(r"depends? on (?:one of:\s+)?([A-Za-z0-9][\w.-]*)", conflict.explanation)
    needed = {normalized_name(name.rstrip(".")) for name in asked}
    if clashing := [name for name in roots if name in needed]:
        kept = {name: question.roots[name] for name in clashing}
        return replace(question, overrides=question.overrides | kept)
    # uv's explanation starts from its cause.
    unlisted = [n for n in mentioned if n in needed and n not in question.roots and is_name(n)]
    name = next((n for n in unlisted if n not in question.absent), None)
    if name is None:
        raise conflict
    if question.before and name not in question.undated:
        return replace(question, undated=(*question.undated, name))
    rows[:] = [row for row in rows if row.field != package_field(name)]
    if name not in question.overrides:
        why = "inferred; no version with a wheel satisfies all that ask for it"
        rows.append(Row(package_field(name), None, None, why, gap=True))
        return replace(question, overrides=question.overrides | {name: name})
    why = "a listed package needs it, but it has no wheel here"
    rows.append(Row(package_field(name), None, LEFT_OUT, why, gap=True))
    overrides = {other: text for other, text in question.overrides.items() if other != name}
    return replace(question, overrides=overrides, absent=(*question.absent, name))


def _solve(question: Question, selection: Selection, lookup: Lookup) -> dict[str, str]:
    rows: list[Row] = []
    for _ in range(_MOST_CONCESSIONS):
        try:
            versions = resolve(question, lookup)
        except Conflict as conflict:
            question = _concede(question, conflict, rows)
            continue
        for row in rows:
            name = row.field.partition(".")[2]
            selection.rows.append(replace(row, replayed=versions.get(name, LEFT_OUT)))
        selection.conflicting |= question.overrides.keys()
        selection.absent |= set(question.absent)
        for name in sorted(question.overrides.keys() & question.roots.keys()):
            why = "kept as listed, though another package asks for a different version"
            selection.rows.append(Row(package_field(name), versions[name], versions[name], why))
        return versions
    raise NotInstallable("the report's packages conflict in too many ways to be resolved")


def _summary(listed: int, inferred: dict[str, Pin], when: str) -> Row:
    names = sorted(inferred, key=lambda name: (name not in _OF_NOTE, name))
    named = ", ".join(f"{name} {inferred[name].version}" for name in names[:_NAMED_IN_PLAN])
    more = f" and {len(names) - _NAMED_IN_PLAN} more" if names[_NAMED_IN_PLAN:] else ""
    why = f"inferred {when}: {named}{more}" if names else "the listed packages need no others"
    replayed = f"{listed} listed, {len(names)} inferred"
    return Row("packages", "a partial list", replayed, why, mention=bool(names))


def select_imported(
    snapshot: Snapshot, packages: Sequence[Package], mismatch: Row | None, lookup: Lookup
) -> Selection:
    """With a `mismatch`, the list is of another environment than the log, so it is a preference."""
    selection = select_recorded(packages, lookup)
    pins, engine = selection.pins, snapshot.engine.name or ""
    wheels = {name: pin for name, pin in pins.items() if not pin.build}
    roots = {
        name: pinned(pin, _ENGINE_EXTRAS.get(name, ()))
        for name, pin in wheels.items()
        if name == engine or not mismatch
    }
    undated = tuple(wheels)
    if engine in _ENGINE_EXTRAS and all(package.name != engine for package in packages):
        roots[engine] = engine
    day, when = _cutoff(snapshot, list(wheels.values()), lookup)
    question = Question(
        roots,
        preferred={name: pin.version for name, pin in wheels.items()},
        absent=tuple(p.name for p in packages if p.name not in wheels and is_name(p.name)),
        wheels=outside_wheels(wheels.values()),
        before=day and f"{day}T23:59:59Z",
        undated=undated if not mismatch else (engine,),
    )
    versions = _solve(question, selection, lookup) if roots else {}
    new = {
        name: version
        for name, version in versions.items()
        if name not in pins or (name not in roots and pins[name].version != version)
    }
    inferred = {name: replace(pin, inferred=True) for name, pin in locate(new, lookup).items()}
    for name in sorted(inferred.keys() & pins.keys()):
        selection.drop_rows(name)
        listed = next(one_line(p.version, 60) for p in packages if p.name == name)
        why = f"inferred: the log's {engine} needs another version"
        selection.rows.append(Row(package_field(name), listed, new[name], why))
    if engine in inferred:
        why = f"inferred: the report does not say which version ran, so it is the newest {when}"
        selection.rows.append(Row(package_field(engine), None, new[engine], why, gap=True))
    summary = _summary(len(pins.keys() - inferred.keys()), inferred, when)
    selection.rows[:0] = [summary, *([mismatch] if mismatch else [])]
    pins.update(inferred)
    return selection
