"""How soon `show`, `verify`, `diff` and `--help` answer, and how large a bundle is."""

import random
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import ENVSNAP, Figure, median, run
from envsnap.bundle.keys import throwaway_key
from envsnap.model.software import Package
from tests.support.recordings import LOG, bundled, machine, packages, recording

TARGET_SECONDS = 0.3
USUAL_BUNDLE_BYTES = 200_000


def measure(scratch: Path) -> Iterator[Figure]:
    python = median(partial(run, [sys.executable, "-c", "pass"]))
    baseline = f"{python.seconds:.2f} s (Python starting)"

    def timed(what: str, *arguments: object, usual: bool = True) -> Figure:
        cost = median(partial(run, [ENVSNAP, *arguments], {"ENVSNAP_CONFIG_DIR": str(scratch)}))
        measured = f"{cost.seconds:.2f} s, {cost.peak_mb:.0f} MB"
        if not usual:
            return Figure(what, measured, baseline)
        return Figure(
            what, measured, baseline, f"{TARGET_SECONDS} s", cost.seconds <= TARGET_SECONDS
        )

    yield timed("`--help`", "--help")
    for scale in (1, 10):
        path, usual = _bundle(scratch / f"{scale}.zst", scale), scale == 1
        size, what = path.stat().st_size, f"{160 * scale:,} packages, {2_000 * scale:,} log lines"
        target = ("under 200 kB", size < USUAL_BUNDLE_BYTES) if usual else ("", None)
        yield Figure(f"bundle size, {what}", f"{size / 1000:.0f} kB", "", *target)
        yield timed(f"`show`, {what}", "show", path, usual=usual)
        yield timed(f"`verify`, {what}", "verify", path, usual=usual)
        yield timed(f"`diff`, {what}", "diff", path, path, usual=False)


def _bundle(path: Path, scale: int) -> Path:
    """Each package requires the six before it, as diagnosis checks every requirement."""
    chance = random.Random(0)
    more = tuple(
        Package(f"lib{n}", f"1.{n}", requires=tuple(f"lib{m}>=1.{m}" for m in range(n)[-6:]))
        for n in range(160 * scale)
    )
    log = "".join(
        f"(APIServer pid=1) INFO 05-12 01:{n // 60 % 60:02}:{n % 60:02} [loggers.py:127] "
        f"Avg generation throughput: {chance.uniform(0, 900):.1f} tokens/s, "
        f"Running: {chance.randrange(64)} reqs, KV cache usage: {chance.random():.1%}\n"
        for n in range(2_000 * scale)
    )
    nodes = (machine(packages=packages() + more),)
    return bundled(recording(LOG + log, machines=nodes), path, throwaway_key())
