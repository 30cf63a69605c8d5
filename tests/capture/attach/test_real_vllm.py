import json
import os
import signal
import subprocess
from contextlib import closing

import pytest

from envsnap.portable.server import connect, is_healthy
from envsnap.supervise.tree import arguments_of, children_of
from tests.support import vllm
from tests.support.cli import envsnap, free_port, shown, wait_until


def completion_status(port):
    with closing(connect(port, timeout=None)) as connection:
        body = json.dumps({"model": vllm.MODEL, "prompt": "Hello", "max_tokens": 2})
        connection.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
        return connection.getresponse().status


@pytest.mark.vllm
@pytest.mark.timeout(2400)
def test_attach_leaves_real_vllm_serving():
    port = free_port()
    command = [vllm.serving(), *vllm.SERVE, "--port", str(port)]
    with open("server.log", "w") as log:
        options = {"stdout": log, "stderr": log, "start_new_session": True}
        server = subprocess.Popen(command, env=os.environ | vllm.SERVING_ENV, **options)
    try:
        wait_until(lambda: server.poll() is not None or is_healthy(port), seconds=1800)
        engine = next(p for p in children_of(server.pid) if "EngineCore" in arguments_of(p.pid)[0])
        envsnap("attach", engine.pid, "--stall", "2", "-o", "b.zst", expect=0)
        assert completion_status(port) == 200
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    found = shown("b.zst")
    assert found["failure"] is None
    assert (found["engine"]["name"], found["engine"]["model"]) == ("vllm", vllm.MODEL)
    assert found["command"]["env"]["VLLM_TARGET_DEVICE"] == "cpu"
    assert found["torch"]["version"] and found["checkpoint"]["revision"]
    assert found["metrics"]["vllm:num_requests_running"] == 0
    assert any(stack["role"] == "EngineCore" and stack["threads"] for stack in found["stacks"])
    assert "Application startup complete" in envsnap("show", "b.zst", "--log").stdout
