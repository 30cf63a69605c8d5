"""A reporter's real environment, and a maintainer who replays what was captured in it."""

import json
import shutil
import subprocess
import sys
import textwrap
import urllib.request
from contextlib import contextmanager, suppress
from http.client import HTTPException

import pytest
import uv

from tests.support import toy_server
from tests.support.cli import ENVSNAP, envsnap, free_port, wait_until


class Reporter:
    def __init__(self, folder):
        self.folder = folder
        self.venv = folder / "venv"
        self.python = self.venv / "bin/python"
        self.work = folder / "work"
        self.work.mkdir(parents=True)
        self._bundles = 0

    def install(self, *requirements, python=sys.executable):
        """A new environment with only these packages."""
        shutil.rmtree(self.venv, ignore_errors=True)
        tool = [uv.find_uv_bin(), "--quiet", "--no-cache"]
        subprocess.run([*tool, "venv", "--python", python, self.venv], check=True)
        if requirements:
            install = ["pip", "install", "--python", self.python, *requirements]
            subprocess.run([*tool, *install], check=True)
        return self

    def _new_bundle(self):
        self._bundles += 1
        return self.folder / f"bundle-{self._bundles}.zst"

    def capture(self, script, *arguments, env=None, options=()):
        (self.work / "run.py").write_text(textwrap.dedent(script))
        bundle = self._new_bundle()
        command = ("capture", "-o", bundle, *options, "--", self.python, "run.py", *arguments)
        done = envsnap(*command, cwd=self.work, env=env)
        assert bundle.exists(), done.stderr
        return bundle

    @contextmanager
    def serving(self, *options):
        """The toy server under capture: the bundle to come, the process, and `ask(prompt)`."""
        shutil.copy(toy_server.PATH, self.work / "server.py")
        bundle, port = self._new_bundle(), free_port()
        command = [self.python, "server.py", "--port", str(port)]
        process = subprocess.Popen(
            [ENVSNAP, "capture", "-o", bundle, *options, "--", *command],
            cwd=self.work,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )

        def ask(prompt=None):
            path = "v1/completions" if prompt else "health"
            body = json.dumps({"prompt": prompt}).encode() if prompt else None
            url = f"http://127.0.0.1:{port}/{path}"
            with suppress(OSError, HTTPException), urllib.request.urlopen(url, body) as answer:
                return answer.read() is not None
            return False

        try:
            wait_until(ask)
            yield bundle, process, ask
        finally:
            process.terminate()
            process.wait()


@pytest.fixture
def reporter(tmp_path, warm_cache):
    return Reporter(tmp_path / "reporter")


def result_of(command, bundle, *options, expect, env=None):
    """The JSON of `replay` or `bisect`, in the venv runtime unless `options` name another."""
    arguments = (command, bundle, "--yes", "--json", "--runtime", "venv", *options)
    return json.loads(envsnap(*arguments, expect=expect, env=env).stdout)


def in_podman(image):
    return "--runtime", "podman", "--base-image", image
