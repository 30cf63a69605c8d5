"""Fetching a package's source as one archive. Nothing in it is unpacked or run here."""

import hashlib
import os
from pathlib import Path

from envsnap import net
from envsnap.replay.environment.catalog import Catalog
from envsnap.replay.environment.child import run_child
from envsnap.replay.environment.errors import IndexDown, NotInstallable
from envsnap.replay.environment.pages import local_path
from envsnap.replay.environment.spec import Pin
from envsnap.text import one_line

# An address that a bundle chose gets none of the maintainer's logins, and no other transport.
_GIT = (
    *("git", "-c", "credential.helper=", "-c", "http.extraHeader=", "-c", "protocol.allow=never"),
    *("-c", "protocol.https.allow=always", "-c", "protocol.http.allow=always"),
)


def fetch_source(pin: Pin, folder: Path, catalog: Catalog) -> Path:
    assert pin.url
    if pin.commit:
        return _from_git(pin.url, pin.commit, folder, catalog)
    if local := pin.archive and local_path(pin.url):
        return local
    path = folder / ("source.zip" if pin.url.endswith(".zip") else "source.tar.gz")
    login = catalog.settings.authorization(pin.url) if pin.archive and pin.archive.index else {}
    checksum = hashlib.sha256()
    try:
        with catalog.settings.request(pin.url, login) as answer, path.open("wb") as file:
            for chunk in net.chunks(answer, catalog.caps.download_bytes):
                checksum.update(chunk)
                file.write(chunk)
    except net.FetchError as error:
        raise (NotInstallable if error.status in (404, 410) else IndexDown)(error.what) from None
    if pin.archive and pin.archive.sha256 not in (None, checksum.hexdigest()):
        raise IndexDown(f"the source of {pin.name} does not match its checksum")
    path.chmod(0o644)
    return path


def _from_git(url: str, commit: str, folder: Path, catalog: Catalog) -> Path:
    env = os.environ | catalog.settings.network_env()
    env |= {"GIT_DIR": str(folder / "git"), "GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "true"}
    env["HOME"] = str(folder)  # Not the maintainer's .netrc.
    archive = folder / "source.tar"

    def git(*arguments: str) -> str | None:
        try:
            done = run_child([*_GIT, *arguments], env, catalog.caps)
        except FileNotFoundError:
            return "git is not installed"
        return None if done.ok else one_line(done.errors[-400:], 400)

    trouble = git("init", "--bare")
    # Not every server gives out one commit alone.
    if trouble is None and git("fetch", "--depth=1", "--", url, commit):
        trouble = git("fetch", "--", url, "+refs/*:refs/fetched/*")
    trouble = trouble or git("archive", "--prefix=source/", f"--output={archive}", commit)
    if trouble:
        raise NotInstallable(f"cannot fetch commit {commit[:12]} of {url}: {trouble}")
    return archive
