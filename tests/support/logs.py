"""Logs for the root-cause tests: written here, or printed by real programs."""

import json
import re
import subprocess
import sys
import textwrap

from envsnap.model.run import Command
from envsnap.text import signal_name

SITE = "/opt/env/lib/python3.12/site-packages"


def traceback(error, *functions, source="step()", file="lib/core.py"):
    frames = "".join(
        f'  File "{SITE}/{file}", line {10 * number + 3}, in {function}\n    {source}\n'
        for number, function in enumerate(functions or ("<module>", "work"))
    )
    return f"Traceback (most recent call last):\n{frames}{error}\n"


def prefixed(prefix, text):
    """`{n}` in the prefix counts the lines, as a clock would."""
    lines = enumerate(text.removesuffix("\n").split("\n"))
    return "".join(f"{prefix.replace('{n}', f'{n % 60:02}')}{line}\n" for n, line in lines)


def _each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.split("\n"))


PREFIXES = {
    "vllm": "\x1b[1;36m(Worker_TP3 pid=77)\x1b[0;0m ",
    "lost-escape": "\ufffd[1;36m(EngineCore_DP0 pid=9)\ufffd[0;0m ",
    "rank": "[rank12]: ",
    "ray": "(RayWorkerWrapper pid=31, ip=192.0.2.4) ",
    "slurm": " 3: ",
    "compose": "inference-1  | ",
    "compose-name": "vllm  | ",
    "kubectl": "[pod/llm-7d9f/server] 2026-03-01T09:00:{n}.123456789Z ",
    "cri": "2026-03-01T09:00:{n}.5+01:00 stderr F ",
    "journald": "Mar  1 09:00:{n} box python[412]: ",
    "journald-iso": "2026-03-01T09:00:{n}+0100 box python[412]: ",
    "mpi": "[1,2]<stderr>:",
    "quoted": "> ",
    "quoted-twice": "> > ",
    "indented": "    ",
    "unknown": "{job 12 @ 09h{n}} node-a :: ",
}
FORMS = {
    **{name: lambda text, p=prefix: prefixed(p, text) for name, prefix in PREFIXES.items()},
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "collapsed": _each_line(lambda line: re.sub(r"[ \t]+", " ", line).strip()),
    "no-blank-lines": lambda text: re.sub(r"\n\n+", "\n", text),
    "double-spaced": lambda text: text.replace("\n", "\n\n"),
    "docker-json": _each_line(lambda line: json.dumps({"log": line + "\n", "stream": "stderr"})),
    "thread": lambda text: (
        "It used to end in a ValueError: bad luck, I think.\n\n```text\n"
        f"{text}\n```\n\nAny ideas?\n\n[helper]\n\nIt was Killed for me once. Try again.\n"
    ),
}


def run_program(folder, source, *arguments, name="program.py"):
    """A real Python's output, and how it ended."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(textwrap.dedent(source))
    done = subprocess.run(
        [sys.executable, "-u", "-X", "faulthandler", str(folder / name), *arguments],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={"PYTHONUTF8": "1"},
    )
    code = done.returncode
    signal = signal_name(-code) if code < 0 else None
    command = Command(exit_code=128 - code if signal else code, signal=signal, ending="exited")
    return done.stdout.decode(), command
