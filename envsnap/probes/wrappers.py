"""Seeing through what stands before Python in a command: env, uv run, shebangs and the like."""

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

# For each: the options that take a value, and how many plain words come before the command.
_PREFIXES = {
    "exec": ("", 0),
    "nohup": ("", 0),
    "setsid": ("", 0),
    "tini": ("", 0),
    "dumb-init": ("", 0),
    "time": ("-f -o", 0),
    "nice": ("-n", 0),
    "ionice": ("-c -n", 0),
    "stdbuf": ("-i -o -e", 0),
    "timeout": ("-s -k --signal --kill-after", 1),
    "taskset": ("", 1),
    "prlimit": ("", 0),
    "numactl": ("-N -m -C -i -p --cpunodebind --membind --physcpubind --interleave", 0),
}
_UV_VALUES = (
    "-p --python --project --directory --with -w --with-editable --with-requirements --extra "
    "--group --only-group --no-group --package --env-file --index --index-url --extra-index-url "
    "--default-index --find-links -f --cache-dir --config-file --color --index-strategy "
    "--resolution --prerelease --exclude-newer --link-mode"
)
# Some are written in Python, but theirs is not the Python of the command that they run.
_RUNNERS = ("conda", "mamba", "poetry", "pipenv", "pipx", "pdm", "hatch", "tox", "nox")
_SHELLS = ("sh", "bash", "dash", "zsh")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
# pip and uv write this where the path of Python is too long for a shebang, or has spaces.
_TRAMPOLINE = re.compile(r"""'''exec' (.+) "\$0" "\$@\"""")


class Launch(NamedTuple):
    argv: tuple[str, ...]
    env: dict[str, str]
    cwd: str


def which(program: str, launch: Launch) -> str | None:
    """The program's path, with links left alone: a link is what makes a virtual environment."""
    folders = [""] if "/" in program else launch.env.get("PATH", os.defpath).split(os.pathsep)
    paths = (os.path.normpath(os.path.join(launch.cwd, folder, program)) for folder in folders)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def unwrap(launch: Launch, is_python: Callable[[str], bool]) -> Launch:
    """Peel wrappers off until Python is first, or something that cannot be seen through."""
    for _ in range(12):
        if not launch.argv or is_python(launch.argv[0]):
            break
        try:
            inner = _peel(launch)
        except (OSError, ValueError):  # An unreadable script, or unbalanced quotes.
            break
        if inner is None:
            break
        launch = inner
    return launch


def _options(words: Sequence[str], with_value: str) -> tuple[dict[str, str], tuple[str, ...]]:
    """The leading options, and the words after them."""
    options, rest = {}, list(words)
    while rest and rest[0].startswith("-"):
        name, equals, value = rest.pop(0).partition("=")
        if name == "--":
            break
        options[name] = rest.pop(0) if not equals and rest and name in with_value.split() else value
    return options, tuple(rest)


def _peel(launch: Launch) -> Launch | None:
    name, words = os.path.basename(launch.argv[0]), launch.argv[1:]
    if name == "env":
        return _peel_env(launch)
    if name == "uv":
        return _peel_uv(launch)
    if name in _SHELLS:
        return _peel_shell(launch)
    if name in _PREFIXES:
        with_value, operands = _PREFIXES[name]
        return launch._replace(argv=_options(words, with_value)[1][operands:])
    return None if name in _RUNNERS else _peel_shebang(launch)


def _peel_env(launch: Launch) -> Launch:
    words, env, cwd = list(launch.argv[1:]), dict(launch.env), launch.cwd
    while words and (words[0].startswith("-") or "=" in words[0]):
        word = words.pop(0)
        name, equals, value = word.partition("=")
        if not word.startswith("-"):
            env[name] = value
        elif word in ("-", "-i", "--ignore-environment"):
            env = {}
        elif word.startswith("-S"):
            words[:0] = shlex.split(word[2:] or (words.pop(0) if words else ""))
        elif name in ("-u", "--unset", "-C", "--chdir") and (equals or words):
            value = value if equals else words.pop(0)
            if name in ("-u", "--unset"):
                env.pop(value, None)
            else:
                cwd = os.path.normpath(os.path.join(cwd, value))
    return Launch(tuple(words), env, cwd)


def _peel_shell(launch: Launch) -> Launch | None:
    """Only `sh -c` with one plain command. What a script starts is found once it runs."""
    options, rest = _options(launch.argv[1:], "-o")
    if list(options) not in (["-c"], ["-ec"], ["-e", "-c"]) or not rest:
        return None
    if re.search(r"[;&|$`<>\n]", re.sub(r"'[^']*'", "", rest[0])):
        return None
    words = shlex.split(rest[0])
    assigns = bool(words and _ASSIGNMENT.match(words[0]))
    return launch._replace(argv=("env", *words) if assigns else tuple(words))


def _peel_uv(launch: Launch) -> Launch | None:
    before, rest = _options(launch.argv[1:], _UV_VALUES)
    if rest[:1] != ("run",):
        return None
    after, command = _options(rest[1:], _UV_VALUES)
    options = before | after
    if not command or any(
        o.startswith(("--with", "-w", "--isolated", "--script")) for o in options
    ):
        return None  # uv makes an environment for this run.
    cwd = os.path.normpath(os.path.join(launch.cwd, options.get("--directory", "")))
    prefix = _uv_environment(options, launch.env, cwd)
    if prefix is None or not (prefix / "bin/python").exists():
        return None
    if "-m" in options or "--module" in options:
        command = ("python", "-m", *command)
    elif command[0].endswith(".py"):
        if b"# /// script" in Path(cwd, command[0]).read_bytes():
            return None
        command = ("python", *command)
    path = f"{prefix}/bin{os.pathsep}{launch.env.get('PATH', '')}"
    return Launch(command, launch.env | {"PATH": path, "VIRTUAL_ENV": str(prefix)}, cwd)


def _uv_environment(options: Mapping[str, str], env: Mapping[str, str], cwd: str) -> Path | None:
    start = Path(cwd, options.get("--project", ""))
    folders = [start, *start.parents]
    active = Path(cwd, env["VIRTUAL_ENV"]) if env.get("VIRTUAL_ENV") else None
    project = next((folder for folder in folders if (folder / "pyproject.toml").exists()), None)
    if project and "--no-project" not in options and not (active and "--active" in options):
        return project / env.get("UV_PROJECT_ENVIRONMENT", ".venv")
    if chosen := options.get("--python") or options.get("-p"):
        path = Path(cwd, chosen)
        return path if path.is_dir() else path.parent.parent if path.is_file() else None
    return active or next((f / ".venv" for f in folders if (f / ".venv").is_dir()), None)


def _peel_shebang(launch: Launch) -> Launch | None:
    script = which(launch.argv[0], launch)
    if script is None:
        return None
    with open(script, "rb") as file:
        head = os.fsdecode(file.read(4096))
    if not head.startswith("#!"):
        return None
    if trampoline := _TRAMPOLINE.search(head):
        beside = shlex.quote(os.path.dirname(os.path.realpath(script)))
        interpreter = shlex.split(re.sub(r'"\$\(dirname .*\)"', lambda _: beside, trampoline[1]))
    else:
        interpreter = head[2:].partition("\n")[0].strip().split(None, 1)
    return launch._replace(argv=(*interpreter, script, *launch.argv[1:]))


def python_options(
    words: Sequence[str], env: Mapping[str, str], cwd: str
) -> tuple[tuple[str, ...], str | None]:
    """Of Python's arguments: the flags that change sys.path, and what comes first on it."""
    flags, rest, first = [], list(words), cwd
    while rest:
        word = rest.pop(0)
        if word.startswith("--"):
            continue
        if not word.startswith("-"):
            script = os.path.realpath(os.path.join(cwd, word))
            first = script if os.path.isdir(script) else os.path.dirname(script)
            break
        letters, takes_value, value = (*re.split(r"([cmXW])", word[1:], maxsplit=1), "", "")[:3]
        flags += [f"-{letter}" for letter in letters if letter in "IEsSP"]
        if word == "-" or takes_value in ("c", "m"):
            break
        if takes_value and not value:
            rest = rest[1:]
    safe = "-I" in flags or "-P" in flags or (env.get("PYTHONSAFEPATH") and "-E" not in flags)
    return tuple(flags), None if safe else first
