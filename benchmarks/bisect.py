"""How many runs a search takes, and envsnap's own time a step once the wheels are cached."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import ENVSNAP, Figure, run
from tests.support.index import serving
from tests.support.reporter import Reporter


def measure(scratch: Path) -> Iterator[Figure]:
    for count in (16, 160):
        with serving() as index:
            os.environ.update(index.env)
            for number in range(count + 1):
                code = "raise KeyError('bug')" if number > count // 3 else ""
                index.add("demo", f"1.{number}", {"demo.py": f"{code}\n# {number} of {count}"})
            reporter = Reporter(scratch / str(count)).install(f"demo==1.{count}")
            bundle = reporter.capture("import demo")
            search = [ENVSNAP, "bisect", str(bundle), "--good", "demo==1.0", "--yes", "--json"]
            search += ["--runtime", "venv", "--fresh"]
            run(search)
            # The wheels stay cached, but each step links its environment anew.
            environments = Path(os.environ["ENVSNAP_CACHE_DIR"], "environments")
            subprocess.run(["rm", "-r", environments], check=True)
            start = time.perf_counter()
            found = subprocess.run(search, capture_output=True, check=True)
            seconds = time.perf_counter() - start
        runs, most = json.loads(found.stdout)["runs"], math.ceil(math.log2(count)) + 2
        bare = run([sys.executable, "-c", "pass"]).seconds
        what = f"bisect over {count} releases"
        yield Figure(
            f"{what}: runs", str(runs), f"{count} in turn", f"{most} or fewer", runs <= most
        )
        step = seconds / runs
        baseline = f"{bare:.2f} s for the bare command"
        yield Figure(f"{what}: time a step", f"{step:.2f} s", baseline, "under 3 s", step < 3)
