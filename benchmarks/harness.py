"""What the benchmarks share: a figure, and timing a process."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

ENVSNAP = str(Path(sys.executable).with_name("envsnap"))


class Figure(NamedTuple):
    what: str
    measured: str
    baseline: str = ""
    target: str = ""
    met: bool | None = None


class Cost(NamedTuple):
    seconds: float
    peak_mb: float  # Of its largest process.


def run(argv: Sequence[object], env: Mapping[str, str] | None = None, expect: int = 0) -> Cost:
    """One run, its output discarded."""
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(
            [str(word) for word in argv],
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != expect:
            errors.seek(0)
            said = errors.read().decode(errors="replace")[-2000:]
            raise RuntimeError(f"{argv} exited with {process.returncode}:\n{said}")
    return Cost(seconds, usage.ru_maxrss * 1024 / 1e6)


def median(once: Callable[[], Cost], rounds: int = 5) -> Cost:
    """The median time and the highest memory, after one run that warms the caches."""
    costs = [once() for _ in range(rounds + 1)][1:]
    return Cost(statistics.median(c.seconds for c in costs), max(c.peak_mb for c in costs))
