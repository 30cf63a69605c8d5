"""Tiny real wheels, and a loopback server that plays the package indexes and GitHub's API.

    def test_it(index, warm_cache):          # import the `index` fixture in your conftest.py
        index.add("demo", "1.0", {"demo.py": "VALUE = 1"}, requires=["other"])
        index.add_commit(SHA, "0.7.4.dev3+g" + SHA[:9], {"vllm/__init__.py": ""})

The fixture makes it the default index and each of envsnap's services, for child processes too.
"""

import base64
import hashlib
import html
import io
import json
import os
import threading
import uuid
import zipfile
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote

import pytest

API = "api/repos/vllm-project/vllm"


def wheel_bytes(name, version, files=None, *, requires=(), scripts=None, tag="py3-none-any"):
    """A wheel's file name and content. By default it holds a module with `__version__`."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    if files is None:
        files = {f"{module}/__init__.py": f"__version__ = {version!r}\n"}
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requires]
    files = files | {
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    if scripts:
        entries = "".join(f"{script} = {target}\n" for script, target in scripts.items())
        files[f"{info}/entry_points.txt"] = f"[console_scripts]\n{entries}"
    buffer, record = io.BytesIO(), ""
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            archive.writestr(zipfile.ZipInfo(path), data)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
            record += f"{path},sha256={digest.decode()},{len(data)}\n"
        archive.writestr(zipfile.ZipInfo(f"{info}/RECORD"), record + f"{info}/RECORD,,\n")
    return f"{module}-{version}-{tag}.whl", buffer.getvalue()


def build_wheel(folder, name, version, files=None, **details):
    filename, data = wheel_bytes(name, version, files, **details)
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, filename).write_bytes(data)
    return Path(folder, filename)


class Index:
    """Paths are below `url`. The default index speaks JSON, and the others HTML without hashes.

    `answers[path]` is a body, a status, or a function of the handler; `asked` lists the requests.
    """

    def __init__(self, tls=None):
        self.answers, self.pages, self.asked, self.headers = {}, {}, [], []
        self.status = None  # Set it to answer everything so.
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(ConnectionError):
                    index._answer(self)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

        self.server = Server(("127.0.0.1", 0), Handler)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        # A port is used again later, and caches that tests share are keyed by address.
        self._prefix = f"/{uuid.uuid4().hex}/"
        scheme = "https" if tls else "http"
        self.url = f"{scheme}://127.0.0.1:{self.server.server_port}{self._prefix}".rstrip("/")

    @property
    def env(self):
        return {
            "UV_DEFAULT_INDEX": f"{self.url}/simple",
            "UV_NO_CONFIG": "1",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_FIND_LINKS": "",
            "PIP_EXTRA_INDEX_URL": "",
            "ENVSNAP_TORCH_INDEX": f"{self.url}/torch",
            "ENVSNAP_VLLM_INDEX": f"{self.url}/vllm",
            "ENVSNAP_FLASHINFER_INDEX": f"{self.url}/flashinfer",
            "ENVSNAP_GITHUB_API": f"{self.url}/api",
        }

    def add_file(self, name, filename, data, *, at="simple", yanked=False, date="2024-01-01"):
        """List a file on the index `at`, such as "torch/cu128", and return its address."""
        path = f"files/{at}/{filename}"
        self.answers[path] = data
        self.pages.setdefault(f"{at}/{name}/", []).append(
            {
                "filename": filename,
                "url": f"{self.url}/{quote(path)}",
                "hashes": {"sha256": hashlib.sha256(data).hexdigest()},
                "size": len(data),
                "yanked": yanked,
                **({"upload-time": f"{date}T00:00:00Z"} if date else {}),
            }
        )
        return f"{self.url}/{quote(path)}"

    def add(
        self, name, version, files=None, *, at="simple", yanked=False, date="2024-01-01", **more
    ):
        filename, data = wheel_bytes(name, version, files, **more)
        return self.add_file(name, filename, data, at=at, yanked=yanked, date=date)

    def add_sdist(self, name, version, data=b"not built"):
        return self.add_file(name, f"{name.replace('-', '_')}-{version}.tar.gz", data)

    def add_commit(self, commit, version=None, files=None, *, variant=None, **more):
        """Make a vLLM commit known to the API, and with a `version` give it a wheel."""
        for length in range(7, 41):
            self.answers[f"{API}/commits/{commit[:length]}"] = json.dumps({"sha": commit}).encode()
        if version:
            at = f"vllm/{commit}" + (f"/{variant}" if variant else "")
            self.add("vllm", version, files, at=at, **more)

    def _page(self, path):
        files = self.pages[path]
        if path.startswith("simple/"):
            page = {"meta": {"api-version": "1.1"}, "name": path.split("/")[1], "files": files}
            return json.dumps(page).encode(), "application/vnd.pypi.simple.v1+json"
        links = [f'<a href="{html.escape(f["url"])}">{f["filename"]}</a>' for f in files]
        return "\n".join(links).encode(), "text/html"

    def _answer(self, handler):
        path = unquote(handler.path).removeprefix(self._prefix)
        self.asked.append(path)
        self.headers.append(handler.headers)
        answer, kind = self.status or self.answers.get(path), "application/octet-stream"
        if answer is None and path in self.pages:
            answer, kind = self._page(path)
        if callable(answer):
            answer = answer(handler)
            if answer is None:
                return
        body = answer if isinstance(answer, bytes) else b""
        handler.send_response(200 if isinstance(answer, bytes) else answer or 404)
        handler.send_header("Content-Type", kind)
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        if handler.command == "GET":
            handler.wfile.write(body)


@contextmanager
def serving(tls=None):
    index = Index(tls)
    thread = threading.Thread(target=index.server.serve_forever, args=(0.02,), daemon=True)
    thread.start()
    try:
        yield index
    finally:
        index.server.shutdown()
        index.server.server_close()


@pytest.fixture
def index(monkeypatch):
    with serving() as served:
        for name, value in served.env.items():
            monkeypatch.setenv(name, value)
        yield served
