"""One real vLLM server, since it takes minutes to start."""

import json
import os
import signal

import psutil
import pytest

from envsnap.portable.server import is_healthy
from tests.support import vllm
from tests.support.capturing import ask_and_leave, complete
from tests.support.cli import free_port, wait_until

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(3000)]


def test_idle_is_no_hang_and_a_frozen_engine_is(capture):
    def hang_while_serving():
        """A slow machine may stall while it starts, which is not what is asked here."""
        snapshot = run.snapshot if run.path.exists() else None
        return snapshot if snapshot and snapshot.command.became_ready else None

    def is_up():
        assert run.process.poll() is None, run.said
        return is_healthy(port)

    def metrics_asked():
        return (run.stdout + run.stderr).count(b"GET /metrics")

    port = free_port()
    command = [vllm.serving(), *vllm.SERVE, "--port", str(port)]
    run = capture(command, "--stall", 20, "--record-requests", env=vllm.SERVING_ENV)
    wait_until(is_up, 1800)
    asked = metrics_asked()
    wait_until(lambda: metrics_asked() >= asked + 6, 600)  # A quarter of the limit apart.
    assert hang_while_serving() is None

    status, text = complete(port, "The capital of France is", 900, max_tokens=3)
    assert status == 200 and json.loads(text)["choices"][0]["text"]
    [engine] = [
        p
        for p in psutil.Process(run.pid).children(True)
        if "EngineCore" in "".join(p.cmdline()[:1])
    ]
    engine.suspend()
    connection = ask_and_leave(port, "And of Spain?", max_tokens=3, stream=True)

    def frozen():
        snapshot = hang_while_serving()
        return snapshot and any(s.state == "stopped" for s in snapshot.stacks) and snapshot

    snapshot = wait_until(frozen, 900)
    assert is_healthy(port)
    assert snapshot.failure.kind == "hang" and snapshot.engine.model == vllm.MODEL
    [stack] = [stack for stack in snapshot.stacks if stack.state == "stopped"]
    assert stack.role == "EngineCore"
    assert any("/vllm/" in frame.file for frame in stack.threads[0].frames)
    assert [request.in_flight for request in snapshot.requests] == [False, True]
    assert snapshot.metrics["vllm:generation_tokens_total"] >= 1
    assert snapshot.checkpoint.revision and snapshot.timeline

    connection.close()
    engine.resume()
    os.killpg(run.pid, signal.SIGINT)
    run.process.wait(900)
    assert run.snapshot.failure.kind == "hang" and run.snapshot.command.exit_code is not None
