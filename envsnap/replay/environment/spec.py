"""What to install, and what has been installed."""

from pathlib import Path

from envsnap.model.record import Record
from envsnap.model.software import CondaPackage
from envsnap.replay.row import Row


class Pin(Record, frozen=True):
    """A validated package. With none of the sources set, it comes from the default index."""

    name: str
    version: str
    index_url: str | None = None
    url: str | None = None  # A wheel or an sdist; with `commit`, a git repository.
    commit: str | None = None
    build: bool = False  # It must be built from source, in a container.


class EnvironmentSpec(Record, frozen=True):
    python: str  # An exact version.
    pins: tuple[Pin, ...] = ()
    conda: tuple[CondaPackage, ...] = ()
    patches: dict[str, bytes] = {}  # Files to replace, by path below site-packages.
    rows: tuple[Row, ...] = ()  # For the plan.


class Environment(Record, frozen=True):
    """Folders in the cache. They share files with other environments: mount them read-only."""

    python: str
    python_dir: Path  # Holds bin/python3, and works wherever it is mounted.
    site_dir: Path  # The packages, as `uv pip install --target` lays them out.
