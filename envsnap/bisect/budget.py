"""Keeps the environments that a search builds within a disk budget."""

import re
from pathlib import Path

from envsnap.files import cache_dir
from envsnap.replay.cache import entry_path, file_stats
from envsnap.replay.environment.build import discard_site, site_key, stored_site
from envsnap.replay.environment.spec import EnvironmentSpec
from envsnap.replay.host import free_disk_bytes
from envsnap.text import normalized_name

_LISTED_SIZE = re.compile(rb",(\d{1,12})\r?$", re.MULTILINE)


class DiskBudget:
    """Only what this search built is counted and removed. Shared files count once.

    `ledger` is a file that lists those environments, so that a resumed search counts them too.
    """

    def __init__(self, most_bytes: int, ledger: Path | None = None) -> None:
        self._most_bytes, self._ledger = most_bytes, ledger
        keys = ledger.read_text().split() if ledger and ledger.exists() else []
        # Oldest first; the size of each file, by inode.
        self._built = {key: _sizes(key) for key in keys if _site(key).is_dir()}

    def make_room(self, spec: EnvironmentSpec) -> None:
        """Call it before a new environment is built."""
        newest = next(filter(self._built.get, reversed(self._built)), None)
        self._evict(_replaced_bytes(_site(newest), spec) if newest else 0)
        self._built[site_key(spec)] = {}
        if self._ledger:
            self._ledger.write_text("\n".join(self._built))

    def count(self, spec: EnvironmentSpec) -> None:
        """Measure a new environment, which may be larger than was foreseen."""
        if stored_site(spec):
            self._built[site_key(spec)] = _sizes(site_key(spec))
        self._evict(0)

    def _evict(self, needed: int) -> None:
        while self._built and needed > self._room():
            oldest = next(iter(self._built))
            del self._built[oldest]
            discard_site(oldest)

    def _room(self) -> int:
        sizes = {inode: size for files in self._built.values() for inode, size in files.items()}
        return min(self._most_bytes - sum(sizes.values()), free_disk_bytes(cache_dir()))


def _site(key: str) -> Path:
    return entry_path("environments", key)


def _sizes(key: str) -> dict[int, int]:
    return {stat.st_ino: stat.st_size for stat in file_stats(_site(key))}


def _replaced_bytes(site: Path, spec: EnvironmentSpec) -> int:
    """Indexes do not state unpacked sizes, so a package is taken to be as large as its last one."""
    staying = {(pin.name, pin.version) for pin in spec.pins}
    total = 0
    for record in site.glob("*.dist-info/RECORD"):
        name, _, version = record.parent.stem.partition("-")
        if (normalized_name(name), version) not in staying:
            total += sum(map(int, _LISTED_SIZE.findall(record.read_bytes())))
    return total
