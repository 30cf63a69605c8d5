"""Pythons and file trees for probes to examine."""

import base64
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

from envsnap.probes.machine import probe_machine
from envsnap.probes.target import Target

PLAIN_ENV = {"PATH": os.defpath}


def write_tree(root, files):
    """A Path as a file's content makes it a link."""
    for name, content in files.items():
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def probe_tree(root, files, env=None):
    return probe_machine(Target(env=PLAIN_ENV | (env or {}), cwd="/", root=write_tree(root, files)))


class Venv:
    """A real virtual environment, into which distributions are written as an installer would."""

    def __init__(self, folder, python=sys.executable, *options):
        subprocess.run([python, "-m", "venv", "--without-pip", *options, folder], check=True)
        self.folder = folder
        self.python = str(folder / "bin/python")
        self.site = next(folder.glob("lib/python*/site-packages"))

    def add(self, name, version, files=None, *, headers="", into=None, direct_url=None, **members):
        files = files or {}
        info = f"{name.replace('-', '_')}-{version}.dist-info"
        members = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{headers}\nText",
            "INSTALLER": "pip\n",
            "RECORD": "".join(_record_line(*file) for file in files.items()),
            **({"direct_url.json": json.dumps(direct_url)} if direct_url else {}),
            **members,
        }
        write_tree(into or self.site, files | {f"{info}/{n}": text for n, text in members.items()})
        return (into or self.site) / info

    def script(self, name, shebang=None):
        path = self.folder / "bin" / name
        path.write_text(f"#!{shebang or self.python}\nprint('hello')\n")
        path.chmod(0o755)
        return str(path)

    def target(self, env=None, **fields):
        return Target(self.python, PLAIN_ENV | (env or {}), str(self.folder), **fields)

    def probe(self, env=None, **fields):
        return probe_machine(self.target(env, **fields))


def _record_line(name, text):
    digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(text.encode())}\n"
