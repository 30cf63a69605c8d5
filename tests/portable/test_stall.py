import socket

import pytest

from envsnap.portable.connections import connections, listening_addresses
from envsnap.portable.server import is_healthy, parse_metrics, read_metrics
from envsnap.portable.stall import StallWatch
from tests.support.capturing import ask_and_leave, complete
from tests.support.cli import wait_until

UP = b"INFO:     Application startup complete.\n"
STATS = b"Avg prompt throughput: 0.0, Avg generation throughput: %s tokens/s, Running: %d reqs\n"


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def stalls(line, port=None, start=b"", waiting=0):
    """Whether 100 s in which only `line` is printed, every 10 s, are a stall of 60 s."""
    clock = Clock()
    watch = StallWatch(60, port, clock=clock)
    watch.saw_output(start)
    for _ in range(10):
        watch.stalled(waiting)
        clock.now += 10
        watch.saw_output(line(clock.now) if callable(line) else line)
    return watch.stalled(waiting)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b"", True),
        (b"tick\n", False),
        (b".", False),
        (b"\rLoading safetensors 3/9", False),
        (lambda now: b"12:%d Waiting for 1 local core engine proc(s) to start.\n" % now, True),
        (b"No available shared memory broadcast block found in 60 seconds.\n", True),
        (b'INFO: 10.0.0.1:5 - "GET /health HTTP/1.1" 200 OK\n', True),
    ],
)
def test_before_it_is_up_only_new_output_is_progress(line, expected):
    assert stalls(line) is expected


@pytest.mark.parametrize(
    ("line", "waiting", "expected"),
    [
        (b"", 0, False),
        (b"", 1, True),
        (STATS % (b"0.0", 0), 0, False),
        (STATS % (b"0.0", 2), 0, True),
        (STATS % (b"10.0", 2), 0, False),
        (b"Received request cmpl-1: params\n", 1, True),
    ],
)
def test_once_it_is_up_only_waiting_requests_can_stall(line, waiting, expected):
    assert stalls(line, start=UP, waiting=waiting) is expected


def test_a_first_request_after_a_long_idle_time_is_no_stall():
    clock = Clock()
    watch = StallWatch(60, None, clock=clock)
    watch.saw_output(UP)
    clock.now = 1000
    assert not watch.stalled()
    clock.now += 1
    assert not watch.stalled(requests_waiting=1)


def test_the_port_is_learnt_from_the_log():
    watch = StallWatch(60, None)
    watch.saw_output(b"INFO:     Uvicorn running on http://0.0.0.0:81")
    watch.saw_output(b"23 (Press CTRL+C to quit)\n")
    assert watch.port == 8123


def test_a_real_server_idle_then_stuck_then_moving(toy_port):
    assert not stalls(b"", toy_port)
    connection = ask_and_leave(toy_port, "PAIR")  # It waits for a second one, and holds no lock.
    wait_until(lambda: read_metrics(toy_port)["vllm:num_requests_running"])
    assert not stalls(lambda _: complete(toy_port, "more tokens") and b"", toy_port)
    connection.close()


def test_a_deadlock_is_a_stall_although_health_answers(toy_port):
    connection = ask_and_leave(toy_port, "DEADLOCK")
    wait_until(lambda: read_metrics(toy_port)["vllm:num_requests_running"])
    assert stalls(b"", toy_port)
    assert is_healthy(toy_port)
    connection.close()


def test_an_unanswered_connection_shows_without_metrics():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        watch = StallWatch(0.05, port, probe=False)
        with socket.create_connection(("127.0.0.1", port)) as client, server.accept()[0] as end:
            assert (listening_addresses(port), connections(port)) == (["127.0.0.1"], [])
            client.sendall(b"POST /v1/completions HTTP/1.1\r\n\r\n")
            wait_until(watch.stalled)
            end.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
            wait_until(lambda: not watch.stalled())


def test_metrics_are_summed_and_lose_their_labels():
    text = '# HELP a b\na{model="/home/x y}"} 1\na{model="z"} 2.5 17\n'
    text += 'b_bucket{le="1"} 4\nc NaN\nd 1e3\n'
    assert parse_metrics(text) == {"a": 3.5, "d": 1000.0}
