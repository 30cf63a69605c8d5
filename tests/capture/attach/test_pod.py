"""`attach --pod` against a real API server and kubectl. The tests play the kubelet."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from envsnap.capture.attach.pod_spec import quantity
from envsnap.errors import EnvsnapError
from tests.support.cli import wait_until
from tests.support.kubernetes import NODE, STRANGER, cluster, control_plane  # noqa: F401
from tests.support.recordings import LOG

DIGEST = "sha256:" + "ab" * 32
SECRET = "correct" + "-horse-battery-9"
IMAGE = "vllm/vllm-openai:v0.11.0"
SERVER = {
    "name": "server",
    "image": IMAGE,
    "args": ["$(MODEL)", "--api-key", SECRET],
    "env": [
        {"name": "MODEL", "value": "org/model"},
        {"name": "NCCL_DEBUG", "value": "INFO"},
        {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}},
    ],
    "resources": {"limits": {"memory": "16Gi", "cpu": "2500m"}},
    "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
}
LOOPING = {"waiting": {"reason": "CrashLoopBackOff"}}
RUNNING = {"running": {"startedAt": "2026-01-01T00:05:00Z"}}


def ended(code, reason):
    times = {"startedAt": "2026-01-01T00:00:00Z", "finishedAt": "2026-01-01T00:01:30Z"}
    return {"terminated": {"exitCode": code, "reason": reason, **times}}


@pytest.fixture
def pod(cluster):  # noqa: F811
    """Makes a pod whose second container is the server, and gives the options that name it."""

    def make(state, last_state, previous=b"", current=b""):
        namespace = cluster.namespace()
        spec = {
            "nodeName": NODE,
            "containers": [{"name": "proxy", "image": "example/proxy"}, SERVER],
            "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}}],
        }
        body = {"metadata": {"name": "chat-7d9f"}, "spec": spec}
        cluster.api("POST", f"/api/v1/namespaces/{namespace}/pods", body)
        common = {"image": IMAGE, "imageID": f"docker.io/vllm/vllm-openai@{DIGEST}", "ready": False}
        statuses = [
            {"name": "proxy", "state": RUNNING, "restartCount": 0, **common},
            {
                "name": "server",
                "state": state,
                "lastState": last_state,
                "restartCount": 3,
                **common,
            },
        ]
        cluster.set_status(namespace, "chat-7d9f", {"containerStatuses": statuses})
        logs = {("server", True): previous, ("server", False): current}
        cluster.serve_logs(namespace, lambda _, name, old: logs.get((name, old), b"proxy\n"))
        return {"pod": "chat-7d9f", "namespace": namespace}

    return make


def test_a_crash_loop_is_recorded_with_the_previous_log(pod, attached):
    recording = attached(**pod(LOOPING, ended(1, "Error"), previous=LOG.encode()))
    snapshot, box = recording.snapshot, recording.snapshot.machine.box
    assert snapshot.failure.exception == "OutOfMemoryError"
    assert snapshot.command.argv[:4] == ("vllm", "serve", "org/model", "--api-key")
    assert SECRET not in repr(recording) and "chat-7d9f" not in repr(recording)
    assert (snapshot.command.exit_code, snapshot.command.duration_seconds) == (1, 90)
    assert snapshot.command.env == {"NCCL_DEBUG": "INFO"}
    assert "HF_TOKEN" in snapshot.command.env_names
    assert (box.container.image, box.container.digest) == (f"docker.io/{IMAGE}", DIGEST)
    assert (box.cgroup.memory_limit_bytes, box.cgroup.cpu_quota) == (16 * 2**30, 2.5)
    assert box.shm.total_bytes == 2 * 2**30
    assert "CrashLoopBackOff" in snapshot.unavailable["packages"]


def test_an_oom_kill_before_a_restart_is_the_failure(pod, attached):
    recording = attached(**pod(RUNNING, ended(137, "OOMKilled"), b"loading\n", b"again\n"))
    assert recording.snapshot.failure.kind == "oom-kill"
    assert (recording.log, recording.members["logs/current.log"]) == ("loading\n", b"again\n")


def test_another_container_can_be_named(pod, attached):
    options = pod(LOOPING, ended(1, "Error"))
    assert attached(**options, container="proxy").log == "proxy\n"
    with pytest.raises(EnvsnapError, match="no container absent"):
        attached(**options, container="absent")


def test_a_missing_pod_and_missing_rights_are_said_in_kubectls_words(pod, attached):
    options = pod(RUNNING, {})
    with pytest.raises(EnvsnapError, match="NotFound"):
        attached(**options | {"pod": "absent"})
    with pytest.raises(EnvsnapError, match="Forbidden"):
        attached(**options, context=STRANGER)


@pytest.mark.parametrize("engine", ["podman"], indirect=True)
def test_a_running_pod_is_recorded_from_inside(pod, engine, attached, tmp_path, monkeypatch):
    """With no kubelet to serve it, `kubectl exec` is passed to a podman container."""
    engine.start([f"--volume={tmp_path}:/app"], "python3", "/app/server.py", "--port", "8000")
    wait_until(lambda: "startup complete" in engine("logs", engine.name))
    Path("kubectl").write_text(
        '#!/bin/sh\ncase " $* " in *" exec -i chat-7d9f -c server -- "*)\n'
        f'  while [ "$1" != -- ]; do shift; done; shift; exec podman exec -i {engine.name} "$@";;\n'
        f'esac\nexec {shlex.quote(shutil.which("kubectl"))} "$@"\n'
    )
    Path("kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    snapshot = attached(**pod(RUNNING, {})).snapshot
    assert snapshot.command.argv[1] == "/app/server.py" and snapshot.failure is None
    assert snapshot.machine.python.executable == "/usr/bin/python3"
    assert snapshot.machine.box.container.digest == DIGEST
    assert "vllm:num_requests_running" in snapshot.metrics
    assert "node" in snapshot.unavailable["stacks"]


@pytest.mark.parametrize(
    ("text", "value"), [("1.5Gi", 1.5 * 2**30), ("2G", 2e9), ("1e3", 1e3), (4, 4), ("x", None)]
)
def test_quantity(text, value):
    assert quantity(text) == value
