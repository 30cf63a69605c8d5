import pytest

from envsnap.failure.fingerprint import fingerprint, is_weak
from envsnap.failure.judge import judge_run
from envsnap.failure.stacks import fold_stacks, parse_faulthandler
from envsnap.model.failure import Frame, Stack, Thread
from envsnap.model.run import Command
from tests.support.logs import prefixed, run_program, traceback

READY = "INFO:     Application startup complete.\n"
ERROR = "(EngineCore pid=2) ERROR 01-02 03:04:05 [core.py:9] "
DEAD = traceback("vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.")
DEATH = prefixed(ERROR, "EngineCore encountered a fatal error.\n" + traceback("KeyError: 7", "run"))
LOST = "ERROR 01-02 03:04:05 [client.py:1] Engine core proc EngineCore_DP0 died unexpectedly\n"
STALLED = Command(ending="stalled", stall_seconds=30)
LIB = "/usr/lib/python3.12"


def ended(ending, exit_code=0, signal=None, ready=True):
    return Command(exit_code=exit_code, signal=signal, ending=ending, became_ready=ready)


@pytest.mark.parametrize("ending", ["exited", "interrupted", "timeout", "stopped", "running"])
def test_r13_an_engine_that_died_is_a_failure_whatever_the_exit_status(ending):
    assert judge_run(READY + DEATH + DEAD, ended(ending)).exception == "KeyError"


@pytest.mark.parametrize(
    "command",
    [
        ended("exited"),
        ended("exited", 143, "SIGTERM"),
        ended("interrupted", 130, "SIGINT"),
        ended("timeout", 137, "SIGKILL"),
        ended("stopped", 1),
        ended("running", None),
    ],
)
def test_a_healthy_server_that_was_ended_is_no_failure(command):
    refused = prefixed(ERROR, traceback("ValueError: prompt too long", "create", "check"))
    assert judge_run(READY + refused + traceback("KeyboardInterrupt"), command) is None


def test_an_engine_that_ended_with_its_server_did_not_die():
    assert judge_run(READY + "INFO: Shutting down\n" + LOST, ended("interrupted")) is None
    assert is_weak(judge_run(READY + LOST + "INFO: Shutting down\n", ended("exited")))


def test_an_engine_that_ended_with_its_script_died_only_if_work_was_left():
    done, begun = (f"Processed prompts: {part}|#| 4/4 [00:01]\n" for part in ("100%", " 25%"))
    lost = LOST.replace("\n", ", shutting down client.\n")
    assert judge_run(done + lost, ended("exited")) is None
    assert "shutting down client" in judge_run(done + begun + lost, ended("exited")).message
    assert judge_run(done + lost, ended("timeout"))


def test_a_flag_that_says_ignore_does_not_excuse_the_error_below_it():
    log = "$ vllm bench latency --ignore-eos\n" + traceback("KeyError: 1")
    assert judge_run(log + "Segmentation fault (core dumped)\n", ended("exited", 1)).exception


def test_an_engines_death_needs_no_traceback():
    assert is_weak(judge_run(READY + "EngineCore encountered a fatal error.\n", ended("exited")))


def test_a_request_that_crashed_its_handler_is_a_failure():
    log = READY + "ERROR:    Exception in ASGI application\n" + traceback("IndexError: x", "asgi")
    assert judge_run(log, ended("stopped")).exception == "IndexError"


def test_a_handler_that_crashed_with_only_a_wrapper_is_a_failure_unless_it_was_being_stopped():
    wrapper = traceback("RuntimeError: Model generation returned no output.", "asgi")
    crash = "ERROR:    Exception in ASGI application\n" + wrapper
    assert judge_run(READY + crash, ended("stopped")).exception == "RuntimeError"
    assert judge_run(READY + "Received SIGTERM\n" + crash, ended("exited")) is None


def test_an_oom_kill_beats_its_effects_but_not_a_real_error():
    assert judge_run(READY + LOST + DEAD, ended("exited"), oom_killed=True).kind == "oom-kill"
    assert judge_run("", ended("exited", 137, "SIGKILL"), oom_killed=True).kind == "oom-kill"
    assert judge_run(DEATH, ended("exited", 1), oom_killed=True).exception == "KeyError"
    assert judge_run(READY, ended("exited"), oom_killed=True) is None


def test_an_error_counts_when_the_command_then_fails_to_exit():
    log, timeout = traceback("TypeError: x"), ended("timeout", 143, "SIGTERM", ready=False)
    assert judge_run(log, timeout).exception == "TypeError"
    assert judge_run(log + "step 1\nstep 2\n", timeout) is None


def test_a_server_terminated_while_starting_says_so():
    log = traceback("KeyboardInterrupt: terminated")
    assert judge_run(log, ended("interrupted", 1, ready=False)).message == "terminated"
    assert judge_run(traceback("KeyboardInterrupt"), ended("interrupted", 130, ready=False)) is None


def test_an_exit_status_comes_with_the_last_complaint():
    failure = judge_run("loading\nfatal: no such adapter\n", ended("exited", 3))
    assert (failure.kind, failure.message) == ("exit", "fatal: no such adapter")


def thread(*places):
    return Thread(frames=tuple(Frame(*place.split(":")) for place in places))


def worker(rank, function):
    return Stack(rank + 10, "Worker", rank, threads=(thread("w.py:loop", f"w.py:{function}"),))


SERVER = Stack(
    1,
    "APIServer",
    threads=(
        thread("api.py:main", f"{LIB}/asyncio/runners.py:run"),
        thread("/v/usage_lib.py:_report_continuous_usage"),
    ),
)
CORE = Stack(2, "EngineCore", threads=(thread("core.py:step", "shm_broadcast.py:acquire_read"),))


def test_a_hang_is_where_the_odd_rank_stands():
    stacks = [SERVER, CORE, worker(0, "all_reduce"), worker(1, "sample"), worker(2, "all_reduce")]
    odd, *others = fold_stacks(stacks)
    assert [stack.rank for stack in odd.stacks] == [1]
    assert odd.odd and not any(group.odd for group in others)
    failure = judge_run(traceback("OSError: caught"), STALLED, stacks=stacks)
    assert (failure.kind, failure.frames[-1].function) == ("hang", "sample")
    assert fingerprint(judge_run("", STALLED, stacks=stacks[::-1])) == fingerprint(failure)
    elsewhere = judge_run("", STALLED, stacks=[SERVER, CORE, worker(0, "all_reduce")])
    assert fingerprint(elsewhere) != fingerprint(failure)


def test_native_frames_and_qualified_names_do_not_change_a_hang():
    detailed = Thread(
        frames=(Frame("/x/w.py", "Worker.step"), Frame("libc.so", "futex", native=True))
    )
    a, b = (
        judge_run("", STALLED, stacks=[Stack(1, "main", threads=(t,))])
        for t in (detailed, thread("w.py:step"))
    )
    assert fingerprint(a) == fingerprint(b) and not is_weak(a)


def test_a_frozen_process_is_the_hang_and_a_weak_one():
    frozen = Stack(2, "EngineCore", state="stopped", threads=CORE.threads)
    failure = judge_run("", STALLED, stacks=[SERVER, frozen])
    assert failure.process == "EngineCore" and is_weak(failure)


def test_a_stall_after_a_workers_error_is_that_error():
    log = prefixed(ERROR, "WorkerProc hit an exception.\n" + traceback("KeyError: 7", "loop"))
    assert judge_run(log, STALLED, stacks=[CORE]).exception == "KeyError"


DUMPS_WHEN_STUCK = """
import faulthandler, sys, threading, time
lock = threading.Lock()
def flush(): lock.acquire()
def write(): flush()
lock.acquire()
worker = threading.Thread(target=write, daemon=True)
worker.start()
while sys._current_frames()[worker.ident].f_code.co_name != "flush":
    time.sleep(0.01)
faulthandler.dump_traceback()
"""


def test_a_real_dump_is_read_main_thread_first_and_outermost_first(tmp_path):
    main, stuck = parse_faulthandler(run_program(tmp_path, DUMPS_WHEN_STUCK)[0])
    assert [frame.function for frame in main.frames] == ["<module>"]
    assert [frame.function for frame in stuck.frames[-2:]] == ["write", "flush"]


def test_the_dump_that_ends_a_stall_gives_its_place_and_is_no_crash(tmp_path):
    source = """
        import os, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        def wait(): os.abort()
        wait()
    """
    failure = judge_run(run_program(tmp_path, source)[0], STALLED)
    assert (failure.kind, failure.frames[-1].function) == ("hang", "wait")
