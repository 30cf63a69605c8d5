"""The recorded command as the sandbox starts it, apart from where the reporter had installed it."""

import posixpath
import re
from collections.abc import Sequence

from envsnap.engines.entry import find_entry, is_python
from envsnap.engines.shell import assignment
from envsnap.model.software import Python
from envsnap.redact.placeholders import bind
from envsnap.replay.plan.paths import absolute

# Launchers that choose an environment or a machine. The sandbox is both already.
_RUNNERS = ("uv", "pipx", "poetry", "pdm", "pixi", "conda", "mamba", "micromamba")
_LAUNCHERS = (*_RUNNERS, "env", "uvx", "sudo", "srun", "taskset", "numactl", "nohup", "time")
# After any other option, a word may be that option's value.
_SWITCHES = (
    *("--", "-i", "-E", "-q", "--quiet", "--active", "--no-project", "--no-sync", "--frozen"),
    *("--locked", "--isolated", "--offline", "--no-capture-output", "--live-stream"),
)
_MOST_STAND_INS = 32
_PASSES_ON = b"""#!/bin/sh
IFS=:
for folder in $PATH; do
    found="$folder/${0##*/}"
    if [ -x "$found" ] && ! [ "$found" -ef "$0" ]; then exec "$found" "$@"; fi
done
echo "${0##*/}: command not found" >&2
exit 127
"""


def portable_argv(
    recorded: Sequence[str], cwd: str, files: dict[str, bytes], *, rebuilt: bool = True
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The command, and the variables that its launchers set.

    Not `rebuilt`: it runs in the recorded image, which has its programs where they were.
    """
    argv = [bind(word) for word in recorded]
    launchers = argv[: _program_at(argv)]
    argv = argv[len(launchers) :]
    # What stays in front, such as `timeout 9 env X=1`, sets no variable past the allow-list.
    kept = argv[: find_entry(argv).program_at]
    variables = dict(filter(None, map(assignment, launchers + kept)))
    argv = [word for word in kept if not assignment(word)] + argv[len(kept) :]
    if launchers and argv[0] == "run":  # uv run -m MODULE
        argv[0] = "python"
    elif "run" in launchers and argv[0].endswith(".py"):
        argv.insert(0, "python")
    return tuple(_in_new_environment(argv, cwd, files) if rebuilt else argv), variables


def _program_at(argv: Sequence[str]) -> int:
    """The place of the first word that belongs to no launcher that is replaced."""
    first = posixpath.basename(argv[0])
    if not (first in _LAUNCHERS or assignment(argv[0])):
        return 0
    if first in _RUNNERS and "run" not in argv:
        return 0
    known = find_entry(argv).program_at
    for at in range(1, known or len(argv)):
        word, before = argv[at], argv[at - 1]
        is_value = before.startswith("-") and "=" not in before and before not in _SWITCHES
        launches = posixpath.basename(word) in _LAUNCHERS or bool(assignment(word))
        launches = launches or (first in _RUNNERS and at <= argv.index("run"))
        if not (is_value or launches or re.match(r"[-\d]", word)):
            return at
    return known


def _in_new_environment(argv: list[str], cwd: str, files: dict[str, bytes]) -> list[str]:
    def installed(word: str) -> bool:
        return "bin/" in word and absolute(word, cwd) not in files and not word.endswith(".py")

    script = files.get(absolute(argv[0], cwd), b"") if "/" in argv[0] else b""
    if shebang := re.match(rb"#![ \t]*(\S[^\n]{0,255})", script):
        words = shebang[1].decode(errors="replace").split() or [""]
        if is_python(words[0]):
            return ["python", *words[1:], *argv]
        if "uv" in words:
            return ["python", *argv]
    if is_python(argv[0]):
        as_ps_shows_it = len(argv) > 1 and installed(argv[1])
        argv = argv[1:] if as_ps_shows_it else ["python", *argv[1:]]
    return [posixpath.basename(argv[0]), *argv[1:]] if installed(argv[0]) else argv


def stand_ins(python: Python, code: bytes) -> dict[str, bytes]:
    """For a script that names the reporter's environment, programs that lead to the rebuilt one."""
    if python.kind not in ("venv", "conda") or not (python.prefix or "").startswith("/"):
        return {}
    prefix = absolute(python.prefix or "")
    own = re.escape(posixpath.basename(prefix).encode(errors="replace"))
    named = re.findall(rb"(?:%b|\$\w{1,64}|\})\"?/bin/(\w[\w.-]{0,63})" % own, code)
    return {
        f"{prefix}/bin/{name.decode()}": b"deactivate() { :; }\n"
        if name == b"activate"
        else _PASSES_ON
        for name in sorted(set(named))[:_MOST_STAND_INS]
    }
