import contextlib
import hashlib
import http.client
import os
import signal
import socket

import psutil
import pytest

from tests.support.capturing import complete, is_alive, python
from tests.support.cli import envsnap, free_port, wait_until


def test_a_crash_on_one_request_among_fifty(serve):
    run, port = serve("--record-requests")
    key = "k" + "3yVal" * 4
    for number in range(48):
        status, text = complete(port, f"word {number}", headers={"Authorization": f"Bearer {key}"})
        assert (status, f"WORD {number}" in text) == (200, True)
    assert complete(port, f"a {key}", stream=True)[1].endswith("data: [DONE]\n\n")
    with pytest.raises(ConnectionError):
        complete(port, "CRASH")
    snapshot = run.ended(1).snapshot
    assert [(r.status, r.in_flight) for r in snapshot.requests] == [(200, False)] * 49 + [
        (None, True)
    ]
    assert "WORD 7" in snapshot.requests[7].answer and "CRASH" in snapshot.requests[-1].body
    assert snapshot.command.argv[-1] == snapshot.engine.arguments["port"] == str(port)
    assert key not in repr(snapshot)
    assert "50 requests" in run.said


def test_r8_no_request_is_kept_unless_asked_for(serve):
    run, port = serve()
    complete(port, "private words")
    run.process.terminate()
    recording = run.ended(-signal.SIGTERM).recording
    assert "private words" not in repr(recording).lower()
    assert recording.snapshot.failure is None and recording.snapshot.command.became_ready
    assert b"/metrics" not in run.stdout


def test_streams_large_bodies_and_disconnects_pass_through(capture):
    code = """
        import hashlib, socket, sys
        server = socket.create_server(("127.0.0.1", int(sys.argv[-1])))
        client = server.accept()[0]
        stream = client.makefile("rb")
        while stream.readline() != b"\\r\\n":
            pass
        digest = hashlib.sha256(stream.read(30_000_000)).hexdigest()
        client.sendall(b"HTTP/1.1 200 OK\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n")
        client.sendall(b"40\\r\\n%s\\r\\n" % digest.encode())
        try:
            client.recv(1)
        except ConnectionError:
            pass
    """
    port, body = free_port(), os.urandom(30_000_000)
    run = capture([*python(code), "--port", str(port)], "--record-requests")
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)

    def connect():
        with contextlib.suppress(ConnectionRefusedError):
            connection.connect()
        return connection.sock

    wait_until(connect)
    connection.request("POST", "/upload", body)
    with connection.getresponse() as answer:
        assert answer.read(64).decode() == hashlib.sha256(body).hexdigest()
    connection.close()
    [request] = run.ended(0).snapshot.requests
    assert (request.status, request.in_flight, bool(request.body_omitted)) == (200, False, True)


def test_clients_keep_their_server_when_envsnap_is_killed(serve):
    run, port = serve("--record-requests")
    helpers = psutil.Process(run.pid).children()
    run.process.kill()
    run.ended(-signal.SIGKILL)
    assert complete(port, "still here")[0] == 200
    with pytest.raises(ConnectionError):
        complete(port, "CRASH")
    wait_until(lambda: not any(is_alive(helper.pid) for helper in helpers))


def test_what_cannot_be_recorded_is_refused_first(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {"names none": [], "plain HTTP": ["--port", "1", "--ssl-keyfile", "k"]}
        cases["cannot listen"] = ["--port", taken.getsockname()[1]]
        for said, flags in cases.items():
            command = ["capture", "--record-requests", "--", *python("open('ran', 'w')"), *flags]
            assert said in envsnap(*command, cwd=tmp_path, expect=2).stderr
    assert os.listdir(tmp_path) == []
