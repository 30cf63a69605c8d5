"""Pairs of real runs: the same failure with other values, and look-alikes."""

import random
import traceback as tracebacks
from itertools import product
from string import ascii_lowercase
from unicodedata import normalize

import pytest
from msgspec.structs import replace

from envsnap.failure.fingerprint import fingerprint
from envsnap.failure.judge import judge_again, judge_run
from envsnap.failure.root_cause import root_cause
from envsnap.failure.sameness import ALL_CODE, ALL_PACKAGES, same_failure
from envsnap.model.failure import Failure, Frame
from envsnap.model.run import Command
from tests.support.logs import SITE, run_program, traceback

SNAPSHOT = "/data/hub/models--acme--tern-7b/snapshots/" + "4f" * 20
CAT, DOG = "the cat sat on a mat", "in hat ran dog"


@pytest.fixture
def fail(tmp_path):
    """Runs a program here, with `v` set, and reads the traceback that Python prints."""

    def run(source, value):
        path = tmp_path / "run.py"
        path.write_text(source)
        with pytest.raises(Exception) as raised:
            exec(compile(source, str(path), "exec"), {"v": value, "here": tmp_path})
        printed = tracebacks.format_exception(raised.type, raised.value, raised.tb.tb_next)
        return root_cause("".join(printed))

    return run


@pytest.mark.parametrize(
    ("source", "one", "other"),
    [
        ("raise RuntimeError(f'Worker {v} died')", 7, 41022),
        ("raise ValueError(f'prompt (length {v}) is longer than 4096')", 5001, 8999),
        ("raise ValueError(v)", "shapes (2x3 and 4x5)", "shapes (17x3 and 4x5)"),
        ("raise ValueError(v)", "tokens [1, 5, 9] differ", "tokens [77, -2] differ"),
        ("raise ValueError(v)", "off by 1.5e-05", "off by 3e-06"),
        ("{}[v]", 3, 977),
        ("{}[v]", "req-deadbeef", "req-12ab34cd"),
        ("{}[v]", "chatcmpl-Xk29aQ7bLm", "chatcmpl-9PzzT4"),
        ("{}[v]", "seq_17", "seq_4"),
        ("int(v)", "cat", "dog"),
        ("raise ValueError(f'wrong answer: {v}')", "out of a hat", "Rome"),
        ("raise ValueError(f'request {v} was lost')", "qzkwjxhb", "mmaeotip"),
        (
            "raise ValueError(v)",
            "late at Mon Mar  2 09:00:01 2026",
            "late at Fri May 15 23:10:00 2026",
        ),
        ("assert 'Paris' in v, f'wrong answer: {v}'", CAT, "dog"),
        ("assert 'Paris' in v, v", CAT, "dog"),
        ("assert 'Paris' in v, 'got %r' % v", CAT, DOG),
        ("text = v\nraise ValueError('not JSON: {}'.format(text))", "an error\nof mine", "{"),
        ("import unittest\nunittest.TestCase().assertEqual(v, 'Paris')", "Rome", "Oslo"),
        ("user = v\nraise OSError(f'no quota for {user}')", "ada", "grace"),
        ("raise OSError(v)", "no quota for REDACTED_USER", "no quota for grace"),
        ("raise OSError(v)", "no quota for root", "no quota for grace"),
        ("raise OSError(v)", "REDACTED_HOST_1 is down", "gpu-a.lab.example is down"),
        ("raise OSError(v)", "bad key REDACTED_SECRET_1 given", "bad key a b c d e f given"),
        ("raise OSError(v)", "acme/tern-7b has no template", f"{SNAPSHOT} has no template"),
        ("def f(n):\n    return f(n - 1) if n else 1 / 0\nf(v)", 1, 2),
        ("def f(n): g(n)\ndef g(n): f(n)\ndef h(n): h(n - 1) if n else f(n)\nh(v)", 1, 2),
    ],
)
def test_values_that_vary_make_no_other_failure(source, one, other, fail):
    a, b = fail(source, one), fail(source, other)
    assert same_failure(a, b) == (True, "", False)
    if not any(name in str(one) for name in ("REDACTED", "root")):
        assert fingerprint(a) == fingerprint(b)


@pytest.mark.parametrize(
    ("source", "one", "other", "why"),
    [
        ("assert v != 1\nassert v != 2", 1, 2, "raised at run.py:2"),
        ("v[0]\nv[0][0]", [], [[]], "raised at run.py:2"),
        ("def f(x): 1 / x\nf(v)\nf(v - 1)", 0, 1, "reached from run.py:3"),
        ("import json\njson.loads(v)\njson.loads('')", "", "1", "raised at run.py:3"),
        ("def f(): 1 / 0\ndef a(): f()\ndef b(): f()\n[a, b][v]()", 0, 1, "reached from"),
        ("1 / v", 0, "", "it is TypeError, not ZeroDivisionError"),
        ("{}[v]", "q_proj", "k_proj", "it says"),
        ("raise ValueError(v)", "bad answer: it is empty", "bad answer: must be a str", "says"),
        ("raise ValueError(v)", "bad text: 'a', too long", "bad text: 'a', not ASCII", "says"),
        ("v.strip()", None, 3, "it says"),
        ("raise ValueError(v)", "the disk is full", "the queue is empty", "it says"),
        ("raise ValueError('too long' if v else 'too short')", 0, 1, "it says"),
        ("raise ValueError('needs 2 GPUs' if v else 'needs 4 GPUs')", 0, 1, "it says"),
        ("why = v\nraise ValueError(f'stopped: {why}')", "it is hot", "it is late", "it says"),
        ("msg = v\nassert not msg, msg", "no weights here", "no config here", "it says"),
        ("assert not v, f'missing {v}'", "a.json", "b.json", "it says"),
        ("open(f'data/{v}/config.json')", "base", "lora", "it says"),
        ("open(here / v / 'config.json')", "base", "lora", "it says"),
        ("raise OSError(v)", "REDACTED_USER has no quota", "ada has no home", "it says"),
        ("raise OSError(v)", "got 'no such file here'", "got 'access is denied'", "it says"),
    ],
)
def test_a_look_alike_is_another_failure(source, one, other, why, fail):
    answer = same_failure(fail(source, one), fail(source, other))
    assert (answer.same, answer.weak) == (False, False)
    assert why in answer.why


@pytest.mark.parametrize(
    ("source", "one", "other", "same"),
    [
        ("raise ValueError('the model wrote ' + v + ' instead')", CAT, DOG, True),
        ("raise ValueError(\n    f'bad output: {v}'\n)", CAT, DOG, True),
        ("m = f'cannot parse {v!r}'\nraise ValueError(m)", CAT, DOG, True),
        ("raise ValueError(f'load failed: {v}')", "the disk is full", "the lock is held", False),
        ("raise ValueError(f'unknown backend {v}')", "flash", "triton", False),
        ("raise ValueError(f'cannot use {v}')", "float16", "float32", False),
        ("raise OSError(f'HTTP {v}')", 401, 503, False),
        ("raise OSError(f'exit status {v}')", 1, 137, False),
        ("raise OSError(v)", "No match\nin the weights", "No match\nin the config", False),
    ],
)
def test_a_value_that_may_or_may_not_vary_gives_a_weak_answer(source, one, other, same, fail):
    answer = same_failure(fail(source, one), fail(source, other))
    assert (answer.same, answer.weak) == (same, True)
    assert answer.why


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("12ab34", "fe9001", True),
        ("u-Kx3_qPz9wLmT", "u-b7RRe-0aYvNc", True),
        ("vjtagvgaqe", "bnhqounbgc", True),
        ("flashmla", "xformers", False),
        ("down_proj", "gate_proj", False),
        ("LlamaForCausalLM", "Qwen2ForCausalLM", False),
        ("MambaMixer", "GemmaModel", False),
        ("fp8_e4m3", "fp8_e5m2", False),
    ],
)
def test_two_random_ids_are_told_from_two_names(one, other, same, fail):
    assert same_failure(fail("{}[v]", one), fail("{}[v]", other)).same is same


@pytest.mark.parametrize("where", ["{}", "job {} is gone", "out/run_{}/a.json", "/data/{}"])
def test_no_two_random_names_make_a_firm_difference(where, fail):
    draw = random.Random(where)
    for letters, length in product((ascii_lowercase, ascii_lowercase + "0123456789_"), (8, 12)):
        for _ in range(10):
            names = ("".join(draw.choices(letters, k=length)) for _ in range(2))
            one, other = (fail("raise OSError(v)", where.format(name)) for name in names)
            answer = same_failure(one, other)
            assert answer.same or answer.weak, answer


def test_an_accent_is_the_same_however_it_is_encoded(fail):
    one, other = (fail("{}[v]", normalize(form, "réglé")) for form in ("NFC", "NFD"))
    assert fingerprint(one) == fingerprint(other) != fingerprint(fail("{}[v]", "regle"))
    assert same_failure(one, other).same


def raised_at(*places, message="bad value"):
    frames = tuple(Frame(file, function, line) for file, function, line in places)
    return Failure("exception", "ValueError", message, frames)


@pytest.mark.parametrize(
    ("changed", "same"),
    [
        ((), False),
        (["env"], False),
        (["torch"], False),
        (["My-Lib"], True),
        (["my_lib/core.py"], True),
        ([ALL_PACKAGES], True),
        ([ALL_CODE], True),
    ],
)
def test_lines_count_only_in_code_that_is_the_same(changed, same):
    a, b = (raised_at(("/a/run.py", "f", 3), (f"{SITE}/my_lib/core.py", "g", n)) for n in (5, 9))
    assert same_failure(a, b, changed=changed).same is same


def test_the_project_still_counts_when_a_library_changed():
    a, b = (raised_at(("/a/run.py", "f", n), (f"{SITE}/lib/core.py", "g", n)) for n in (5, 9))
    assert not same_failure(a, b, changed=["lib"]).same


def test_a_launch_script_and_another_way_through_a_library_do_not_count():
    end = (f"{SITE}/lib/core.py", "g", 4)
    a = raised_at(("/env/bin/tool", "<module>", 8), (f"{SITE}/lib/eager.py", "run", 1), end)
    b = raised_at(("/new/bin/tool", "<module>", 10), (f"{SITE}/lib/graph.py", "run", 7), end)
    assert same_failure(a, b).same


def test_a_redacted_source_line_and_message_match_the_real_ones():
    def refused(prompt):
        said = f"Invalid prompt: '{prompt}', expected a list"
        return root_cause(traceback(f"ValueError: {said}", source=f'raise ValueError("{said}")'))

    assert same_failure(refused("REDACTED_PROMPT"), refused("hello there")) == (True, "", False)


def test_a_message_that_pytests_summary_cut_matches_weakly():
    cut = root_cause("FAILED r.py::f - ValueError: the shard is not in the ind...")
    whole, other = (
        raised_at(("r.py", "f", 1), message=f"the {what} is not in the index")
        for what in ("shard", "layer")
    )
    assert same_failure(cut, whole)[::2] == (True, True)
    assert not same_failure(cut, other).same


def test_pytests_explanation_tells_two_files_on_one_line_apart():
    a, b = (
        replace(
            raised_at(("r.py", "f", 1), message=f"assert False\n+  where False = exists('{name}')"),
            exception="AssertionError",
        )
        for name in ("a.txt", "b.txt")
    )
    assert not same_failure(a, b).same


def test_names_for_one_thing_are_one_name():
    a, b = (raised_at(("r.py", "f", 1), message=f"{m} is bad") for m in ("acme/tern", "/models/0"))
    assert not same_failure(a, b).same
    assert same_failure(a, b, names=["acme/tern", "/models/0"]).same


def test_a_paste_without_a_traceback_matches_weakly():
    answer = same_failure(raised_at(), raised_at(("r.py", "f", 1)))
    assert answer.same and answer.weak


def test_a_gpu_fault_matches_by_its_error_and_the_kernels_words():
    def fault(error, function, asserted=None):
        thread = f"block: [3,0,0], thread: [{len(function)},0,0]"
        said = f"a.cu:9: pick: {thread} Assertion `{asserted}` failed.\n"
        return root_cause(said * bool(asserted) + traceback(error, "main", function))

    triggered = "RuntimeError: CUDA error: device-side assert triggered"
    first = fault(triggered, "embed", "index < size")
    later = fault("RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED", "mm", "index < size")
    assert same_failure(first, later) == (True, "", False)
    assert fingerprint(first) == fingerprint(later)
    assert "`p >= 0`" in same_failure(first, fault(triggered, "embed", "p >= 0")).why
    illegal = "an illegal memory access was encountered"
    torch = fault(f"torch.AcceleratorError: CUDA error: {illegal}", "sync")
    answer = same_failure(torch, fault(f"RuntimeError: Triton Error [CUDA]: {illegal}", "launch"))
    assert answer.same and answer.weak
    assert not same_failure(torch, first).same


def test_hangs_match_by_where_they_wait():
    def hang(*places, message="No progress for 30 s"):
        return replace(raised_at(*places, message=message), kind="hang", exception=None)

    queue = ("/usr/lib/python3.12/queue.py", "get", 171)
    first = hang(("a.py", "f", 3), queue)
    assert same_failure(first, first) == (True, "", False)
    assert not same_failure(first, hang(("a.py", "f", 5), queue)).same
    assert not same_failure(first, hang(("a.py", "g", 3), queue)).same
    assert not same_failure(hang(), first).same
    assert same_failure(hang(("a.py", "spin_on", 3)), hang(("a.py", "spin_on", 4))).same
    waiting = "Still waiting for rank 1"
    assert same_failure(hang(message=waiting), replace(first, message=waiting))[::2] == (True, True)


def test_exits_differ_by_status_and_doubtfully_by_last_words():
    def ended(words, status=1):
        return judge_run(f"{words}\n", Command(exit_code=status, ending="exited"))

    assert same_failure(ended("only 3 rows"), ended("only 12 rows")).same
    assert same_failure(ended("no rows"), ended("no rows", 2))[::2] == (False, False)
    assert same_failure(ended("no rows"), ended("wrong total"))[::2] == (False, True)


OPTIONAL = (
    "import traceback\ntry:\n    import nope\nexcept ImportError:\n    traceback.print_exc()\n"
)


def test_a_caught_traceback_is_not_the_cause(tmp_path):
    log, command = run_program(tmp_path, OPTIONAL + "raise RuntimeError('the real bug')")
    assert judge_run(log, command).message == root_cause(log).message == "the real bug"
    stored = replace(root_cause(log.rpartition("Traceback")[0]), exit_code=1)
    assert judge_again(stored, log, command).message == "the real bug"


def test_an_exit_after_a_caught_traceback_is_the_cause_unless_it_points_back(tmp_path):
    def cause(ending):
        return judge_run(*run_program(tmp_path, OPTIONAL + ending), uncaught=())

    assert cause("raise SystemExit('no data')").message.endswith("last words: no data")
    assert cause("raise SystemExit('Giving up.')").exception == "ModuleNotFoundError"
    assert cause("import warnings; warnings.warn('a leak'); exit(1)").kind == "exception"
    assert cause("raise SystemExit(1)").exception == "ModuleNotFoundError"


def test_of_two_errors_with_the_same_words_the_uncaught_one_is_the_cause(tmp_path):
    source = "import traceback\ntry: [][0]\nexcept Exception: traceback.print_exc()\n[][1]"
    assert judge_run(*run_program(tmp_path, source)).frames[-1].line == 4


def test_unittests_failing_test_is_the_cause(tmp_path):
    source = OPTIONAL + (
        "import unittest\nclass T(unittest.TestCase):\n"
        "    def test_x(self): self.assertEqual(1, 2)\nunittest.main()"
    )
    failure = judge_run(*run_program(tmp_path, source))
    assert (failure.test, failure.message) == ("test_x", "1 != 2")


@pytest.mark.parametrize(
    ("message", "is_same"),
    [
        ("'TernProcessor' object has no attribute '_count_image_tokens'", True),
        ("'TernProcessor' object has no attribute 'shape'", False),
        ("'NoneType' object has no attribute '_count_image_tokens'", False),
    ],
)
def test_a_long_missing_name_is_weakly_the_same_in_code_that_has_moved(message, is_same):
    was, now = (
        Failure("exception", "AttributeError", message, (Frame(f"{SITE}/vllm/{name}.py", name, 9),))
        for name in ("older", "newer")
    )
    answer = same_failure(was, now, changed=[ALL_PACKAGES])
    assert (answer.same, answer.weak) == (is_same, True)
    assert not same_failure(was, now).same


def test_a_reported_error_of_unknown_class_is_compared_weakly_by_what_it_gives():
    replayed = root_cause(traceback("RuntimeError: NCCL error: invalid usage (see above)"))
    for known, same in (
        ({"message": "NCCL error: invalid usage"}, True),
        ({"message": "NCCL error: internal error"}, False),
        ({"frames": replayed.frames[-1:]}, True),
        ({"frames": (Frame("lib/other.py", "load"),)}, False),
    ):
        answer = same_failure(Failure("exception", probable=True, **known), replayed)
        assert (answer.same, answer.weak) == (same, True)


def test_the_top_of_a_traceback_does_not_match_every_error_below_it():
    replayed = root_cause(traceback("KeyError: 1", "main", "serve", "start", "load", "read"))
    cut = Failure("exception", frames=replayed.frames[:2], probable=True)
    assert not same_failure(cut, replayed).same
