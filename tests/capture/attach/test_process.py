"""`attach PID`, on real processes."""

import json
import os
import platform
import shlex
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from envsnap.capture.attach.processes import LiveProcess, server_among
from envsnap.cli.main import main
from envsnap.portable.processes import describe
from envsnap.portable.server import is_healthy, read_metrics
from tests.support.cli import envsnap, free_port, shown, wait_until
from tests.support.processes import Group

SECRET = "correct" + "-horse-battery-9"
# What setproctitle does: it writes over the command line and the variables after it.
RETITLE = """
import ctypes
def retitle(title):
    fields = open("/proc/self/stat").read().rpartition(") ")[2].split()
    start, end = int(fields[45]), int(fields[48])
    ctypes.memset(start, 0, end - start)
    ctypes.memmove(start, title, len(title))
"""


@pytest.fixture
def start():
    with ExitStack() as stack:

        def run(*argv, env=None, **options):
            env = {"PATH": os.defpath, "NCCL_DEBUG": "INFO"} | (env or {})
            return stack.enter_context(Group(argv, env=env, **options))

        yield run


@pytest.fixture
def serve(start):
    def run(**options):
        port = free_port()
        with open("server.log", "w") as log:
            options = {"stdout": log, "stderr": log} | options
            process = start(sys.executable, "server.py", "--port", str(port), **options)
        wait_until(lambda: is_healthy(port))
        return process, port

    return run


def test_a_live_server_is_recorded_and_goes_on(serve):
    server, port = serve()
    done = envsnap("attach", server.pid, "-o", "b.zst", expect=0)
    found = shown("b.zst")
    assert (found["origin"], found["failure"]) == ("attach", None)
    assert found["command"]["argv"][1:] == ["server.py", "--port", str(port)]
    assert found["command"]["env"]["NCCL_DEBUG"] == "INFO"
    assert found["python"]["version"] == platform.python_version()
    assert "pytest" in {package["name"] for package in found["packages"]}
    assert found["box"]["ulimits"]["nofile"]
    assert found["metrics"]["vllm:num_requests_running"] == 0
    assert "serve_forever" in json.dumps(found["stacks"])
    assert [file["path"] for file in found["files"]] == ["server.py"]
    assert "startup complete" in envsnap("show", "b.zst", "--log").stdout
    assert "b.zst" in done.stderr
    assert server.poll() is None and is_healthy(port)


def test_r5_a_secret_in_the_servers_variables_is_removed_from_its_log(serve, attached):
    server, _ = serve(env={"DB_PASSWORD": SECRET})
    Path("other.log").write_text(f"logging in with {SECRET}\n")
    recording = attached(pid=server.pid, log=Path("other.log"))
    assert "logging in" in recording.log and SECRET not in repr(recording)


def test_r13_a_pipe_is_left_to_its_reader(serve, attached):
    server, _ = serve(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    recording = attached(pid=server.pid)
    assert "--log" in recording.snapshot.unavailable["log"]
    assert b"startup complete" in server.stdout.readline()


def test_a_shell_leads_to_its_server_and_tee_to_its_log(start, attached):
    port = free_port()
    line = f"{shlex.quote(sys.executable)} server.py --port {port} 2>&1 | tee kept.log"
    shell = start("sh", "-c", line, stdout=subprocess.DEVNULL)
    wait_until(lambda: is_healthy(port) and b"startup" in Path("kept.log").read_bytes())
    recording = attached(pid=shell.pid)
    assert recording.snapshot.command.argv[1] == "server.py"
    assert "startup complete" in recording.log


def test_an_idle_server_is_no_hang_and_a_deadlocked_one_is(serve, attached):
    server, port = serve()
    assert attached(pid=server.pid, stall=0.5).snapshot.failure is None
    body = b'{"prompt": "DEADLOCK"}'
    head = b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(body)
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(head + body)
        wait_until(lambda: read_metrics(port).get("vllm:num_requests_running"))
        failure = attached(pid=server.pid, stall=0.5).snapshot.failure
    assert failure.kind == "hang" and "preempt" in [frame.function for frame in failure.frames]


def test_a_worker_that_is_read_late_is_not_taken_for_its_server(start):
    script = "import os, time\nif not os.fork():\n    print(flush=True)\ntime.sleep(3600)"
    server = start(sys.executable, "-c", script, stdout=subprocess.PIPE)
    server.stdout.readline()
    (worker,) = psutil.Process(server.pid).children()
    first = LiveProcess(*describe(server.pid))
    time.sleep(first.age_seconds + 0.05)
    assert server_among([first, LiveProcess(*describe(worker.pid))]) is first


def test_a_frozen_worker_is_a_hang_and_leads_to_its_server(start):
    script = f"import os, time\n{RETITLE}\nif not os.fork():\n    retitle(b'VLLM::EngineCore')\n"
    Path("engine.py").write_text(f"{script}    print(flush=True)\ntime.sleep(3600)")
    server = start(sys.executable, "engine.py", stdout=subprocess.PIPE)
    server.stdout.readline()
    (worker,) = psutil.Process(server.pid).children()
    worker.suspend()
    wait_until(lambda: worker.status() == "stopped")
    envsnap("attach", worker.pid, "-o", "b.zst", expect=0)
    found = shown("b.zst")
    assert found["command"]["argv"][1:] == ["engine.py"]
    assert found["command"]["env"]["NCCL_DEBUG"] == "INFO"
    assert (found["failure"]["kind"], found["failure"]["process"]) == ("hang", "EngineCore")
    assert worker.status() == "stopped"


@pytest.mark.parametrize("has_child", [True, False])
def test_what_a_title_has_overwritten_is_inferred_or_unknown(start, attached, has_child):
    child = "subprocess.Popen(['sleep', '3600'])" if has_child else ""
    script = f"import subprocess, time\n{RETITLE}\n{child}\nretitle(b'my server')"
    Path("titled.py").write_text(f"{script}\nprint(flush=True)\ntime.sleep(3600)")
    server = start(sys.executable, "titled.py", stdout=subprocess.PIPE)
    server.stdout.readline()
    snapshot = attached(pid=server.pid).snapshot
    assert snapshot.command.argv == () and "my server" in snapshot.unavailable["command.argv"]
    assert snapshot.command.env.get("NCCL_DEBUG") == ("INFO" if has_child else None)
    assert "command.env" in (snapshot.inferred if has_child else snapshot.unavailable)
    assert snapshot.machine.python.version == platform.python_version()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((), "name one server"),
        (("4194305",), "no running process"),
        (("4194305", "--container", "c"), "name one server"),
        (("4194305", "--log", "absent.log"), "cannot read the log"),
        (("4194305", "-o", "server.py"), "exists already"),
        (("--container=--help",), "not the name"),
    ],
)
def test_bad_input_is_one_message(capsys, arguments, said):
    assert main(["attach", *arguments]) == 2
    assert said in capsys.readouterr().err
    assert not list(Path().glob("bundle*"))
