"""The one way envsnap fetches from the network. It honours the user's proxy and CA settings."""

import os
import socket
import ssl
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import IO, Any
from urllib.parse import urlsplit

from envsnap.errors import EnvsnapError
from envsnap.text import human_size
from envsnap.version import __version__

_SERVICES = {
    "GITHUB": "https://github.com",
    "GITHUB_API": "https://api.github.com",
    "TORCH_INDEX": "https://download.pytorch.org/whl",
    "VLLM_INDEX": "https://wheels.vllm.ai",
    "FLASHINFER_INDEX": "https://flashinfer.ai/whl",
    "REGISTRY": "https://registry-1.docker.io",
}
_ONE_AT_A_TIME = threading.Lock()


class FetchError(EnvsnapError):
    """`status` is None when no HTTP answer came."""

    def __init__(
        self, what: str, status: int | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(what)
        self.status = status
        self.headers = {name.lower(): value for name, value in (headers or {}).items()}


def service(name: str) -> str:
    """A well-known address, or the mirror that `ENVSNAP_<name>` names."""
    return (os.environ.get(f"ENVSNAP_{name}") or _SERVICES[name]).rstrip("/")


@cache
def _tls(ca_file: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


@lru_cache(maxsize=64)
def _addresses(host: str, port: int, minute: int) -> list[str]:
    return [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]


def _connect(address: tuple[str, int], timeout: float, source: None = None) -> socket.socket:
    """Asks DNS once a minute. Of a burst of questions it drops some, at 5 s each."""
    with _ONE_AT_A_TIME:
        *earlier, last = _addresses(*address, int(time.monotonic() // 60))
    for number in earlier:
        with suppress(OSError):
            return socket.create_connection((number, address[1]), timeout)
    return socket.create_connection((last, address[1]), timeout)


class _Handler(urllib.request.HTTPSHandler, urllib.request.HTTPHandler):
    def do_open(self, http_class: Any, req: urllib.request.Request, **options: Any) -> HTTPResponse:
        def connection(host: str, /, **settings: Any) -> HTTPConnection:
            made: HTTPConnection = http_class(host, **settings)
            made._create_connection = _connect  # type: ignore[attr-defined]
            return made

        return super().do_open(connection, req, **options)


@contextmanager
def request(
    url: str,
    headers: Mapping[str, str] | None = None,
    *,
    method: str = "GET",
    timeout: float = 30,
    ca_file: str | None = None,
    proxy: str | None = None,
) -> Iterator[HTTPResponse]:
    """Open `url`. An Authorization header is not sent on after a redirect."""
    parts = urlsplit(url)
    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    if parts.scheme not in ("http", "https"):
        raise FetchError(f"{shown} is not an http(s) address")
    try:
        asked = urllib.request.Request(url, method=method)
        asked.add_header("User-Agent", f"envsnap/{__version__}")
        for name, value in (headers or {}).items():
            secret = name.lower() == "authorization"
            (asked.add_unredirected_header if secret else asked.add_header)(name, value)
        with _ONE_AT_A_TIME:  # Or each of many threads would load the certificates.
            context = _tls(ca_file or os.environ.get("REQUESTS_CA_BUNDLE"))
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({"http": proxy, "https": proxy} if proxy else None),
            _Handler(context=context),
        )
        response = opener.open(asked, timeout=timeout)
    except urllib.error.HTTPError as error:
        error.close()
        what = f"{shown} answered {error.code} {error.reason}"
        raise FetchError(what, error.code, dict(error.headers.items())) from None
    except (OSError, HTTPException, ValueError) as error:
        raise FetchError(f"cannot reach {shown}: {getattr(error, 'reason', error)}") from None
    with response:
        yield response


def chunks(response: HTTPResponse, limit: int) -> Iterator[bytes]:
    """The body, refusing one that is cut short or larger than `limit`."""
    host, total = urlsplit(response.url).hostname, 0
    try:
        while chunk := response.read(2**20):
            total += len(chunk)
            if total > limit:
                raise FetchError(f"the download from {host} is larger than {human_size(limit)}")
            yield chunk
    except (OSError, HTTPException) as error:
        raise FetchError(f"the download from {host} broke off: {error}") from None
    if response.length:
        raise FetchError(f"the download from {host} broke off")


def fetch(url: str, headers: Mapping[str, str] | None = None, *, limit: int = 2**26) -> bytes:
    with request(url, headers) as response:
        return b"".join(chunks(response, limit))


def download(
    url: str,
    into: IO[bytes],
    headers: Mapping[str, str] | None = None,
    *,
    limit: int,
    advance: Callable[[int], None] = lambda size: None,
) -> None:
    with request(url, headers) as response:
        for chunk in chunks(response, limit):
            into.write(chunk)
            advance(len(chunk))
