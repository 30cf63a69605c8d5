"""Running envsnap as a user does."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

ENVSNAP = str(Path(sys.executable).with_name("envsnap"))


def envsnap(*arguments, env=None, expect=None, **options):
    """Run envsnap to its end. `env` adds to the environment; `expect` is the exit code."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("text", True)
    done = subprocess.run(
        [ENVSNAP, *map(str, arguments)],
        env=os.environ | (env or {}),
        capture_output=True,
        **options,
    )
    assert expect in (None, done.returncode), f"{done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def shown(bundle):
    return json.loads(envsnap("show", bundle, "--json", expect=0).stdout)


def wait_until(condition, seconds=120):
    """Poll. The limit only ends a test that is broken, so it is far above any honest wait."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
