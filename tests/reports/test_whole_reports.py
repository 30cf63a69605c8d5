"""Reports as people write them today, and the logs of the newest engines."""

import pytest

from tests.support.logs import prefixed, traceback
from tests.support.pastes import read_report

ERROR = traceback("ValueError: too big")
CORE = prefixed("(Core pid=1) ERROR 01-02 03:04:05 [core.py:55] ", ERROR)
FORM = "### Describe the bug\n\n"


def snapshot_of(text):
    return read_report([text]).snapshot


def facts(snapshot):
    gpus = [device.name for device in snapshot.machine.gpu.devices]
    return snapshot.engine.name, snapshot.engine.version, snapshot.engine.model, gpus


@pytest.mark.parametrize(
    "text",
    [
        " ".join(ERROR.split()),
        " ".join(CORE.split()),
        CORE.replace("ValueError: too big", "**ValueError: too big**"),
        f"{FORM}{ERROR}\nThe same weights load elsewhere.\n",
        f"{FORM}{ERROR}\nand then it exits\n\n{traceback('EOFError')}",
        f"```\n{ERROR}```\nAnd before that:\n```\nNo GPU yet\n[Gloo] Rank 0 is connected\n```\n",
        f"```\n{ERROR.rstrip()}`\n```\n",
        f"{FORM}{ERROR}\n换一个模型也一样\n",
        "".join(reversed(prefixed("ERROR 2026-01-02T03:04:{n}Z ", ERROR).splitlines(True))),
        prefixed("[2026-01-02 03:04:05.123 DP0 ATTN_CP1 MOE_DP0 TP1 EP1] ", ERROR),
        traceback("zmq.error.ZMQError: Operation not supported", "loop", "poll") + CORE,
        traceback("RuntimeError: Frontend process failed during engine core initialization.")
        + CORE,
    ],
    ids=range(12),
)
def test_the_error_is_read_whole_and_alone(text):
    failure = snapshot_of(text).failure
    assert (failure.exception, failure.message, len(failure.frames)) == ("ValueError", "too big", 2)


@pytest.mark.parametrize("form", ["{}", FORM + "```\n{}```\n"])
def test_a_programs_own_second_paragraph_stays(form):
    error = traceback("OSError: no file\n\nThe folder is empty.")
    assert snapshot_of(form.format(error)).failure.message.endswith("empty.")


@pytest.mark.parametrize(
    "answer",
    [
        '{"object":"error","message":"no \\"x\\" here","type":"BadRequestError","code":400}',
        '{\n "error": {\n  "message": "no \\"x\\" here",\n  "type": "BadRequestError"\n }\n}',
        "Answer(object='error', code=400, message='no \"x\" here', type='BadRequestError')",
    ],
)
def test_a_servers_answer_is_the_failure_when_there_is_no_other(answer):
    text = f"vllm serve a/b\n\n```\n{answer}\n```\n"
    failure = snapshot_of(text).failure
    assert (failure.exception, failure.message) == ("BadRequestError", 'no "x" here')
    assert failure.probable
    assert snapshot_of(f"{text}```\n{ERROR}```").failure.exception == "ValueError"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("docker build -f docker/Dockerfile.cpu -t engine .", None),
        (" => [base 1/4] FROM a\n => ERROR [base 2/4] RUN make all    3.2s", "RUN make all"),
        ('#7 [2/4] RUN make\n#7 ERROR: process "make" did not complete successfully: 2', "process"),
        ("The command '/bin/sh -c make' returned a non-zero code: 2", "non-zero"),
    ],
)
def test_an_images_build_is_a_report(text, said):
    snapshot = snapshot_of(f"It fails to build.\n\n```\n{text}\n```\n")
    assert said in snapshot.failure.message if said else snapshot.failure is None
    assert snapshot.command.argv == ()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "(APIServer pid=1) INFO 01-02 03:04:05 [a.py:1] vLLM server version 0.35.0, "
            "serving model acme/Wren-7B",
            ("vllm", "0.35.0", "acme/Wren-7B", []),
        ),
        (
            "[2026-01-02 03:04:05] server_args={'model_path': 'acme/Wren-7B', 'tp_size': 1}",
            ("sglang", None, "acme/Wren-7B", []),
        ),
        (
            "Python: 3.11.9\nNPU available: True\nNPU 0,1: Ascend910B3\nsglang: 1.0.1\n",
            ("sglang", "1.0.1", None, ["Ascend910B3"] * 2),
        ),
        (
            "## Environment\n- **vLLM**: 0.19.1 (Docker image `vllm/vllm-openai:latest`)\n"
            "- **Hardware**: 2× RTX 6000 Pro (96 GB each)\n- **Model**: `acme/Wren` (FP8)\n",
            ("vllm", "0.19.1", "acme/Wren", ["RTX PRO 6000"] * 2),
        ),
        (
            "| Component | Version |\n|---|---|\n| vLLM | `0.17.1rc1.dev9+gabc1234` |\n"
            "| GPU | NVIDIA GB10 (DGX Spark, sm_121) |\n| Model | acme/Wren-7B |\n",
            ("vllm", "0.17.1rc1.dev9+gabc1234", "acme/Wren-7B", ["NVIDIA GB10"]),
        ),
        (
            "vLLM version 0.9.1\n\nWith 0.8.5 it even crashes. acme/Wren-30B-A3B repeats itself "
            "on 4 * A 800, but acme/Wren-7B works.",
            ("vllm", "0.9.1", "acme/Wren-30B-A3B", ["A800"] * 4),
        ),
        (
            "I have 2 NVIDIA 3090s.\n\ndocker run a.example/vllm-mirror:v0.9.1-b2 vllm serve a/b",
            ("vllm", "0.9.1", "a/b", ["RTX 3090"] * 2),
        ),
        (
            "Regression for AWQ from v0.8.5 to v0.9.1\n\nI use `vllm serve --port 1 --model` here.",
            ("vllm", "0.9.1", None, []),
        ),
        (
            "[Bug] SGLang is less accurate\n\nvllm serve a/old\n\nsglang serve --model-path a/new",
            ("sglang", None, "a/new", []),
        ),
    ],
)
def test_facts(text, expected):
    assert facts(snapshot_of(text)) == expected


@pytest.mark.parametrize(
    ("text", "argv"),
    [
        ("I ran `vllm serve a/b \\\n  --port 1`. Then it ends.", "vllm serve a/b --port 1"),
        ("python -m uv pip install a\npython use_existing_torch.py\npython go.py", "python go.py"),
        ("x) me@box:/# python -u -m vllm.a --model a/b", "python -u -m vllm.a --model a/b"),
        ("- pytest a.py::t[0]: **passes**\n- pytest a.py::t[1]: **fails**", "pytest a.py::t[1]"),
        (
            "Start it first: python -m sglang_router.a --model a/b",
            "python -m sglang_router.a --model a/b",
        ),
        ("```\nvllm serve a/b \\\n  > out.log 2>&1\n```", "vllm serve a/b"),
        ("vllm serve a/b --host [0.0.0.0](http://0.0.0.0/)", "vllm serve a/b --host 0.0.0.0"),
        ("Is vllm serve --config broken\n\nI run `vllm serve a/b` here.", "vllm serve a/b"),
    ],
)
def test_the_command(text, argv):
    assert " ".join(snapshot_of(text).command.argv) == argv


def test_a_bare_error_counts_only_as_a_logs_last_line():
    log = "[2026-01-02 03:04:05] error: a set is not serializable\n"
    assert snapshot_of(log).failure.message == "error: a set is not serializable"
    assert snapshot_of(log + "[2026-01-02 03:04:06] Decode batch.\n").failure is None


def test_a_benchmarks_empty_sum_follows_from_the_answers_that_it_lost():
    lost = traceback("aiohttp.ClientPayloadError: cut", "request", "read")
    summing = traceback("IndexError: empty", "<module>", "calculate_metrics", "percentile")
    assert snapshot_of(lost + summing).failure.exception == "ClientPayloadError"


@pytest.mark.parametrize(
    ("text", "exception", "message"),
    [
        ('An IndexError ("no such item") is raised.', "IndexError", "no such item"),
        ("A missing key triggers an AttributeError.", "AttributeError", ""),
        ("```\na.h:4:2: error: no such type\n```", None, "a.h:4:2: error: no such type"),
        ("It answers CUDA Error:bad value, so I gave up.", None, "CUDA Error:bad value"),
        ('```\n{"error": {"message": "too short"}}\n```', None, "too short"),
        (
            '```\nFile "a.py", line 1, in f\n  raise OSError("no source")\n```',
            "OSError",
            "no source",
        ),
    ],
)
def test_an_error_that_is_quoted_in_part(text, exception, message):
    failure = snapshot_of(f"{FORM}{text}\n").failure
    assert (failure.exception, failure.message, failure.probable) == (exception, message, True)


def test_an_error_in_sglangs_scheduler_is_fatal_though_requests_are_still_answered():
    log = (
        "[2026-01-02 03:04:05 TP0] TpModelWorkerClient hit an exception: "
        "Traceback (most recent call last):\n"
        '  File "/s/sglang/srt/managers/tp_worker_overlap_thread.py", line 1, in forward\n'
        "RuntimeError: attention failed, an illegal memory access was encountered\n"
        '[2026-01-02 03:04:05] INFO: 127.0.0.1:1 - "POST /v1/completions HTTP/1.1" 200 OK\n'
        "terminate called after throwing an instance of 'c10::Error'\n"
        "  what():  CUDA error: an illegal memory access was encountered\n"
    )
    assert snapshot_of(log).failure.message.startswith("attention failed")


def test_an_error_that_could_be_raised_is_no_failure():
    assert snapshot_of(f"{FORM}If a key is missing, it raises a KeyError.\n").failure is None


def test_a_launchers_word_gives_way_to_the_usage_error_that_it_saw():
    refused = "launch_server.py: error: the following arguments are required: --model-path\n"
    failure = snapshot_of(refused + traceback("RuntimeError: Failed to start server one")).failure
    assert failure.kind == "exit" and "--model-path" in failure.message


@pytest.mark.parametrize(
    ("log", "ending"),
    [
        ('File "a.py", line 1, in f\n     raise TypeError(\n TypeError: too big', "too big"),
        ("ValidationError: 1 validation error for Config\nValue error, too big", "too big"),
        (traceback('OSError: too big. Stack trace: File "b.py", line 2, in g'), "in g"),
    ],
)
def test_a_message_is_found_whatever_stands_around_it(log, ending):
    assert snapshot_of(f"{FORM}```\n{log}\n```\n").failure.message.endswith(ending)


def test_sglang_is_known_by_its_statistics():
    log = "[2026-01-02 03:04:05] Decode batch. #running-req: 2\nRuntimeError: too big\n"
    assert snapshot_of(log).engine.name == "sglang"
