"""Findings on pasted text, after it has been read and redacted as the commands do."""

import msgspec
import pytest

from envsnap.diagnose.findings import diagnose
from envsnap.sources.pasted import report_in
from tests.support.logs import traceback

MACHINE = """\
PyTorch version: 2.9.0+cu130
Is debug build: False
CUDA used to build PyTorch: 13.0
OS: Ubuntu 24.04 LTS (x86_64)
Python version: 3.12.3 (64-bit runtime)
Is CUDA available: True
GPU models and configuration: GPU 0: NVIDIA L4
Nvidia driver version: 580.65.06
"""
STARTING = "INFO 01-02 03:04:05 [a.py:1] Starting\n"
LOADING = "INFO 01-02 03:04:06 [a.py:1] Starting to load model a/b...\n"
READY = "INFO:     Application startup complete.\n"
CAST = "WARNING 01-02 03:04:05 [a.py:1] Casting torch.bfloat16 to torch.float16.\n"
DOCKER = "docker run --gpus all {} vllm/vllm-openai:v0.11.0 --model a/b"
PIP = "vllm 0.11.0 requires numpy<2.3, but you have numpy 2.4.0 which is incompatible."
NO_MEMORY = "OSError: [Errno 12] Cannot allocate memory"
OLD_DRIVER = MACHINE.replace("580.65.06", "550.54.15")


def import_error(text):
    return traceback(f"ImportError: cannot import name 'X' from {text}")


@pytest.mark.parametrize(
    ("blocks", "expected"),
    [
        ((CAST + "Prompt: 'Hi', Generated text: '!!!!!!!!!!'",), "fp16-overflow"),
        ((CAST, '{"choices": [{"text": "!!!!!!!!!!"}]}'), "fp16-overflow"),
        ((CAST, "Help!!!!!!!!!!"), ""),
        ((DOCKER.format(""), "Bus error (core dumped)"), "shm-too-small"),
        ((DOCKER.format("--ipc=host"), "Bus error (core dumped)"), ""),
        ((MACHINE, "vllm serve a/b -tp 2", STARTING), "tp-exceeds-visible-gpus"),
        ((MACHINE, "vllm serve a/b -tp 2", READY + traceback("KeyError: 1")), ""),
        (
            (MACHINE, "vllm serve a/b -pp 2", traceback("OSError: Gloo connectFullMesh failed")),
            "wrong-network-interface",
        ),
        ((MACHINE, "vllm serve a/b -tp 2", STARTING + traceback("KeyError: 1")), ""),
        ((MACHINE, "vllm serve a/b -tp 2", STARTING + LOADING), ""),
        ((MACHINE, "vllm serve a/b -tp 2"), ""),
        ((OLD_DRIVER, "vllm serve a/b"), ""),
        ((OLD_DRIVER, STARTING), "driver-too-old"),
        ((OLD_DRIVER, READY), ""),
        (("vllm serve a/b --api-key sk-test",), ""),
        (("vllm serve a/b", 'curl -H "Authorization: Bearer test-api-key" localhost'), ""),
        (("vllm serve a/b --api-key wren7",), "secret-in-report"),
        ((traceback(NO_MEMORY),), "host-out-of-memory"),
        ((traceback(NO_MEMORY, source="faulthandler.enable()"),), ""),
        (
            ("a.cu:1: f: block: [0,0,0], thread: [1,0,0] Assertion `a` failed.",),
            "device-side-assert",
        ),
        ((PIP,), "dependency-conflict"),
        ((PIP, "numpy==2.2.6\ntorch==2.8.0\nvllm==0.11.0"), ""),
        ((import_error("'vllm' (unknown location)"),), "shadowed-import"),
        ((import_error("'chain.llms.vllm' (/lib/chain/llms/vllm.py)"),), ""),
        (
            (import_error("'transformers' (/lib/transformers/__init__.py)"),),
            "transformers-mismatch",
        ),
        (
            (DOCKER.format(""), "docker: Error response from daemon: bind: address already in use"),
            "port-in-use",
        ),
    ],
)
def test_findings(blocks, expected):
    text = "".join(f"```\n{block}\n```\n" for block in blocks)
    found = diagnose(report_in(text.encode(), "issue.md"))
    assert " ".join(finding.id for finding in found) == expected


SERVER = "python -m sglang.launch_server --model a/b --enable-dp-attention --speculative-algo NGRAM"
FAULT = "RuntimeError: CUDA error: an illegal memory access was encountered"


@pytest.mark.parametrize(
    ("words", "blamed"),
    [
        ("[Bug] A crash with DP attention", ("--enable-dp-attention",)),
        ("[Bug] NGRAM crashes", ("--speculative-algo",)),
        ("[Bug] A crash\n\nIt works without `--enable-dp-attention`.", ("--enable-dp-attention",)),
        ("[Bug] A crash without DP attention", ()),
        ("[Bug] KeyError: no NGRAM model", ()),
        ("[Bug] A crash\n\nIt fails even with --enable-dp-attention.", ()),
        ("[Bug] A crash\n\n3. Avoid it by not using --enable-dp-attention", ()),
    ],
)
def test_vague_advice_starts_with_what_the_reporter_blames(words, blamed):
    text = f"{words}\n\n```\n{SERVER}\n```\n\n```\n{traceback(FAULT)}```\n"
    recording = report_in(text.encode(), "issue.md")
    assert recording.snapshot.report.blamed == blamed
    advice = diagnose(recording)[0].advice
    assert advice.startswith(f"The report ties the failure to {''.join(blamed)}") == bool(blamed)


@pytest.mark.parametrize("blamed", [("$(id)",), ("wipe-the-disk", "reboot"), ("--a b",)])
def test_m6_only_flags_are_blamed_whatever_a_bundle_says(blamed):
    recording = report_in(f"{SERVER}\n{traceback(FAULT)}".encode(), "issue.md")
    snapshot, replace = recording.snapshot, msgspec.structs.replace
    crafted = replace(snapshot, report=replace(snapshot.report, blamed=blamed))
    assert diagnose(replace(recording, snapshot=crafted)) == diagnose(recording)


def test_vague_advice_names_the_optional_part_that_the_error_came_through():
    outer = traceback("", "verify", file="sglang/srt/speculative/worker.py").rstrip()
    inner = traceback(FAULT, "forward", file="sglang/srt/layers/linear.py").partition("\n")[2]
    (found,) = diagnose(report_in(f"{outer}\n{inner}".encode(), "log.txt"))
    assert found.advice.startswith("The run has speculative decoding. Running without")


@pytest.mark.parametrize(
    ("words", "is_advised"),
    [
        ("It still crashes with --enforce_eager.", False),
        ("I have not tried --enforce-eager.", True),
    ],
)
def test_a_switch_that_the_reporter_tried_in_vain_is_not_advised(words, is_advised):
    text = f"{words}\n\n```\nvllm serve a/b\n```\n\n```\n{traceback(FAULT)}```\n"
    (found,) = diagnose(report_in(text.encode(), "issue.md"))
    assert ("--enforce-eager" in found.advice) == bool(found.changes) == is_advised
