"""Puts what was found in a report together, and says what was read, inferred or missing."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from envsnap.engines.containers import DEFAULT_SHM_BYTES
from envsnap.engines.signs import logged_version
from envsnap.engines.variables import is_recorded
from envsnap.model.box import Box, Cgroup, Container, Space
from envsnap.model.run import Checkpoint, Command, Engine, IncludedFile
from envsnap.model.snapshot import LOG_MEMBER, Recording, Report, Snapshot
from envsnap.reports import prose
from envsnap.reports.environment import Environment
from envsnap.reports.logged import logged_gpus, logged_model, read_logged
from envsnap.reports.machine import read_machine, version_in
from envsnap.reports.manifests import IN_MANIFEST
from envsnap.reports.outline import Outline
from envsnap.reports.output import Output
from envsnap.reports.own import Stated
from envsnap.reports.packages import Listing
from envsnap.reports.recover import Recovered, recover
from envsnap.version import __version__

_VERSION_LABELS = {"vllm": "vLLM Version", "sglang": "SGLang Version"}
_CORE = ("transformers", "triton", "numpy", "ray", "xformers", "flashinfer", "flashinfer-python")


def assemble(outlines: Sequence[Outline], output: Output) -> tuple[Recording, dict[str, str]]:
    """The recording, and all the variables that the text sets."""
    log = output.log
    sentences = [line for outline in outlines for line in outline.prose]
    block, other_blocks = _environment(outlines)
    listing = _listing(outlines, block)
    logged = read_logged(log)
    recovered = recover(outlines, logged, output.ran)
    inferred = {"command.argv": "; ".join(recovered.guesses)} if recovered.guesses else {}

    environ = block.variables | recovered.env
    for variable, value in prose.stated_variables(sentences).items():
        if variable not in environ:
            environ[variable] = value
            inferred[f"command.env.{variable}"] = "the reporter's words say that it is needed"
    env = {name: value for name, value in environ.items() if is_recorded(name)}

    name = _engine_name(recovered, block, listing, log) or (logged.engine if logged else None)
    announced = logged_version(log)
    version, guess = _engine_version(name, block, listing, announced, recovered, sentences)
    if guess:
        inferred["engine.version"] = guess
    if name and version:
        listing.add(name, version)
    stated = outlines[0].stated if outlines else Stated()
    recovered.arguments = stated.arguments | recovered.arguments
    model = recovered.arguments.get("model") or stated.model
    model = model or (logged.arguments.get("model") if logged else None) or logged_model(log)
    engine = Engine(
        name=name,
        version=version,
        model=model,
        commit=_commit(block.fields.get("vLLM Version", ""), version),
        arguments=recovered.arguments,
        logged_version=announced,
        logged_gpus=logged_gpus(log),
    )

    rows = [row for outline in outlines for row in outline.rows]
    box = _box(recovered, block, log)
    if _has_default_shm(recovered):
        box = replace(box, shm=Space(DEFAULT_SHM_BYTES))
        inferred["box.shm"] = "the container's command sets no --shm-size or --ipc"
    machine = read_machine(block, listing, rows, log, env, box)
    machine = replace(machine, packages_complete=stated.package_count == len(machine.packages))
    members = {LOG_MEMBER: log.encode(errors="replace")} if log else {}
    files = []
    if recovered.script:
        path, text, why = recovered.script
        files.append(IncludedFile(path, "files/script.py", why))
        members[files[0].member] = text.encode(errors="replace")
    read = [block.kind if block.fields or block.listed else None, *listing.kinds, recovered.source]
    snapshot = Snapshot(
        origin="import",
        envsnap_version=__version__,
        command=Command(
            argv=recovered.argv,
            env=env,
            env_names=tuple(sorted(environ.keys() - env.keys())),
            exit_code=output.failure.exit_code if output.failure else None,
        ),
        engine=engine,
        checkpoint=_checkpoint(model, recovered),
        machines=(machine,),
        failure=output.failure,
        files=tuple(files),
        report=Report(
            read=tuple(dict.fromkeys(filter(None, (*read, log and "log")))),
            missing_code=tuple(recovered.missing),
            left_out=("a second environment: only the first is read",) if other_blocks else (),
        ),
        unavailable=_unavailable(recovered, engine, output),
        inferred=inferred,
    )
    return Recording(snapshot, members), environ


def _environment(outlines: Sequence[Outline]) -> tuple[Environment, bool]:
    """The first printed block, or else all that was typed; and whether another was printed."""
    blocks = [block for outline in outlines for block in outline.environments]
    if printed := [block for block in blocks if block.is_printed]:
        return printed[0], len(printed) > 1
    typed = Environment()
    for block in reversed(blocks):
        typed.fields |= {
            name: text for name, text in block.fields.items() if re.search(r"\d", text)
        }
        typed.gpus |= block.gpus
        typed.versions |= block.versions
    return typed, False


def _listing(outlines: Sequence[Outline], block: Environment) -> Listing:
    listing = Listing()
    holder = [o for o in outlines if any(one is block for one in o.environments)]
    for outline in (*holder, *outlines):
        listing.pip = outline.listing.pip | listing.pip
        listing.conda = outline.listing.conda | listing.conda
        listing.kinds += outline.listing.kinds
        listing.unversioned += [
            n for n in outline.listing.unversioned if n not in listing.unversioned
        ]
    for name, version in block.versions.items():
        if block.kind == "SGLang check_env" or name.lower() in _CORE:
            listing.add(name, version)
    also = {"torch": "PyTorch version", "vllm-ascend": "vLLM Ascend Version"}
    for name, label in also.items():
        if stated := version_in(block.fields.get(label, "")):
            listing.add(name, stated)
    if block.is_printed:
        for name, label in _VERSION_LABELS.items():
            if stated := version_in(block.fields.get(label, "")):
                listing.add(name, stated)
    return listing


def _engine_name(
    recovered: Recovered, block: Environment, listing: Listing, log: str
) -> str | None:
    if recovered.engine in _VERSION_LABELS:
        return recovered.engine
    if block.kind == "SGLang check_env" or "/sglang/srt/" in log:
        return "sglang"
    if logged_version(log) or "/vllm/" in log:
        return "vllm"
    names = {package.name for package in listing.packages()}
    found = (
        name
        for name, label in _VERSION_LABELS.items()
        if name in names or version_in(block.fields.get(label, ""))
    )
    return next(found, "python" if recovered.argv else None)


def _engine_version(
    name: str | None,
    block: Environment,
    listing: Listing,
    announced: str | None,
    recovered: Recovered,
    sentences: Sequence[str],
) -> tuple[str | None, str | None]:
    """The best evidence for it, and what that was unless a tool listed it."""
    if name not in _VERSION_LABELS:
        return None, None
    stated = version_in(block.fields.get(_VERSION_LABELS[name], ""))
    listed = next((package.version for package in listing.packages() if package.name == name), None)
    image = recovered.container.image if recovered.container else ""
    tag = re.search(rf"/{name}(?:-openai)?:v(\d+\.\d+\.\d+(?:\.\d+|\.post\d+|rc\d+)?)", image)
    evidence = (
        (stated if block.is_printed else None, None),
        (listed, None),
        (announced if name == "vllm" else None, "from the log"),
        (tag[1] if tag else None, "from the image's tag"),
        (stated, "typed by the reporter, not printed by a tool"),
        (prose.stated_version(sentences, name), "from the reporter's words"),
    )
    return next((pair for pair in evidence if pair[0]), (None, None))


def _commit(stated: str, version: str | None) -> str | None:
    found = re.search(r"(?:git sha: |@|\+g)([\da-f]{7,40})\b", f"{stated} {version}")
    return found[1] if found else None


def _box(recovered: Recovered, block: Environment, log: str) -> Box:
    run = recovered.container
    platform = block.fields.get("Python platform")
    image = run.image if run else block.fields.get("Container image")
    return Box(
        container=Container(image=image) if image else None,
        wsl="microsoft" in platform.lower() if platform else ("WSL is detected" in log or None),
        shm=Space(run.shm_bytes) if run and run.shm_bytes else None,
        cgroup=Cgroup(memory_limit_bytes=run.memory_bytes) if run and run.memory_bytes else None,
    )


def _has_default_shm(recovered: Recovered) -> bool:
    """Only a whole command line shows it: a manifest's volumes are not read."""
    run = recovered.container
    if run is None or recovered.source == IN_MANIFEST or recovered.guesses:
        return False
    return not any(
        name in ("shm-size", "ipc", "pod") or "/dev/shm" in value or value.startswith("$")
        for name, value in run.options
    )


def _checkpoint(model: str | None, recovered: Recovered) -> Checkpoint | None:
    if not model:
        return None
    is_local = model.startswith(("/", ".", "~")) or model.count("/") > 1
    return Checkpoint(model, recovered.arguments.get("revision"), is_local)


def _unavailable(recovered: Recovered, engine: Engine, output: Output) -> dict[str, str]:
    reasons = {
        "command.argv": not recovered.argv
        and "the report has no command, and no log that gives one",
        "engine.version": not engine.version and "the report does not give it",
        "engine.model": not engine.model and "the report does not give it",
        "failure": not output.log and "the report has no traceback or log",
    }
    return {name: reason for name, reason in reasons.items() if reason}
