"""What capture costs its command: delay, throughput, memory and idle CPU."""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.harness import ENVSNAP, Figure, run
from envsnap.bundle.read import read_bundle
from envsnap.portable.server import is_healthy
from tests.support import toy_server
from tests.support.cli import free_port, wait_until

# Writes so many MB with a failure in the middle, and notes how long the writing took.
FLOOD = r"""
import sys, time
line = "(APIServer pid=7) INFO 05-12 01:48:%02d [loggers.py:127] Engine 000: step %06d, all well\n"
block = "".join(line % (n % 60, n) for n in range(12000)).encode()[:1_000_000]
block = block[: block.rfind(b"\n")].ljust(999_999) + b"\n"
failure = b'''EngineCore encountered a fatal error.
Traceback (most recent call last):
  File "core.py", line 1, in step
KeyError: 'the middle'
'''
megabytes, start = int(sys.argv[1]), time.perf_counter()
for number in range(megabytes):
    sys.stdout.buffer.write(block + failure if number == megabytes // 2 else block)
sys.stdout.flush()
open(sys.argv[2], "w").write(str(time.perf_counter() - start))
sys.exit(1)
"""


def measure(scratch: Path) -> Iterator[Figure]:
    yield _delay(scratch)
    for megabytes in (100, 1000):
        yield from _flood(scratch, megabytes)
    yield _usual_bundle(scratch)
    for options in ([], ["--stall", "60"], ["--stall", "60", "--record-requests"]):
        yield _idle(scratch, options)


def capturing(scratch: Path, *options: str) -> list[str]:
    (scratch / "bundle.zst").unlink(missing_ok=True)
    return [ENVSNAP, "capture", "-o", str(scratch / "bundle.zst"), *options, "--"]


@contextlib.contextmanager
def serving(command: list[str], port: int, **options: object) -> Iterator[psutil.Process]:
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen([*command, "--port", str(port)], **quiet, **options) as process:
        try:
            wait_until(lambda: is_healthy(port), 900)
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


def _delay(scratch: Path) -> Figure:
    def delay(before: list[str]) -> float:
        start = time.time()
        done = subprocess.run([*before, "date", "+%s.%N"], capture_output=True, check=True)
        return float(done.stdout) - start

    bare = statistics.median(delay([]) for _ in range(7))
    wrapped = statistics.median(delay(capturing(scratch)) for _ in range(7))
    what = "delay before the captured command starts"
    return Figure(what, f"{wrapped:.3f} s", f"{bare:.3f} s unwrapped", "0.2 s", wrapped <= 0.2)


def _flood(scratch: Path, megabytes: int) -> Iterator[Figure]:
    note = scratch / "seconds"
    command = [sys.executable, "-c", FLOOD, str(megabytes), str(note)]
    run(["sh", "-c", '"$@" | cat', "-", *command])
    bare = megabytes / float(note.read_text())
    cost = run([*capturing(scratch), *command], expect=1)
    rate = megabytes / float(note.read_text())
    what = f"output through capture, {megabytes:,} MB"
    yield Figure(what, f"{rate:.0f} MB/s", f"{bare:.0f} MB/s through cat", "200 MB/s", rate >= 200)
    failure = read_bundle((scratch / "bundle.zst").read_bytes()).recording.snapshot.failure
    found = failure is not None and "the middle" in failure.message
    yield Figure(
        f"memory for a {megabytes:,} MB log",
        f"{cost.peak_mb:.0f} MB, root cause {'found' if found else 'lost'}",
        target="150 MB",
        met=found and cost.peak_mb < 150,
    )


def _usual_bundle(scratch: Path) -> Figure:
    run([*capturing(scratch), sys.executable, "-c", FLOOD, "1", scratch / "seconds"], expect=1)
    size = (scratch / "bundle.zst").stat().st_size / 1000
    return Figure("bundle of a run with a 1 MB log", f"{size:.0f} kB", "", "200 kB", size < 200)


def _idle(scratch: Path, options: list[str], seconds: int = 10) -> Figure:
    def used() -> float:
        helpers = [p for p in envsnap.children() if p.cmdline()[1:2] != [toy_server.PATH]]
        return sum(sum(process.cpu_times()[:4]) for process in (envsnap, *helpers))

    command = [*capturing(scratch, *options), sys.executable, toy_server.PATH]
    with serving(command, free_port()) as envsnap:
        time.sleep(6)  # The probes run once, at the start.
        before = used()
        time.sleep(seconds)
        percent = (used() - before) / seconds * 100
    what = f"supervising an idle server {' '.join(options)}".strip()
    return Figure(what, f"{percent:.1f}% of a core", target="1%", met=percent < 1)
