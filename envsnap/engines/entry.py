"""Finds the program that a command really starts, behind `env`, `uv run`, `torchrun` and such."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from envsnap.engines.names import word_set
from envsnap.engines.shell import assignment

_PYTHON = re.compile(r"(?:i?python|pypy)(?:\d(?:\.\d+)?t?)?(?:\.exe)?")
_SHELLS = ("sh", "bash", "dash", "zsh")
_SERVER_MODULES = {
    "vllm.entrypoints.openai.api_server": "vllm",
    "vllm.entrypoints.api_server": "vllm",
    "sglang.launch_server": "sglang",
}
_CLI_MODULES = {"vllm.entrypoints.cli.main": "vllm", "vllm.scripts": "vllm"}
_TOOL_MODULES = (
    *("vllm.entrypoints.openai.run_batch", "vllm.collect_env", "sglang.check_env"),
    *("sglang.bench_serving", "sglang.bench_one_batch", "sglang.bench_offline_throughput"),
)
_SUBCOMMANDS = ("serve", "bench", "run-batch", "chat", "complete", "collect-env")
_TORCHRUN_MODULES = ("torch.distributed.run", "torch.distributed.launch")
_TORCHRUN_SWITCHES = ("--standalone", "--no-python", "--run-path", "--use-env", "-m", "--module")
# Launchers that only set the scene. Any other may itself fetch or run code.
_PLAIN_LAUNCHERS = word_set("env nohup time exec nice stdbuf timeout setsid taskset numactl")
_OTHER_LAUNCHERS = word_set("""
    sudo uv uvx pipx poetry pdm pixi conda mamba micromamba srun mpirun mpiexec nsys ncu gdb strace
    compute-sanitizer accelerate deepspeed ray tini dumb-init
""")
# Launchers' options whose value may look like a program: `uv run --with vllm vllm serve`.
_TAKES_NAME = word_set("""
    --with --from --python -p -n --name --prefix --package -u --extra --group --project --directory
    -J --job-name --spec
""")


class Entry(NamedTuple):
    engine: str | None = None
    start: int = 1  # Where the program's own arguments begin.
    known: bool = False
    is_server: bool = False
    script: str | None = None
    shell_text_at: int | None = None  # The word that `sh -c` runs.
    variables: tuple[tuple[str, str], ...] = ()  # Set by `env`.
    processes: str = ""  # torchrun's, on each node.
    nodes: str = ""
    program_at: int = 0


def find_entry(argv: Sequence[str]) -> Entry:
    at, plain = _skip_launchers(argv)
    if at >= len(argv):
        return Entry()
    variables = tuple(filter(None, map(assignment, argv[:at])))
    entry = _program(argv, at)
    # A relative path names a file that came with the command, whatever it is called.
    installed = all(
        "/" not in word or _in_bin(word) for word in (argv[0], argv[at]) if "=" not in word
    )
    known = entry.known and plain and installed
    return entry._replace(known=known, variables=variables, program_at=at)


def _in_bin(path: str) -> bool:
    return bool(re.search(r"(?:^/|venv/)(?:.*/)?s?bin/[^/]+$", path)) and ".." not in path


def _name(word: str) -> str:
    return word.rpartition("/")[2]


def is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(_name(word)))


def _is_program(word: str) -> bool:
    name = _name(word)
    return (
        is_python(word) or name in ("vllm", "sglang", "torchrun", *_SHELLS) or name.endswith(".py")
    )


def _skip_launchers(argv: Sequence[str]) -> tuple[int, bool]:
    """The program's place, and whether all before it is harmless."""
    launchers = _PLAIN_LAUNCHERS | _OTHER_LAUNCHERS
    if not argv or not (assignment(argv[0]) or _name(argv[0]) in launchers):
        return 0, True
    plain = True
    for at, word in enumerate(argv):
        is_value = at > 0 and argv[at - 1] in _TAKES_NAME
        if not (is_value or assignment(word) or word.startswith("-")) and _is_program(word):
            return at, plain
        if word == "-m" and at > 0 and argv[at - 1] == "run":
            return at - 1, False
        plain = plain and bool(
            assignment(word)
            or (word in _PLAIN_LAUNCHERS or (at == 0 and _name(word) in _PLAIN_LAUNCHERS))
            or (at > 0 and argv[at - 1] == "-u")
            or re.fullmatch(r"-[a-zN]{1,2}[L\d]*|--[a-z-]+=[\d,-]+|[\d.,-]+[smhd]?", word)
            or (at < 2 and tuple(argv[:2]) == ("uv", "run"))
        )
    return len(argv), False


def _program(argv: Sequence[str], at: int) -> Entry:
    name = _name(argv[at])
    if name in ("vllm", "sglang"):
        return _subcommand(name, argv, at + 1)
    if is_python(name) or (name == "run" and at > 0):  # `uv run -m MODULE`
        return _python(argv, at + 1)
    if name == "torchrun":
        return _torchrun(argv, at + 1)
    if name in _SHELLS:
        return _shell(argv, at + 1)
    if name.endswith(".py"):
        return Entry("python", at + 1, script=argv[at])
    return Entry(start=at + 1, script=argv[at] if name.endswith(".sh") else None)


def _subcommand(engine: str, argv: Sequence[str], at: int) -> Entry:
    word = argv[at] if at < len(argv) else ""
    if word not in _SUBCOMMANDS:
        return Entry(engine, at, known=word in ("", "--version", "-v", "--help", "-h"))
    return Entry(engine, at + 1, known=True, is_server=word == "serve")


def _python(argv: Sequence[str], at: int) -> Entry:
    while at < len(argv) and argv[at].startswith("-") and argv[at] != "-":
        found = re.fullmatch(r"-[bBdEhiIOPqsSuvVx]*([cmWX])(.*)", argv[at], re.DOTALL)
        at += 1
        if not found:
            continue
        value = found[2]
        if not value and at < len(argv):
            value, at = argv[at], at + 1
        if found[1] == "c":
            return Entry("python", at)
        if found[1] == "m":
            return _module(value, argv, at)
    if at >= len(argv) or argv[at] == "-":
        return Entry("python", at + 1)
    if _name(argv[at]) in ("vllm", "sglang") and _in_bin(argv[at]):  # As `ps` shows a script.
        return _subcommand(_name(argv[at]), argv, at + 1)
    if _name(argv[at]) == "torchrun":
        return _torchrun(argv, at + 1)
    return Entry("python", at + 1, script=argv[at])


def _module(module: str, argv: Sequence[str], at: int) -> Entry:
    if module in _SERVER_MODULES:
        return Entry(_SERVER_MODULES[module], at, known=True, is_server=True)
    if module in _CLI_MODULES:
        return _subcommand(_CLI_MODULES[module], argv, at)
    if module in _TORCHRUN_MODULES and "torchrun" not in map(_name, argv[:at]):
        return _torchrun(argv, at)
    package = module.partition(".")[0]
    engine = package if package in ("vllm", "sglang") else "python"
    return Entry(engine, at, known=module in _TOOL_MODULES)


def _torchrun(argv: Sequence[str], at: int) -> Entry:
    options: dict[str, str] = {}
    while at < len(argv) and argv[at].startswith("-"):
        name, equals, value = argv[at].partition("=")
        name, at = name.replace("_", "-"), at + 1
        if not equals and name not in _TORCHRUN_SWITCHES and at < len(argv):
            value, at = argv[at], at + 1
        options[name] = value
    target = argv[at] if at < len(argv) else None
    if target and target not in _TORCHRUN_MODULES and {"-m", "--module"} & options.keys():
        entry = _module(target, argv, at + 1)
    else:
        entry = Entry("python", at + 1, script=target)
    processes = next((v for name, v in options.items() if name.startswith("--nproc")), "")
    return entry._replace(known=False, processes=processes, nodes=options.get("--nnodes", ""))


def _shell(argv: Sequence[str], at: int) -> Entry:
    inline = False
    while at < len(argv) and argv[at].startswith(("-", "+")):
        short = not argv[at].startswith("--")
        inline = inline or (short and "c" in argv[at])
        at += 2 if short and argv[at].endswith("o") else 1
    if at >= len(argv):
        return Entry(start=at)
    return Entry(start=at + 1, shell_text_at=at) if inline else Entry(start=at + 1, script=argv[at])
