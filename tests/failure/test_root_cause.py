import json

import pytest

from envsnap.failure.lines import peel
from envsnap.failure.root_cause import root_cause
from envsnap.failure.scanning import FAILURE_SIGNS
from tests.support.logs import prefixed, traceback

REAL = traceback("ValueError: rope scaling needs a factor")
WRAPPER = traceback("RuntimeError: Engine core initialization failed. See root cause above.")
READY = "INFO:     Application startup complete.\n"
ANSWERED = 'INFO:     127.0.0.1:5000 - "POST /v1/completions HTTP/1.1" 200 OK\n'
WAIT = "INFO 01-02 03:04:05 [shm.py:4] No available shared memory broadcast block found in 60 s\n"
CAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"
CONTEXT = "During handling of the above exception"


def logged(level, text, process=""):
    return prefixed(f"{process}{level} 01-02 03:04:{{n}} [core.py:55] ", text)


CAUGHT = traceback("OSError: no plugin", "probe", "load")
BEATEN = {
    "wrapper": WRAPPER,
    "peer": traceback("RuntimeError: [pair.cc:1] Connection closed by peer [192.0.2.1]:99"),
    "cancelled": traceback("RuntimeError: cancelled"),
    "warning": logged("WARNING", CAUGHT),
    "torch-warning": prefixed("[rank0]:W0102 03:04:05.1 77 torch/_dynamo/x.py:9] ", CAUGHT),
    "json-warning": json.dumps({"level": "warning", "message": "x", "exc_info": CAUGHT}) + "\n",
    "usage-thread": traceback("OSError: no", "_bootstrap_inner", "_report_usage_worker"),
    "ignored": "Exception ignored in: <function A.__del__ at 0x1>\n" + CAUGHT,
    "before-a-good-start": logged("ERROR", CAUGHT) + READY,
    "survived-request": logged("ERROR", CAUGHT) + ANSWERED,
    "retried": "download failed, retrying\n" + CAUGHT,
    "killed": "Killed\n",
    "prose": "KeyError: this is what I had last week\n",
    "interrupt": traceback("KeyboardInterrupt"),
}


@pytest.mark.parametrize("name", BEATEN)
def test_a_real_error_beats_what_came_before_or_after(name):
    for log in (BEATEN[name] + REAL, REAL + BEATEN[name]):
        assert root_cause(log).exception == "ValueError"


@pytest.mark.parametrize(
    "log",
    [
        "",
        READY + ANSWERED,
        *(BEATEN[name] for name in ("warning", "usage-thread", "ignored", "before-a-good-start")),
        logged("ERROR", "ValueError: this prompt is too long") + ANSWERED,
        READY + traceback("KeyboardInterrupt"),
        WAIT * 5 + READY,
        "".join(f"(Worker_TP{rank} pid={rank}) {WAIT}" for rank in range(4)),
        "INFO 01-02 03:04:05 [engine.py:3] Aborted request 12.\nAborted request 13\n",
        "I saw `Fatal Python error: Aborted` once, and it got Killed.\nKilled it myself.\n",
        'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\n',
        "nvcc: error: this line belongs to a build that went on\n",
    ],
)
def test_no_failure_is_invented(log):
    assert root_cause(log) is None


def test_the_earliest_real_error_wins_and_names_its_effects():
    failure = root_cause("one\n" + logged("ERROR", REAL, "(Core pid=4) ") + CAUGHT + WRAPPER)
    assert (failure.exception, failure.process, failure.log_line) == ("ValueError", "Core pid=4", 2)
    assert [said[:25] for said in failure.wrappers] == ["RuntimeError: Engine core"]


@pytest.mark.parametrize("label", ["(Worker_TP{} pid=1) ", "[rank{}]: ", "{}: ", "<<gpu{}>> "])
def test_interleaved_processes_are_assembled_apart(label):
    a = prefixed(label.format(0), traceback("RuntimeError: cancelled", "loop", "read"))
    b = prefixed(label.format(1), traceback("TypeError: bad\n  second", "loop", "forward"))
    rows = zip([*a.splitlines(), ""], b.splitlines(), strict=True)
    failure = root_cause("\n".join(line for pair in rows for line in pair))
    assert failure.message == "bad\n  second"
    assert [frame.function for frame in failure.frames] == ["loop", "forward"]


@pytest.mark.parametrize(
    "log",
    [
        "[2026-01-02 03:04:05 TP1] Scheduler hit an exception: " + REAL,
        REAL.replace("last):", "last)"),
        REAL.partition("\n")[2],
        REAL.replace("    step()\n", "    step()\n" + logged("INFO", "Engine: 3 requests")),
        json.dumps({"levelname": "ERROR", "message": "failed", "exc_info": REAL}),
        "x" * 3_000_000 + REAL,
        "tick\n" * 50_000 + REAL + logged("INFO", "tock\n" * 5000),
        logged("ERROR", "ValueError: rope scaling needs a factor") + WRAPPER,
        traceback("torch._inductor.exc.InductorError: ValueError: rope scaling needs a factor"),
        traceback("BackendCompilerFailed: backend='x' raised:\n" + REAL.splitlines()[-1]),
        traceback("RuntimeError: Error raised in subprocess:") + REAL,
        REAL + "\nI tried twice. Any ideas?\n",
        traceback("RuntimeError: Error raised in subprocess:\nsome warning") + REAL,
        traceback("ValidationError: 1 validation error for C\n  X failed to be inspected") + REAL,
        logged("ERROR", REAL) + logged("INFO", "Shutting down"),
        READY + logged("ERROR", CAUGHT) + logged("ERROR", f"EngineCore failed to start.\n{REAL}"),
        REAL + "(env) me@box:~$ ls\n",
        "ValueError      Traceback (most recent call last)\nCell In[2], line 1\n----> 1 f()\n\n"
        "File ~/a.py:9, in A.f(self)\n      8 x: int\n----> 9 raise E\n\n" + REAL.splitlines()[-1],
        "[rank0]: ValueError: rope scaling needs a factor",
        f"```\n{REAL.replace('<module>', 'start')}```\nWith the old release:\n```\n{READY}```",
        REAL
        + CAUSE.replace("The above exception was the direct cause", CONTEXT)
        + BEATEN["interrupt"],
    ],
    ids=lambda log: str(len(log)),
)
def test_the_error_is_found_whole_and_alone(log):
    failure = root_cause(log)
    assert (failure.exception, failure.message) == ("ValueError", "rope scaling needs a factor")


def test_later_output_is_not_the_message_of_an_error_that_has_none():
    assert root_cause(traceback("AssertionError") + "buffered output\n").message == ""


def test_an_exit_status_gives_way_to_the_builds_output_however_long():
    status = traceback("subprocess.CalledProcessError: Command 'ninja' returned non-zero exit 1.")
    noise = f"[1/9] c++ {'-Iinclude ' * 60}\n" * 30
    output = traceback(f"RuntimeError: Error building extension 'x':\n{noise}k.cu(3): error: no T")
    assert root_cause(status + CAUSE + output).message.endswith("k.cu(3): error: no T")


@pytest.mark.parametrize(
    ("text", "signal", "exception", "words"),
    [
        (
            "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  no room",
            "SIGABRT",
            "bad_alloc",
            "no room",
        ),
        ("python: /src/a.cpp:4: int f(int): Assertion `n > 0' failed.", "SIGABRT", None, "n > 0"),
        ("free(): invalid pointer", "SIGABRT", None, "invalid pointer"),
        ("Memory access fault by GPU node-2 on address 0x7f00.", "SIGABRT", None, "access fault"),
        ("python: symbol lookup error: /x/_C.so: undefined symbol: f", None, None, "symbol: f"),
        ("[1]    42 segmentation fault (core dumped)  vllm serve", "SIGSEGV", None, "Segmentation"),
        ("a.service: Main process exited, code=dumped, status=7/BUS", "SIGBUS", None, "Bus"),
        ("Illegal instruction (core dumped)", "SIGILL", None, "Illegal instruction"),
        ("./go.sh: line 4:  771 Bus error   (core dumped) python a.py", "SIGBUS", None, "Bus"),
        ("(pid=4) *** SIGSEGV received at time=17 on cpu 3 ***", "SIGSEGV", None, "Segmentation"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=4.0", "SIGKILL", None, "oom_kill"),
    ],
)
def test_a_native_death_beats_the_errors_it_leads_to(text, signal, exception, words):
    failure = root_cause(f"{text}\n{WRAPPER}")
    assert (failure.signal, failure.exception) == (signal, exception)
    assert words in failure.message


def test_a_wait_repeated_to_the_end_is_a_hang_despite_health_checks_and_prose():
    health = 'INFO:     127.0.0.1:1 - "GET /health HTTP/1.1" 200 OK\n'
    failure = root_cause(READY + (WAIT + health) * 3 + "\nand so on, for an hour.\n")
    assert (failure.kind, failure.log_line) == ("hang", 2)


def test_a_wait_that_the_terminal_wrapped_is_a_hang():
    assert root_cause(WAIT.replace(" in 60", "\nin 60") * 3).kind == "hang"


def test_a_wait_ended_with_ctrl_c_is_a_hang():
    assert root_cause(WAIT * 3 + "^C" + traceback("KeyboardInterrupt")).kind == "hang"


@pytest.mark.parametrize(
    "piece",
    ["(", " ", "> ", "| ", "1: ", "a.", 'File "', "{", "[", "/a", "\r", "Error: ", "│ ", "\x1b["],
)
def test_one_huge_line_of_anything_is_got_through(piece):
    line = piece * (100_000 // len(piece))
    assert root_cause(f"{line}\nKilled\n{line}").kind == "oom-kill"
    assert root_cause(traceback(f"ValueError: x{line}")).exception == "ValueError"


def test_peeling_keeps_the_label_the_level_and_the_indentation():
    line = peel(
        "web-1  | (Core pid=3) WARNING 01-02 03:04:05 [a.py:7]   x [repeated 2x across cluster]"
    )
    assert line[:4] == ("  x", "web-1 Core pid=3", "WARNING", "a.py:7")


def test_the_bounded_log_can_tell_a_failure_from_chatter():
    assert any(mark in REAL.encode() for mark in FAILURE_SIGNS)
    assert not any(mark in (READY + ANSWERED + WAIT).encode() for mark in FAILURE_SIGNS)


REFUSED = logged("ERROR", CAUGHT) + ANSWERED.replace("200 OK", "400 Bad Request")


def test_a_refused_request_counts_only_when_the_log_shows_nothing_else():
    assert root_cause(READY + REFUSED).exception == "OSError"
    assert root_cause(READY + REFUSED + ANSWERED) is None
    assert root_cause(READY + REFUSED + "Killed\n").kind == "oom-kill"
    assert root_cause(READY + REFUSED + WRAPPER).exception == "RuntimeError"


def test_a_plugin_that_did_not_load_stopped_nothing():
    log = logged("ERROR", f"Failed to load plugin x\n{CAUGHT}") + REAL
    assert root_cause(log).exception == "ValueError"


def test_a_cause_with_no_message_gives_way_to_its_wording():
    log = traceback("TimeoutError") + CAUSE + traceback("TimeoutError: no answer from rank 1")
    assert root_cause(log).message == "no answer from rank 1"


def test_the_frames_of_an_old_notebook():
    failure = root_cause(
        "KeyError    Traceback (most recent call last)\n"
        "<ipython-input-3-ab12> in <cell line: 1>()\n----> 1 go()\n\n"
        "[/lib/a.py](https://localhost:8080/#) in go(x)\n---> 9 y[x]\n\nKeyError: 'q'\n"
    )
    assert [frame.function for frame in failure.frames] == ["<module>", "go"]


SIGQUIT = "[2026-01-02 03:04:09] Received sigquit from a child process.\nKilled\n"
WORKER_LOST = traceback("ChildProcessError: worker died")


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        (
            "[2026-01-02 03:04:05 TP1] Watchdog timeout (self.watchdog_timeout=9)\n" + SIGQUIT,
            "hang",
        ),
        (SIGQUIT, "exit"),
        ("[01-02 03:04:05] SIGQUIT received. It usually means one child failed.\n", "exit"),
        (
            "[01-02 03:04:05] Subprocess s_0 (pid=4) crashed with exit code -6.\n" + SIGQUIT,
            "signal",
        ),
        ("[01-02 03:04:05] Exit code: -9\n" + traceback("EOFError"), "oom-kill"),
        (logged("ERROR", "Worker W pid 5 died, exit code: -11") + WORKER_LOST, "signal"),
        (logged("ERROR", "Worker W pid 5 died, exit code: -9") + REAL, "exception"),
        (
            logged("ERROR", "KeyError('q')") + logged("CRITICAL", "MQLLMEngine is already dead"),
            "exception",
        ),
    ],
)
def test_an_engines_own_word_on_how_its_child_ended(log, kind):
    assert root_cause(log).kind == kind


def test_running_requests_with_no_tokens_are_a_hang_and_an_idle_server_is_not():
    rates = "Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 0.0 tokens/s"
    stalled, idle = (logged("INFO", f"{rates}, Running: {n} reqs") * 5 for n in (3, 0))
    assert root_cause(READY + stalled).kind == "hang"
    assert root_cause(READY + stalled + idle) is root_cause(READY + stalled + ANSWERED) is None


@pytest.mark.parametrize(
    "form",
    [
        "INFO 01-02 03:04:05 [logger.py:4] Received request cmpl-1: prompt: {!r}, params: None",
        "INFO 01-02 03:04:05 [logger.py:4] Generated response cmpl-1: output: {!r}",
        "Prompt: 'why?', Generated text: {!r}",
        "RequestOutput(request_id=0, prompt={!r})",
        "[2026-01-02 03:04:05] Receive: obj=GenerateReqInput(text={!r})",
    ],
)
@pytest.mark.parametrize(
    "said", [REAL, "so\nFatal Python error: Aborted", "Out of memory: Killed process 1"]
)
def test_what_a_prompt_or_an_answer_says_is_no_failure(form, said):
    line = form.format(said)
    assert root_cause(f"{READY}{line}\n") is None
    assert root_cause(json.dumps({"log": line})) is None
    assert root_cause(f"{line}\n{traceback('TypeError: Prompt: too long')}").message.endswith(
        "long"
    )


@pytest.mark.parametrize("prefix", ["# ", "- ", "+ "])
def test_a_log_that_is_commented_out_or_in_a_diff(prefix):
    assert root_cause(prefixed(prefix, REAL)).exception == "ValueError"


def test_logfmt_records():
    log = "".join(f"time=1 level=info msg={json.dumps(row)}\n" for row in REAL.splitlines())
    assert root_cause(log).frames == root_cause(REAL).frames


@pytest.mark.parametrize(
    ("text", "signal"),
    [
        ("vllm-1 exited with code 139", "SIGSEGV"),
        ("command terminated with exit code 137", "SIGKILL"),
        ("Process finished with exit code 134 (interrupted by signal 6: SIGABRT)", "SIGABRT"),
        ("E0102 03:04:05.1 7 api.py:874] failed (exitcode: -11) local_rank: 0", "SIGSEGV"),
        ("bash: vllm: command not found", None),
        ("zsh: command not found: python3", None),
        ("bash: /env/bin/vllm: /env/bin/python3: bad interpreter: Permission denied", None),
        ("/usr/bin/python3: No module named vllm", None),
        ("python: can't open file '/a/run.py': [Errno 2] No such file or directory", None),
        ("exec /usr/bin/python3: exec format error", None),
        ("slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-02 DUE TO TIME LIMIT ***", None),
    ],
)
def test_a_launchers_word_counts_unless_an_error_came_first(text, signal):
    failure = root_cause(f"{text}\n")
    assert (failure.kind, failure.signal) == ("signal" if signal else "exit", signal)
    assert root_cause(f"{REAL}{text}\n").exception == "ValueError"


@pytest.mark.parametrize(
    "text",
    [
        "vllm-1 exited with code 0",
        "vllm-1 exited with code 130",
        "^CGracefully stopping... (press Ctrl+C again to force)\nvllm-1 exited with code 137",
        "bash: nvcc: command not found",
        "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-02 DUE TO TIME LIMIT ***",
        "Exception in ASGI application\n" + traceback("starlette.requests.ClientDisconnect", "run"),
    ],
)
def test_a_server_that_was_stopped_or_left_has_not_failed(text):
    assert root_cause(f"{READY}{text}\n") is None


def test_a_log_cut_inside_a_bare_asserts_traceback():
    assert root_cause(logged("ERROR", "    assert a == b\nAssertionError") + WRAPPER).message == ""


def test_a_traceback_inside_a_panel():
    panel = "".join(f"│ {row:120} │\n" for row in REAL.splitlines()) + "╰───╯\n"
    assert root_cause(panel) == root_cause(REAL)


def test_a_shells_notice_is_no_part_of_the_message_before_it():
    notice = "[1]    42 segmentation fault (core dumped)  python a.py\n"
    assert root_cause(BEATEN["ignored"] + notice).signal == "SIGSEGV"


def test_torchscripts_wrapper_gives_way_to_the_reason_at_its_end():
    wrapper = traceback(
        "RuntimeError: The following operation failed in the TorchScript interpreter."
    )
    inner = REAL.replace("Traceback (", "Traceback of TorchScript, original code (")
    assert root_cause(wrapper + inner).exception == "ValueError"


def test_llvms_error_is_an_abort_unless_triton_goes_on_to_raise():
    said = "LLVM ERROR: no such instruction\n"
    assert root_cause(said + WRAPPER).signal == "SIGABRT"
    failure = root_cause(said + traceback("RuntimeError: PassManager::run failed"))
    assert failure.exception == "RuntimeError" and "no such instruction" in failure.message


def test_a_logging_error_hides_no_cause_and_is_none():
    own = traceback("TypeError: not all arguments converted", "emit", file="logging/__init__.py")
    own += "Call stack:\n  File \"a.py\", line 1, in f\n    log()\nMessage: 'x'\nArguments: (1,)\n"
    assert (
        root_cause(f"--- Logging error ---\n{REAL}\n{CONTEXT}\n\n{own}").exception == "ValueError"
    )
    assert root_cause(f"--- Logging error ---\n{own}") is None


def test_a_death_after_a_signal_to_stop_is_no_failure_and_one_before_it_is():
    stop = logged("INFO", "[shutdown] EngineCore: trigger received signal=SIGTERM")
    dead = logged("ERROR", traceback("EngineDeadError: EngineCore encountered an issue.", "get"))
    assert root_cause(READY + stop + dead) is None
    assert root_cause(READY + "[01-02 03:04:05] SIGTERM received.\n" + SIGQUIT) is None
    assert root_cause(READY + dead + stop).exception == "EngineDeadError"
    assert root_cause(stop + dead).exception == "EngineDeadError"


@pytest.mark.parametrize(
    "log",
    [
        WRAPPER + REAL,
        REAL + logged("INFO", "vLLM API server version 0.9.0") + WRAPPER,
        READY + logged("ERROR", CAUGHT) + ANSWERED + WRAPPER,
        READY + "ERROR:    Exception in ASGI application\n" + CAUGHT + WRAPPER,
    ],
)
def test_an_error_did_not_lead_to_one_before_it_or_one_that_it_cannot_have_caused(log):
    assert root_cause(log).wrappers == ()


def test_pytests_summary_line_alone():
    failure = root_cause("FAILED a/test_b.py::TestC::test_d[x - y] - KeyError: 'e'\n")
    assert (failure.exception, failure.test) == ("KeyError", "TestC.test_d[x - y]")


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("ERROR: No matching distribution found for tern==9", "tern==9"),
        (
            "#7 3.1 ERROR: Package 'a' requires a different Python: 3.8\nfailed to solve: x",
            "3.8",
        ),
        (
            "k.cpp:3:1: error: no type T\n" + "[2/9] cc\n" * 300 + "ninja: build stopped: failed.",
            "type T",
        ),
        ("error: subprocess-exited-with-error\n  error: can't find Rust compiler", "Rust"),
        ("CMake Error at CMakeLists.txt:3 (project):\n  No CUDA compiler\n", "No CUDA compiler"),
        ("thread 'main' panicked at src/a.rs:1:2:\nno workers left", "no workers left"),
        ("`vllm serve: error: unrecognized arguments: --x`", "--x"),
    ],
)
def test_an_install_a_build_or_a_panic_gives_its_reason(log, words):
    failure = root_cause(log)
    assert failure.kind == "exit" and words in failure.message.partition("\n")[0]


def test_a_builds_exit_status_gets_the_first_reason_and_not_pips_heading():
    status = traceback("subprocess.CalledProcessError: Command '['cmake', '.']' returned 1.")
    log = "error: subprocess-exited-with-error\nfatal: cannot clone\n" + "-- step\n" * 200 + status
    assert root_cause(log).message.startswith("fatal: cannot clone\n")


def test_a_failed_build_before_a_good_start_is_no_failure():
    assert root_cause("ERROR: Failed building wheel for extra\n" + READY) is None


@pytest.mark.parametrize(
    "log",
    [
        "`ValueError: too big`",
        "**ValueError: too big**",
        "... ValueError: too big",
        "Failed to start the model: ValueError: too big",
        "Error: [rank0]: ValueError: too big",
        "ncclSystemError: a call failed\nValueError: too big",
        "[rank0]: ValueError: too big\n" + logged("INFO", "Killing local workers"),
        SIGQUIT + "ValueError: too big",
        traceback("ValueError: too big") + SIGQUIT,
        traceback("ValueError: too big") + "ValueError: too big",
        prefixed("Thu Jan 2 03:04:05 2026[1,1]<stderr>:", traceback("ValueError: too big")),
        traceback("openai.InternalServerError: 500") + traceback("ValueError: too big", "serve"),
    ],
)
def test_an_error_is_found_however_little_is_around_it(log):
    failure = root_cause(log)
    assert (failure.exception, failure.message) == ("ValueError", "too big")


def test_a_clients_error_gives_way_to_the_servers_death_but_an_engines_own_does_not():
    refused = "ConnectionRefusedError: [Errno 111] Connection refused"
    assert root_cause(traceback(refused)).exception == "ConnectionRefusedError"
    assert root_cause(traceback(refused) + "Killed\n").kind == "oom-kill"
    own = traceback(refused, "fetch", file="vllm/loader.py")
    assert root_cause(own + WRAPPER).exception == "ConnectionRefusedError"


def test_a_traceback_cut_before_its_error_gives_the_class_that_its_last_line_raises():
    failure = root_cause(traceback("", source="assert heads % 2 == 0"))
    assert (failure.exception, failure.probable) == ("AssertionError", True)


def test_a_compilers_wrapper_is_opened_whatever_the_class_inside():
    failure = root_cause(traceback("InductorError: OutOfResources: shared memory"))
    assert failure.exception == "OutOfResources"


def test_a_gpu_fault_is_the_exception_if_there_is_one_and_else_the_watchdogs_word():
    fault = "CUDA error: an illegal memory access was encountered"
    abort = f"[PG ID 2 Rank 1] Process group watchdog thread terminated with exception: {fault}\n"
    assert root_cause(abort + "terminate called recursively\n").message.endswith(fault)
    assert root_cause(abort + traceback(f"RuntimeError: {fault}")).exception == "RuntimeError"


@pytest.mark.parametrize(
    ("ending", "exception"),
    [
        (traceback("RuntimeError: worker 3 died"), "RuntimeError"),
        (traceback("ConnectionRefusedError: refused"), "ConnectionRefusedError"),
        (
            logged("ERROR", f"EngineCore failed to start.\n{REAL}", "(Core pid=1) ") + WRAPPER,
            "ValueError",
        ),
    ],
)
def test_an_error_that_the_script_caught_loses_to_what_ended_it(ending, exception):
    caught = traceback("ImportError: no extras", "<module>")
    assert root_cause(caught + ending).exception == exception


def test_a_childs_error_is_the_cause_of_its_parents_complaint():
    child = traceback("ImportError: no extras", "<module>", file="child.py")
    assert (
        root_cause(child + traceback("RuntimeError: the child failed")).exception == "ImportError"
    )


def test_a_missing_key_gives_way_to_the_words_put_to_it():
    log = traceback("KeyError: 7") + CAUSE + traceback("KeyError: 'no limits for this model'")
    assert "no limits" in root_cause(log).message


def test_a_kernels_assertion_alone_is_the_cause_of_the_wrapper():
    said = "a.py:6: unknown: block: [4,0,0], thread: [8,0,0] Assertion `0 <= i` failed.\n"
    assert root_cause(said * 3 + WRAPPER).kernel_assertion == "0 <= i"
    assert root_cause(said + traceback("RuntimeError: CUDA error: x")).exception == "RuntimeError"


def test_last_words_right_after_a_progress_bar():
    bar = " 13%|##   | 3/23 [00:11<00:55,  2.79s/it]"
    assert root_cause(f"{bar}Segmentation fault (core dumped)\n").signal == "SIGSEGV"


def test_the_reporters_next_sentence_is_no_part_of_the_interpreters_message():
    assert root_cause(traceback("KeyError: 3") + "\nOne image is enough.\n").message == "3"


def test_another_servers_good_start_does_not_clear_the_first_ones_error():
    assert root_cause(READY + logged("ERROR", CAUGHT) + READY).exception == "OSError"


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ("ValueError: no such\n  part 'q'\nOther output", "no such\npart 'q'"),
        (
            "ValueError: at 1:0:\ndef kernel(\nbad type\n\nOther output",
            "at 1:0:\ndef kernel(\nbad type",
        ),
        ("ImportError:\nNo kernels here", "No kernels here"),
        (
            "ValueError: this backend cannot work with the\nchosen layout.\nanother line",
            "this backend cannot work with the chosen layout.",
        ),
        (logged("ERROR", "ValueError: too big\nLower it.") + "Other output", "too big\nLower it."),
        ("ValueError: too big\n    ^^^^\n", "too big"),
        ("Done\n17:(Worker pid=3) OSError: full\n", "full"),
        (
            traceback("OSError: npu\n[ERROR] 1 (RankID:-1) ERR00100\nwhy"),
            "npu\n1 (RankID:-1) ERR00100\nwhy",
        ),
        ("[2026-01-02 03:04:05 TP1] Pyspy dump for PID 5:", "SGLang's watchdog dumped the stacks"),
        ("torch._dynamo.exc.Unsupported: no tracing", "no tracing"),
        (
            "  × No solution found when resolving:\n  ╰─▶ Because a needs b,\n      it fails.\n",
            "No solution found when resolving: Because a needs b, it fails.",
        ),
        (
            "thread 'a' panicked at b.rs:1:2:\nnone\nnote: x",
            "thread 'a' panicked at b.rs:1:2: none",
        ),
        (traceback("KeyError: 3") + "Loaded the next plugin\n", "3"),
        (traceback("OSError: full") + "Received sigquit from a child process.\n", "full"),
        (traceback("OSError: full") + "![shot](https://a.example/1.png)\n", "full"),
        (prefixed("1767225600000\t2026-01-02T03:04:05Z\t", traceback("OSError: full")), "full"),
        ('rs/linear.py", line 9, in load\n    assert a == b\nAssertionError\n', ""),
    ],
)
def test_where_a_message_ends(log, message):
    assert root_cause(log).message == message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("CUDA error (/src/launch.h:12): invalid argument", "invalid argument"),
        (":0:rocdevice.cpp :9: Callback: Queue 0x1 aborting with error : HSA_BAD", "HSA_BAD"),
        (":0:rocdevice.cpp :9: Callback: Queue 0x1 aborting with error:\nHSA_BAD", "HSA_BAD"),
        (
            "[rank1]:[F102 03:04:05.1 a.cu:8] Check failed: n > 0\nFatal Python error: Aborted",
            "n > 0",
        ),
        ("corrupted size vs. prev_size", "corrupted size"),
        (logged("ERROR", "KeyError: 'gone'", "(Worker pid=2) ") + logged("INFO", "idle"), "gone"),
    ],
)
@pytest.mark.parametrize(
    "effect", [WRAPPER, traceback("TimeoutError: RPC call to execute_model timed out.")], ids=[0, 1]
)
def test_a_workers_last_words_beat_the_wrapper_and_the_timeout(text, words, effect):
    assert words in root_cause(f"{text}\n{effect}").message


def test_of_wrappers_the_one_that_quotes_the_workers_error_wins():
    quoting = "RuntimeError: Worker failed with error 'no block size', please check above\n"
    assert "no block size" in root_cause(BEATEN["cancelled"] + quoting + WRAPPER).message


def test_a_copy_of_a_chains_last_link_is_no_cause():
    outer = traceback("RuntimeError: the step failed")
    assert root_cause(outer + REAL + CAUSE + outer).exception == "ValueError"


def test_the_hub_explains_a_status():
    gated = traceback("GatedRepoError: 401. Access is restricted", "get", "hf_raise_for_status")
    assert root_cause(traceback("HTTPError: 401") + CAUSE + gated).exception == "GatedRepoError"


def test_a_stopped_server_has_not_failed_though_its_start_is_cut_or_a_finalizer_raises():
    stop = logged("INFO", "[shutdown] API server: shutdown triggered")
    dead = logged("ERROR", traceback("EngineDeadError: EngineCore encountered an issue.", "get"))
    late = traceback("FileNotFoundError: [Errno 2] gone", "_run_finalizers", "_cleanup")
    assert root_cause(ANSWERED + stop + dead + late) is None


CORE = "(Core pid=4) "
FATAL = logged(
    "ERROR", "EngineCore failed to start.\n" + traceback("ValueError: real", "run"), CORE
)
DIED = logged("ERROR", "Engine core proc Core died unexpectedly, shutting down client.")
STOP = logged("INFO", "[shutdown] API server: shutdown triggered")


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (logged("ERROR", CAUGHT, CORE) + logged("INFO", "Loaded", CORE) + FATAL, "real"),
        (
            logged("ERROR", CAUGHT, "(Worker pid=5) ") + logged("INFO", "Loaded", CORE) + FATAL,
            "no plugin",
        ),
        (
            logged("ERROR", CAUGHT, CORE) + logged("INFO", "Shutting down", CORE) + FATAL,
            "no plugin",
        ),
        (READY + logged("ERROR", CAUGHT) + ANSWERED * 2 + DIED, "died unexpectedly"),
        (
            "terminate called after throwing an instance of 'a::IoException'\n"
            "  what():  Connection closed by peer\nFatal Python error: Aborted\n" + FATAL,
            "real",
        ),
        ("libgomp: Thread creation failed: no resources\n" + WRAPPER, "libgomp"),
        ("(raylet) 2 Workers (tasks / actors) killed due to memory pressure\n" + WRAPPER, "memory"),
        (READY + STOP + logged("INFO", "vLLM API server version 0.9.0") + WRAPPER, "Engine core"),
        (DIED, "died unexpectedly"),
    ],
    ids=range(9),
)
def test_the_error_that_ended_the_engine_is_told_from_those_around_it(log, words):
    assert words in root_cause(log).message


def test_what_a_program_says_as_it_ends_normally_is_no_failure():
    assert root_cause("Processed prompts: 100%|##| 4/4 [00:01<00:00]\n" + DIED) is None
    assert (
        root_cause(READY + STOP + traceback("OSError: closed", "_bootstrap_inner", "poll")) is None
    )
