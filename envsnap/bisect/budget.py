"""Keeps the environments that a search builds within a disk budget."""

from envsnap.replay.cache import file_stats
from envsnap.replay.environment.build import discard, stored_site
from envsnap.replay.environment.spec import EnvironmentSpec


class DiskBudget:
    """Only what this search built is counted and removed. Shared files count once."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._built: list[tuple[EnvironmentSpec, dict[int, int]]] = []

    def count(self, spec: EnvironmentSpec) -> None:
        """Add a new environment, and remove the oldest until the rest fit."""
        if folder := stored_site(spec):
            self._built.append((spec, {stat.st_ino: stat.st_size for stat in file_stats(folder)}))
        while self._built and self._spent() > self._most_bytes:
            discard(self._built.pop(0)[0])

    def _spent(self) -> int:
        sizes = {inode: size for _, files in self._built for inode, size in files.items()}
        return sum(sizes.values())
