"""Finding the root cause in a large log, beside one regular expression run over each line."""

import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import Figure
from envsnap.failure.root_cause import root_cause

PREFIX = "(EngineCore_DP0 pid=71) {} 05-12 01:48:42 [core.py:72] "
CHATTER = (
    '(APIServer pid=1) INFO:     127.0.0.1:4100 - "POST /v1/completions HTTP/1.1" 200 OK\n' * 9
)
CHATTER += PREFIX.format("INFO") + "Running: 3 reqs, GPU KV cache usage: 1.2%\n"
TRACEBACK = "".join(
    f"{PREFIX.format('ERROR')}{line}\n"
    for line in (
        "Traceback (most recent call last):",
        *('  File "/opt/lib/vllm/core.py", line 9, in step', "    self.run()") * 10,
        "KeyError: 'q_proj'",
    )
)
SHAPES = {
    "a server's log with one failure in its middle": CHATTER,
    "one huge line with a failure in its middle": "token " * 100,
    "nothing but tracebacks": TRACEBACK,
}


def scan_lines(log: str) -> object:
    error = re.compile(r"\b\w+(?:Error|Exception): ")
    return [line for line in log.splitlines() if error.search(line)]


def seconds(work: Callable[[str], object], log: str) -> float:
    start = time.perf_counter()
    assert work(log)
    return time.perf_counter() - start


def measure(scratch: Path) -> Iterator[Figure]:
    root_cause(TRACEBACK)  # Compiles the patterns.
    for shape, filler in SHAPES.items():
        times = []
        for megabytes in (2, 20):
            half = filler * (megabytes * 500_000 // len(filler))
            log = f"{half}\n{TRACEBACK}{half}"
            times.append(seconds(root_cause, log))
            linear = times[-1] < 20 * times[0]
            yield Figure(
                f"root cause: {shape}, {megabytes} MB",
                f"{times[-1]:.2f} s",
                f"{seconds(scan_lines, log):.2f} s for a regex over each line",
                *(("linear growth", linear) if len(times) > 1 else ()),
            )
