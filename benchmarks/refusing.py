"""How soon an input that is past a limit is refused, by a process with 200 MB of memory."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure
from tests.support.oversized import BUNDLES, TEXTS, under_the_cap

TARGET_SECONDS = 2


def measure(scratch: Path) -> Iterator[Figure]:
    for kind, inputs in (("bundles", BUNDLES), ("texts", TEXTS)):
        seconds = {name: _refusal(make(), scratch / "input") for name, make in inputs.items()}
        worst, best = max(seconds.values()), min(seconds.values())
        yield Figure(
            f"slowest refusal of {len(inputs)} oversized {kind}, within 200 MB",
            f"{worst:.2f} s",
            f"the quickest: {best:.2f} s",
            f"{TARGET_SECONDS} s",
            worst <= TARGET_SECONDS,
        )


def _refusal(data: bytes, path: Path) -> float:
    path.write_bytes(data)
    start = time.perf_counter()
    done = under_the_cap("show", path)
    seconds = time.perf_counter() - start
    if "oversized" not in done.stderr:
        raise RuntimeError(f"not refused:\n{done.stderr}")
    return seconds
