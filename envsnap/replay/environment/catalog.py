"""Looking packages up, in a way that asks an index nothing that it has answered before."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from packaging.version import Version

from envsnap.replay.cache import recall, remember
from envsnap.replay.environment import pages
from envsnap.replay.environment.child import Caps
from envsnap.replay.environment.errors import IndexDown
from envsnap.replay.environment.settings import read_settings, without_login
from envsnap.replay.environment.spec import Archive
from envsnap.replay.environment.wheels import Target, best_wheel, of_version

A = TypeVar("A")
B = TypeVar("B")
Enough = Callable[[Sequence[Archive]], object]
_AT_ONCE = 24
_GONE = (404, 410)
_PATIENCE_WITH_OLD_ANSWER = 5


def side_by_side(job: Callable[[A], B], items: Iterable[A]) -> list[B]:
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        return list(pool.map(job, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def has_wheel(version: Version, target: Target) -> Enough:
    return lambda archives: best_wheel(of_version(archives, version), target)


def _never(archives: Sequence[Archive]) -> bool:
    return False


class Catalog:
    """A stored page is used if it holds `enough`, or if its index cannot be reached now."""

    def __init__(self, caps: Caps) -> None:
        self.caps = caps
        self.settings = read_settings(caps)
        self._current: dict[str, tuple[Archive, ...] | IndexDown] = {}

    def _stored(self, url: str, index: str) -> tuple[Archive, ...] | None:
        if url.startswith("file:"):
            return self._page(url, index, _GONE)
        return recall(("page", url), tuple[Archive, ...])

    def _fetch(self, url: str, index: str, absent: tuple[int, ...]) -> tuple[Archive, ...]:
        if url.startswith("file:"):
            return pages.read_local(url, index, listing=url == index)
        old = self._stored(url, index)
        timeout = self.settings.timeout if old is None else _PATIENCE_WITH_OLD_ANSWER

        def ask() -> tuple[Archive, ...]:
            self.caps.check()
            found = pages.read_remote(url, index, self.settings, absent=absent, timeout=timeout)
            return remember(("page", url), found)

        try:
            return ask()
        except IndexDown:
            # Among 160 requests at once, one often fails by chance.
            return ask() if old is None else old

    def _page(self, url: str, index: str, absent: tuple[int, ...]) -> tuple[Archive, ...]:
        if url not in self._current:
            try:
                self._current[url] = self._fetch(url, index, absent)
            except IndexDown as error:
                self._current[url] = error
        if isinstance(answer := self._current[url], IndexDown):
            raise answer
        return answer

    def at(self, index: str, name: str, enough: Enough = _never) -> Sequence[Archive]:
        """The files on a project's own index. Such a bucket answers 403 for what it lacks."""
        url = f"{index}/{name}/"
        stored = self._stored(url, index)
        if stored is not None and enough(stored):
            return stored
        return self._page(url, index, (*_GONE, 403))

    def _gather(
        self, name: str, read: Callable[[str, str], Sequence[Archive] | None], enough: Enough
    ) -> list[Archive] | None:
        """None if `read` does not know what an index that comes first holds."""
        found: list[Archive] = []
        for place in map(without_login, self.settings.find_links):
            listed = read(place, place) or ()
            found += [a for a in listed if (name, a.version) == pages.name_and_version(a.filename)]
        for index in map(without_login, self.settings.indexes):
            # A later place may have this machine's build, with libraries that a generic one lacks.
            if enough([archive for archive in found if not archive.filename.endswith("-any.whl")]):
                break
            try:
                listed_here = read(f"{index}/{name}/", index)
            except IndexDown:
                if enough(found):
                    break
                raise
            if listed_here is None:
                return None
            found += listed_here
            if listed_here and not self.settings.pooled:
                break
        return found

    def files(self, name: str, enough: Enough = _never) -> Sequence[Archive]:
        """The files on the maintainer's indexes and in their find-links places."""
        stored = None if enough is _never else self._gather(name, self._stored, enough)
        if stored is not None and enough(stored):
            return stored
        return self._gather(name, lambda url, index: self._page(url, index, _GONE), enough) or ()

    def wheel(self, name: str, version: Version, target: Target) -> Archive | None:
        files = self.files(name, has_wheel(version, target))
        return best_wheel(of_version(files, version), target)

    def known_wheel_at(
        self, index: str, name: str, version: Version, target: Target
    ) -> Archive | None:
        """Without asking anyone."""
        return best_wheel(
            of_version(self._stored(f"{index}/{name}/", index) or (), version), target
        )

    def wheel_at(self, index: str, name: str, version: Version, target: Target) -> Archive | None:
        files = self.at(index, name, has_wheel(version, target))
        return best_wheel(of_version(files, version), target)
