"""The workflow in examples/github, with its own script run against a stand-in for GitHub."""

import base64
import json
import os
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import yaml

from tests.support.cli import ENVSNAP
from tests.support.recordings import MESSAGE, bundled, recording

EXAMPLES = Path(__file__).parents[2] / "examples/github"
WORKFLOW = yaml.safe_load((EXAMPLES / "envsnap-summary.yml").read_text())
STEPS = [step for job in WORKFLOW["jobs"].values() for step in job["steps"] if "run" in step]


@pytest.fixture
def github(tmp_path):
    files = tmp_path / "user-attachments/files/1"
    files.mkdir(parents=True)
    bundled(recording(), files / "bundle.zip")
    (files / "photos.zip").write_bytes(b"PK\x05\x06" + bytes(18))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{web.server_port}"
        web.shutdown()


def summarise(github, folder, event):
    (folder / "event.json").write_text(json.dumps(event))
    (folder / "output").write_text("")
    env = {
        "GITHUB_EVENT_PATH": "event.json",
        "GITHUB_OUTPUT": "output",
        "GITHUB_SERVER_URL": github,
        "ENVSNAP_GITHUB": github,
        "PATH": str(Path(ENVSNAP).parent),
    }
    script = next(step["run"] for step in STEPS if step.get("id") == "summarise")
    subprocess.run([sys.executable, "-c", script], cwd=folder, env=os.environ | env, check=True)
    return base64.b64decode((folder / "output").read_text().removeprefix("summary=")).decode()


def test_the_first_attachment_that_is_a_bundle_is_summarised(github, tmp_path):
    files = f"{github}/user-attachments/files/1"
    body = (
        f"'\"; touch ran; $(touch ran) [a]({files}/photos.zip) [b]({files}/bundle.zip)`touch ran`"
    )
    assert MESSAGE in summarise(github, tmp_path, {"issue": {"body": body}})
    assert not (tmp_path / "ran").exists()


def test_a_comment_without_an_attachment_gets_no_answer(github, tmp_path):
    issue = {"body": f"{github}/user-attachments/files/1/bundle.zip"}
    event = {"issue": issue, "comment": {"body": f"{github}/elsewhere/bundle.zip"}}
    assert summarise(github, tmp_path, event) == ""


def test_m6_no_script_holds_an_expression_or_replays():
    assert not any(re.search(r"\$\{\{|replay|bisect", step["run"]) for step in STEPS)
    assert WORKFLOW["permissions"] == {} and "permissions" not in WORKFLOW["jobs"]["read"]


def test_envsnap_is_installed_from_git_and_never_by_name():
    form = yaml.safe_load((EXAMPLES / "bug-report.yml").read_text())
    texts = [form["body"][0]["attributes"]["description"], *(step["run"] for step in STEPS)]
    sources = re.findall(r"(?:pip install|uvx) (?:--from )?\"?(\S{4})", "\n".join(texts))
    assert sources == ["git+", "git+"]
