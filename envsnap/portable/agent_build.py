"""Builds a replay's environment where envsnap is not: in a pod, or from exported files.

`python3 build.py STEP...` reads `build.json` beside it. This file stands alone.
"""

from __future__ import annotations

import glob
import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from typing import Any
from urllib.parse import quote

_INSTALL_FROM_CONDA = """
import asyncio, os, sys
from rattler import VirtualPackage, install, solve

async def main(prefix, channel, *specs):
    records = await solve([channel], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, execute_link_scripts=False, show_progress=False)
    os._exit(0)  # Rattler's threads can crash an interpreter that is shutting down.

asyncio.run(main(*sys.argv[1:]))
"""


def unpack(pieces: str, into: str) -> None:
    """Join the files that were cut up to fit into ConfigMaps."""
    with open(os.path.join(pieces, "0", "index.json")) as file:
        index = json.load(file)
    for name, entry in index.items():
        path = os.path.join(into, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as whole:
            for piece in entry["pieces"]:
                with open(os.path.join(pieces, piece), "rb") as part:
                    shutil.copyfileobj(part, whole)
        os.chmod(path, 0o755 if entry["executable"] else 0o644)


def _run(*argv: str) -> None:
    if status := subprocess.call(argv):
        sys.exit(f"{os.path.basename(argv[0])} {argv[1]} failed with status {status}")


def environment(recipe: dict[str, Any], given: str) -> None:
    python, venv = recipe["python_at"], recipe["venv_at"]
    if os.path.exists(f"{venv}/.complete"):
        return
    with tempfile.TemporaryDirectory() as tools:
        os.environ.setdefault("UV_CACHE_DIR", f"{tools}/uv")
        os.environ.update(HOME=tools, RATTLER_CACHE_DIR=f"{tools}/conda", UV_LINK_MODE="copy")
        os.environ.update(UV_SKIP_WHEEL_FILENAME_CHECK="1", PIP_DISABLE_PIP_VERSION_CHECK="1")
        _run("python3", "-mvenv", f"{tools}/env")
        _run(f"{tools}/env/bin/pip", "install", "--quiet", "--only-binary=:all:", *recipe["tools"])
        uv = f"{tools}/env/bin/uv"
        print(f"Installing Python {recipe['python']}", flush=True)
        if recipe["conda"]:
            _run(f"{tools}/env/bin/python", "-c", _INSTALL_FROM_CONDA, python, *recipe["conda"])
        else:
            _run(uv, "python", "install", "--no-bin", f"--install-dir={tools}", recipe["python"])
            found = glob.glob(f"{tools}/cpython-{recipe['python']}-*")[0]
            shutil.copytree(found, python, symlinks=True, dirs_exist_ok=True)
        _run(f"{python}/bin/python3", "-mvenv", "--without-pip", *recipe["venv_options"], venv)
        wheels = [f"--find-links={given}/wheels"] if os.path.isdir(f"{given}/wheels") else []
        install = [uv, "pip", "install", f"--python={venv}/bin/python", *wheels]
        _run(*install, *recipe["install_options"], f"--requirements={given}/requirements.txt")
    site = glob.glob(f"{venv}/lib/python*/site-packages")[0]
    for path, name in recipe["patches"].items():
        os.makedirs(os.path.dirname(os.path.join(site, path)), exist_ok=True)
        shutil.copyfile(os.path.join(given, name), os.path.join(site, path))
    open(f"{venv}/.complete", "w").close()


def model(recipe: dict[str, Any], names: list[str]) -> None:
    """A file that is there is whole, so a folder that is kept is not downloaded twice."""
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    os.makedirs(recipe["model_at"], exist_ok=True)
    for name in names:
        path = os.path.join(recipe["model_at"], name)
        if os.path.exists(path):
            continue
        print(f"Downloading {name}", flush=True)
        request = urllib.request.Request(f"{hub}/{recipe['model']}/{quote(name)}")
        if token := os.environ.get("HF_TOKEN"):
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        os.makedirs(os.path.dirname(path), exist_ok=True)
        handle, part = tempfile.mkstemp(dir=os.path.dirname(path), prefix=".part-")
        try:
            with open(handle, "wb") as file, urllib.request.urlopen(request, timeout=300) as answer:
                shutil.copyfileobj(answer, file, 2**22)
                if answer.length:
                    raise OSError("the download broke off")
        except OSError as error:
            os.unlink(part)
            sys.exit(f"cannot download {name}: {error}")
        os.chmod(part, 0o644)
        os.replace(part, path)


def main(steps: list[str]) -> None:
    os.umask(0o022)
    os.environ.setdefault("PATH", "/usr/local/bin:/usr/bin:/bin")
    given = os.path.dirname(os.path.abspath(sys.argv[0]))
    if steps[0] == "unpack":
        unpack(steps[1], steps[2])
        return
    with open(os.path.join(given, "build.json")) as file:
        recipe = json.load(file)
    for name, value in recipe["env"].items():
        os.environ.setdefault(name, value)
    if os.path.exists(f"{given}/certificates.pem"):
        os.environ.update(dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT"), f"{given}/certificates.pem"))
    if "environment" in steps and recipe["python"]:
        environment(recipe, given)
    if "model" in steps:
        model(recipe, recipe["small_files"] + recipe["weight_files"] * ("weights" in steps))


if __name__ == "__main__":
    main(sys.argv[1:])
