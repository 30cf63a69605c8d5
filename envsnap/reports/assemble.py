"""Puts what was found in a report together, and says what was read, inferred or missing."""

import re

from msgspec.structs import replace

from envsnap.engines.containers import DEFAULT_SHM_BYTES
from envsnap.engines.names import ENGINES
from envsnap.engines.signs import logged_version
from envsnap.engines.variables import is_recorded
from envsnap.model.box import Box, Cgroup, Container, Space
from envsnap.model.run import Checkpoint, Command, Engine
from envsnap.model.snapshot import LOG_MEMBER, Recording, Report, Snapshot
from envsnap.reports.blame import blamed_flags, needed_variables, tried_settings
from envsnap.reports.environment import EnvironmentBlock
from envsnap.reports.failed_command import FailedCommand, failed_command
from envsnap.reports.gpus import logged_gpus
from envsnap.reports.log import PastedLog
from envsnap.reports.machine import read_machine, version_in
from envsnap.reports.manifests import IN_MANIFEST
from envsnap.reports.named_model import named_model
from envsnap.reports.named_versions import printed_version, said_versions
from envsnap.reports.outline import Outline
from envsnap.version import __version__

_VERSION_LABELS = {"vllm": "vLLM Version", "sglang": "SGLang Version"}
_CORE = ("transformers", "triton", "numpy", "ray", "xformers", "flashinfer", "flashinfer-python")
_SETS_SHM = re.compile(r"^(?:shm-size|ipc|pod) |/dev/shm|^\S+ \$")
_NO_VALUE = re.compile(r"true|(?:.*/)?\$\{?\w+\}?/?|\$?[{<\[][^/]*")
_STANDS_IN = re.compile(r"(?i)(?:^|/)x{3,}/?$|path[/_]to[/_](?:\w*model\w*|weights)?/?$")
_SGLANGS = ("/sglang/srt/", "#running-req: ", "Scheduler hit an exception")
_SAID = "from the reporter's words"


def assemble(outline: Outline, log: PastedLog) -> tuple[Recording, dict[str, str]]:
    """The report's recording, and all the variables that its text sets."""
    run, block, packages = log.failing_run, outline.environment, outline.packages
    command = failed_command(outline, run, log.lead_up)
    inferred = {"command.argv": "; ".join(command.guesses)} if command.guesses else {}
    environ = block.variables | command.env
    for variable, value in needed_variables(outline.prose).items():
        if variable not in environ:
            environ[variable] = value
            inferred[f"command.env.{variable}"] = "the reporter's words say that it is needed"
    env = {name: value for name, value in environ.items() if is_recorded(name)}

    _add_other_packages(outline, inferred)
    engine, works_on = _engine(outline, command, run, inferred)
    if engine.name and engine.version:
        packages.add(engine.name, engine.version)
    machine = read_machine(outline, run, env, _box(command, block, run, inferred))
    is_complete = outline.summary.package_count == len(machine.packages)
    members = {LOG_MEMBER: log.text.encode(errors="replace")} if log.text else {}
    if command.script:
        members[command.script.member] = command.code.encode(errors="replace")
    read = [block.kind if block.fields or block.listed else None, *packages.kinds, command.source]
    missing = {
        "command.argv": not command.argv and "the report has no command, and no log that gives one",
        "engine.version": not engine.version and "the report does not give it",
        "engine.model": not engine.model and "the report does not give it",
        "failure": not (log.text or log.failure) and "the report has no traceback or log",
    }
    model = engine.model or ""
    is_local = model.startswith(("/", ".", "~")) or model.count("/") > 1
    snapshot = Snapshot(
        origin="import",
        envsnap_version=__version__,
        command=Command(
            argv=command.argv,
            env=env,
            env_names=tuple(sorted(environ.keys() - env.keys())),
            exit_code=log.failure.exit_code if log.failure else None,
        ),
        engine=engine,
        checkpoint=Checkpoint(model, engine.arguments.get("revision"), is_local) if model else None,
        machines=(replace(machine, packages_complete=is_complete),),
        failure=log.failure,
        files=(command.script,) if command.script else (),
        report=Report(
            read=tuple(dict.fromkeys(filter(None, (*read, log.text and "log")))),
            missing_code=tuple(command.missing),
            works_on=works_on,
            blamed=blamed_flags(command.argv, outline.prose),
            tried=tried_settings(outline.prose),
        ),
        unavailable={name: reason for name, reason in missing.items() if reason},
        inferred=inferred,
    )
    return Recording(snapshot, members), environ


def _add_other_packages(outline: Outline, inferred: dict[str, str]) -> None:
    """Add to the outline's packages those that its environment or its sentences name."""
    block, packages = outline.environment, outline.packages
    for name, version in block.versions.items():
        if block.kind == "SGLang check_env" or name.lower() in _CORE:
            packages.add(name, version)
    labels = {"torch": "PyTorch version", "vllm-ascend": "vLLM Ascend Version"}
    for name, label in (labels | (_VERSION_LABELS if block.is_printed else {})).items():
        packages.add(name, version_in(block.fields.get(label, "")) or "")
    for name, spelling in (("torch", "(?:py)?torch"), ("transformers", "transformers")):
        said = said_versions(outline.prose, (), spelling).failing
        if said and not packages.version_of(name):
            packages.add(name, said)
            inferred[f"packages.{name}"] = _SAID


def _engine(
    outline: Outline, command: FailedCommand, run: str, inferred: dict[str, str]
) -> tuple[Engine, tuple[str, ...]]:
    """The engine that failed, and its versions that are said to work. Guesses go to `inferred`."""
    block, announced, text = outline.environment, logged_version(run), "\n".join(outline.rows)
    if command.engine in _VERSION_LABELS:
        name, is_sure = command.engine, True
    elif block.kind == "SGLang check_env" or any(sign in run for sign in _SGLANGS):
        name, is_sure = "sglang", True
    elif announced or "/vllm/" in run or block.kind == "vLLM collect_env":
        name, is_sure = "vllm", True
    else:
        name = outline.subject
        is_sure = not command.argv and {name} == {one for one in ENGINES if one in text.lower()}
    listed = version_in(block.fields.get(_VERSION_LABELS[name], ""))
    stated = listed or version_in(block.elsewhere.get(_VERSION_LABELS[name], ""))
    prose = outline.prose if is_sure or name in text.lower() else []
    said = said_versions(prose, outline.rows, name)
    image = command.container.image if command.container else ""
    evidence = (  # The best first, each with what it is unless a tool listed it.
        (listed if block.is_printed else None, None),
        (outline.packages.version_of(name), None),
        (announced if name == "vllm" else None, "from the log"),
        (printed_version(image, name), "from the image's tag"),
        (printed_version(run, name), "from a path or a message in the log"),
        (stated not in said.working and stated, "typed by the reporter, not printed by a tool"),
        (said.failing, _SAID),
    )
    version, guess = next(((found, why) for found, why in evidence if found), (None, None))
    if guess:
        inferred["engine.version"] = guess
    arguments = outline.summary.arguments | command.arguments
    model = arguments.get("model")
    if not model or _NO_VALUE.fullmatch(model):
        model = None
    if model is None or _STANDS_IN.search(model):
        named = named_model(run, text.replace(model or "\0", ""), outline.prose)
        inferred |= {"engine.model": "named in the text, but not by the command"} if named else {}
        model = named or model
    built = f"{block.fields.get('vLLM Version')} {version}"
    commit = re.search(r"(?:git sha: |@|\+g)([\da-f]{7,40})\b", built)
    engine = Engine(
        name=name if is_sure or version else "python" if command.argv else None,
        version=version,
        model=model,
        commit=commit[1] if commit else None,
        arguments=arguments,
        logged_version=announced,
        logged_gpus=logged_gpus(run),
    )
    # Of the version that failed, "works" is said of some other use, unless another one fails.
    is_contrasted = said.failing not in (None, version)
    return engine, tuple(one for one in said.working if one != version or is_contrasted)


def _box(
    command: FailedCommand, block: EnvironmentBlock, log: str, inferred: dict[str, str]
) -> Box:
    run = command.container
    platform = block.fields.get("Python platform")
    image = run.image if run else block.fields.get("Container image")
    shm = run and run.shm_bytes
    # Only a whole command line shows the default: a manifest's volumes are not read.
    is_whole = command.source != IN_MANIFEST and not command.guesses
    if run and is_whole and not any(_SETS_SHM.search(" ".join(option)) for option in run.options):
        shm = DEFAULT_SHM_BYTES
        inferred["box.shm"] = "the container's command sets no --shm-size or --ipc"
    return Box(
        container=Container(image=image) if image else None,
        wsl="microsoft" in platform.lower() if platform else ("WSL is detected" in log or None),
        shm=Space(shm) if shm else None,
        cgroup=Cgroup(memory_limit_bytes=run.memory_bytes) if run and run.memory_bytes else None,
    )
