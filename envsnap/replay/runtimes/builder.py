"""Building a wheel from source, which runs a stranger's code, in a container."""

from collections.abc import Callable
from pathlib import Path

from envsnap.replay.environment.spec import Pin
from envsnap.replay.runtimes.interface import Runtime, Sandbox


def source_builder(runtime: Runtime, sandbox: Sandbox) -> Callable[[Pin, Path], None] | None:
    """None if this runtime has no container to build in."""
    return None
