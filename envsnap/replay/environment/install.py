"""Installing exactly the planned wheels: nothing is resolved, built or started."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from envsnap import net
from envsnap.replay.cache import digest, stored
from envsnap.replay.environment.catalog import Catalog, side_by_side
from envsnap.replay.environment.errors import IndexDown, NotInstallable
from envsnap.replay.environment.pages import filename_of, local_path, name_and_version
from envsnap.replay.environment.settings import without_login
from envsnap.replay.environment.spec import Archive, Pin
from envsnap.replay.environment.uv import failure, run_uv, target_arguments
from envsnap.replay.environment.wheels import Target, glibc_minor, parse_version
from envsnap.replay.errors import CannotRun

Builder = Callable[[Pin, Path], object]  # Leaves a wheel of the pin in the folder.


def _sha256(path: Path) -> str:
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum.update(block)
    return checksum.hexdigest()


def _located(pin: Pin, python: str, catalog: Catalog) -> Archive:
    if pin.archive:
        return pin.archive
    if pin.url:
        return Archive(filename_of(pin.url), pin.version, pin.url)
    version, target = parse_version(pin.version), Target(python, glibc_minor())
    if version and pin.index_url:
        found = catalog.wheel_at(pin.index_url, pin.name, version, target)
    else:
        found = catalog.wheel(pin.name, version, target) if version else None
    if found is None:
        raise NotInstallable(f"{pin.name} {pin.version} has no wheel for Python {target.minor}")
    return found


def _download(archive: Archive, folder: Path, catalog: Catalog) -> None:
    if not name_and_version(archive.filename):
        raise NotInstallable(f"{archive.url} is not named like a wheel")
    settings, caps = catalog.settings, catalog.caps
    # An address that a bundle chose gets none of the maintainer's logins.
    login = settings.authorization(archive.url) if archive.index else {}
    try:
        with (
            settings.request(archive.url, login) as reply,
            open(folder / archive.filename, "wb") as file,
        ):
            for chunk in net.chunks(reply, 2 * caps.download_bytes + 2**20):
                caps.check()
                caps.count_download(len(chunk))
                file.write(chunk)
    except net.FetchError as error:
        gone = error.status in (404, 410)
        raise (NotInstallable if gone else IndexDown)(error.what) from None


def _build(pin: Pin, folder: Path, builder: Builder | None) -> None:
    if builder is None:
        advice = "Sources are built only in a container: use --runtime podman or docker."
        raise CannotRun(f"{pin.name} must be built from source", advice)
    with tempfile.TemporaryDirectory(dir=folder) as out:
        builder(pin, Path(out))
        # The build ran a stranger's code, so only a plain file with the right name is taken.
        for path in Path(out).glob("*.whl"):
            named = name_and_version(path.name)
            if named and named[0] == pin.name and path.is_file() and not path.is_symlink():
                path.rename(folder / path.name)
                return
    raise NotInstallable(f"building {pin.name} gave no wheel of that name")


def _wheel(
    pin: Pin, python: str, catalog: Catalog, builder: Builder | None, holding: ExitStack
) -> Archive:
    """The pin's wheel with its hash. One that has none is fetched, or built, and then hashed."""
    label = f"{pin.name} {pin.version}"
    if pin.build:
        key = digest(pin, python.rpartition(".")[0])
        entry = stored("wheels", key, lambda new: _build(pin, new, builder), label)
    else:
        archive = _located(pin, python, catalog)
        if archive.sha256:
            return archive
        if path := local_path(archive.url):
            return Archive(archive.filename, archive.version, archive.url, sha256=_sha256(path))
        entry = stored("wheels", digest(archive), lambda f: _download(archive, f, catalog), label)
    path = next(holding.enter_context(entry).glob("*.whl"))
    return Archive(path.name, path.name.split("-")[1], path.as_uri(), sha256=_sha256(path))


def _lock_file(wheels: dict[str, Archive]) -> str:
    """A pylock.toml (PEP 751). JSON's strings are valid in TOML, so no value can be syntax."""
    lines = ['lock-version = "1.0"', 'created-by = "envsnap"']
    for name, wheel in wheels.items():
        path = local_path(wheel.url)
        fields = {"name": wheel.filename} | ({"path": str(path)} if path else {"url": wheel.url})
        listed = "".join(f"{k} = {json.dumps(v, ensure_ascii=False)}, " for k, v in fields.items())
        lines += ["[[packages]]", f"name = {json.dumps(name)}"]
        lines += [f"version = {json.dumps(wheel.version)}"]
        lines += [] if path else [f"index = {json.dumps(wheel.index)}"]
        lines += [f"wheels = [{{ {listed}hashes = {{ sha256 = {json.dumps(wheel.sha256)} }} }}]"]
    return "\n".join(lines) + "\n"


def install_wheels(
    pins: Sequence[Pin], python: str, site: Path, catalog: Catalog, builder: Builder | None
) -> None:
    """Fill `site` with hard links into uv's store."""
    if not pins:
        return
    with ExitStack() as holding, tempfile.TemporaryDirectory(prefix="envsnap-") as scratch:
        # Builds stay on this thread, where Ctrl-C reaches them and removes their containers.
        wheels = {p.name: _wheel(p, python, catalog, builder, holding) for p in pins if p.build}
        ready = [pin for pin in pins if not pin.build]
        found = side_by_side(lambda pin: _wheel(pin, python, catalog, None, holding), ready)
        wheels |= {pin.name: wheel for pin, wheel in zip(ready, found, strict=True)}
        remote = [wheel for wheel in wheels.values() if not local_path(wheel.url)]
        lock = Path(scratch, "pylock.toml")
        lock.write_text(_lock_file(wheels), encoding="utf-8")

        settings = catalog.settings
        # uv trusts its store, without asking again, only for indexes that it is told of.
        logins = {without_login(url): url for url in (*settings.indexes, *settings.find_links)}
        indexes = {logins.get(wheel.index, wheel.index) for wheel in remote if wheel.index}
        env = settings.network_env() | {
            "UV_INDEX": " ".join(sorted(indexes)),
            # vLLM's older per-commit wheels are all named 1.0.0.dev, whatever is inside.
            "UV_SKIP_WHEEL_FILENAME_CHECK": "1",
        }
        arguments = ["pip", "install", f"--requirements={lock}", f"--target={site}", "--no-deps"]
        arguments += ["--link-mode=hardlink", "--no-compile-bytecode", *target_arguments(python)]
        done = run_uv(arguments, catalog.caps, env)
    if not done.ok:
        raise failure("installing the packages", done.errors)
    (site / ".lock").unlink(missing_ok=True)


def apply_patches(patches: dict[str, bytes], site: Path) -> None:
    """Each file is replaced, never written to: it is a hard link that other environments share."""
    for relative, content in patches.items():
        path = site / relative
        if not path.resolve().is_relative_to(site.resolve()):
            raise NotInstallable(f"the patch {relative} leads out of site-packages")
        try:
            for parent in reversed(Path(relative).parents[:-1]):
                if not (site / parent).is_dir():
                    (site / parent).mkdir()
                    (site / parent).chmod(0o755)
            path.unlink(missing_ok=True)
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            raise NotInstallable(f"the patch {relative} does not fit its package") from None
        path.write_bytes(content)
        os.chmod(path, 0o644)
