"""The Hugging Face hub: which files a revision has, and downloading them into envsnap's store."""

import hashlib
import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from envsnap import net
from envsnap.model.record import Record
from envsnap.replay import cache
from envsnap.replay.errors import CannotRun

_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,95}"


class _Lfs(Record, frozen=True):
    sha256: str | None = None


class HubFile(Record, frozen=True):
    rfilename: str
    size: int | None = None
    lfs: _Lfs | None = None


class Listing(Record, frozen=True):
    sha: str
    gated: bool | str = False
    siblings: tuple[HubFile, ...] = ()


def is_hub_id(model: str) -> bool:
    well_formed = re.fullmatch(f"{_NAME}(/{_NAME})?", model)
    return bool(well_formed) and "--" not in model and ".." not in model


def is_commit(revision: str | None) -> bool:
    return bool(re.fullmatch("[0-9a-f]{40}", revision or ""))


def is_plain_path(name: str) -> bool:
    """Relative, going only down, and free of what a mount option would read as syntax."""
    plain = re.fullmatch(r"[\w.+=@ -]+(/[\w.+=@ -]+)*", name, re.ASCII)
    return bool(plain) and not {".", ".."} & set(name.split("/"))


def folder_name(model: str) -> str:
    return "models--" + model.replace("/", "--")


def held(model: str) -> AbstractContextManager[Path]:
    """Keeps the model's stored files from being pruned."""
    return cache.held("models", folder_name(model), model)


def maintainer_token() -> str | None:
    if token := os.environ.get("HF_TOKEN"):
        return token
    home = os.environ.get("HF_HOME") or os.path.expanduser("~/.cache/huggingface")
    path = Path(os.environ.get("HF_TOKEN_PATH") or f"{home}/token")
    return path.read_text().strip() if path.is_file() else None


def _address(path: str) -> str:
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "on", "yes"):
        raise net.FetchError("HF_HUB_OFFLINE is set")
    return f"{(os.environ.get('HF_ENDPOINT') or 'https://huggingface.co').rstrip('/')}/{path}"


def _headers(token: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if token else {}


def listing(model: str, revision: str, token: str | None) -> Listing:
    """A commit never changes, so its listing is asked for once. A branch's is kept for offline."""
    # What a token showed is not remembered for a replay that was not allowed the token.
    question = ("hub listing", os.environ.get("HF_ENDPOINT"), model, revision, bool(token))
    known = cache.recall(question, Listing)
    if known and is_commit(revision):
        return known
    try:
        address = _address(f"api/models/{model}/revision/{quote(revision, safe='')}?blobs=true")
        found = _decode(net.fetch(address, _headers(token)))
        with ThreadPoolExecutor(8) as pool:
            files = pool.map(lambda file: _sized(model, found.sha, file, token), found.siblings)
            return cache.remember(question, replace(found, siblings=tuple(files)))
    except net.FetchError as error:
        if known and error.status is None:
            return known
        raise


def _file_address(model: str, commit: str, file: HubFile) -> str:
    return _address(f"{model}/resolve/{commit}/{quote(file.rfilename)}")


def _sized(model: str, commit: str, file: HubFile, token: str | None) -> HubFile:
    """Some mirrors list names alone."""
    if file.size is not None:
        return file
    with net.request(_file_address(model, commit, file), _headers(token), method="HEAD") as answer:
        length = answer.headers.get("Content-Length", "")
    return replace(file, size=int(length)) if length.isdecimal() else file


def _decode(answer: bytes) -> Listing:
    try:
        found = msgspec.json.decode(answer, type=Listing)
    except msgspec.DecodeError as error:
        raise net.FetchError(f"the hub's answer is no file list: {error}") from None
    if not is_commit(found.sha):
        raise net.FetchError("the hub's answer names no commit")
    return replace(found, siblings=tuple(f for f in found.siblings if is_plain_path(f.rfilename)))


def stored_path(model: str, commit: str, name: str) -> Path:
    return cache.entry_path("models", folder_name(model)) / commit / name


def download(model: str, commit: str, file: HubFile, token: str | None, limit: int) -> Path:
    path = stored_path(model, commit, file.rfilename)
    path.parent.mkdir(parents=True, exist_ok=True)
    address = _file_address(model, commit, file)
    handle, part = tempfile.mkstemp(dir=path.parent, prefix=".part-")
    try:
        with open(handle, "w+b") as into:
            net.download(address, into, _headers(token), limit=file.size or limit)
            if file.lfs and file.lfs.sha256:
                into.seek(0)
                digest = hashlib.sha256()
                while block := into.read(2**22):
                    digest.update(block)
                if digest.hexdigest() != file.lfs.sha256:
                    raise CannotRun(f"{file.rfilename} of {model} does not match its checksum")
        os.chmod(part, 0o644)
        os.replace(part, path)
    finally:
        Path(part).unlink(missing_ok=True)
    return path
