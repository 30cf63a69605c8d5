"""Errors that a written report quotes, points at, or names in its title."""

import pytest

from tests.support.logs import prefixed, traceback
from tests.support.pastes import read_report

ERROR = traceback("ValueError: too big")


def failure_of(body, title="[Bug]: it stops"):
    text = f"{title}\n\n### Describe the bug\n\n```\nvllm serve a/b\n```\n\n{body}\n"
    return read_report([text]).snapshot.failure


def block(text):
    return f"```\n{text.rstrip()}\n```\n"


@pytest.mark.parametrize(
    ("body", "exception", "message"),
    [
        ("启动时出现ImportError: no kernels，请看", "ImportError", "no kernels"),
        ('It throws a ValueError "no trace files" each time.', "ValueError", "no trace files"),
        (
            block("[2026-01-02 03:04:05] Request 7 with exception LinkError(room=4): peer gone"),
            "LinkError",
            "peer gone",
        ),
        ("I get `KeyError: no loop`. Now what should I do?", "KeyError", "no loop"),
        ("Previously it ran. Now it says `KeyError: no loop`.", "KeyError", "no loop"),
        (block("go()\n# RuntimeError: bad launch"), "RuntimeError", "bad launch"),
        (block('File "a.py", line 1, in f return g() OSError: full'), "OSError", "full"),
        ("All it says is `NCCL Error: invalid usage`.", None, "NCCL Error: invalid usage"),
        (
            "The log has this error:\n" + block("ERROR 01-02 03:04:05 [a.py:1] Cannot advance"),
            None,
            "Cannot advance",
        ),
        (
            block('INFO:     192.0.2.1:5 - "POST /v1/score HTTP/1.1" 500 Internal Server Error'),
            "HTTP 500",
            "POST /v1/score answered 500",
        ),
        (
            block(ERROR.rpartition("ValueError")[0]),
            None,
            "The traceback is cut off before its error",
        ),
        (
            "I get this error:\n" + block("No room is left. Lower it"),
            None,
            "No room is left. Lower it",
        ),
        (f"{ERROR}This began with the new driver.", "ValueError", "too big"),
    ],
)
def test_the_error_is_read(body, exception, message):
    failure = failure_of(body)
    assert (failure.kind, failure.exception, failure.message) == ("exception", exception, message)


@pytest.mark.parametrize(
    "body",
    [
        block('if n < 0:\n    raise ValueError("n is negative")'),
        block("WARNING 01-02 03:04:05 [a.py:1] No ops: ImportError('no libcuda here')"),
        block("ERROR 01-02 03:04:05 [a.py:1] Cannot use this backend on an old GPU"),
        'It should raise a ValueError "sizes do not match" at once.',
        "Parsing Exception: the call is streamed as text.",
        block(traceback("AttributeError: no version", "<module>", file="collect_env.py")),
    ],
)
def test_no_failure_is_invented(body):
    assert failure_of(body) is None


@pytest.mark.parametrize(
    ("quote", "signal"),
    [("bash: vllm: command not found", None), ("LLVM ERROR: no such target", "SIGABRT")],
)
def test_a_sentence_quotes_a_programs_last_words(quote, signal):
    failure = failure_of(f"All that I get is `{quote}`, each time.")
    assert (failure.message, failure.signal, failure.probable) == (quote, signal, True)


def test_a_failed_step_of_a_build_has_the_compilers_reason():
    failure = failure_of(block("FAILED: a/b.cu.o\n/src/b.cu(14): error: wren is ambiguous"))
    assert failure.message.startswith("/src/b.cu(14): error: wren is ambiguous")


def test_the_collectors_crash_counts_when_the_title_is_about_it():
    crash = block(traceback("AttributeError: no version", "<module>", file="collect_env.py"))
    assert failure_of(crash, "[Bug]: collect_env crashes").exception == "AttributeError"


@pytest.mark.parametrize(
    ("title", "first", "second", "exception"),
    [
        ("the cache was freed twice", "KeyError: the cache was freed twice", ERROR, "KeyError"),
        ("KeyError in the cache", ERROR, traceback("KeyError: 4"), "KeyError"),
        ("it stops", ERROR, traceback("KeyError: 4"), "ValueError"),
        ("KeyError", ERROR + traceback("KeyError: 4", "other"), "", "ValueError"),
        ("EngineDeadError", ERROR, traceback("EngineDeadError: gone"), "ValueError"),
        ("APIConnectionError", ERROR, traceback("APIConnectionError: gone"), "ValueError"),
    ],
)
def test_the_title_chooses_among_separate_errors(title, first, second, exception):
    body = f"{block(first)}\nAnother time:\n\n{block(second)}"
    assert failure_of(body, f"[Bug]: {title}").exception == exception


def test_another_blocks_good_start_does_not_clear_an_error():
    caught = block(traceback("OSError: no plugin", "probe", "load"))
    good = block("INFO:     Application startup complete.")
    assert failure_of(f"{caught}\nWith the old release:\n\n{good}").frames


def test_a_block_is_unwrapped_though_another_is_wider():
    said = "a message that is too long for so narrow a terminal"
    rows = traceback(f"ValueError: {said}", "load", "read", file="models/some/loader.py")
    rows = prefixed("(Core pid=1) ERROR 01-02 03:04:05 [core.py:55] ", rows).splitlines()
    wrapped = "\n".join(row[at : at + 72] for row in rows for at in range(0, len(row), 72))
    wide = f"INFO 01-02 03:04:05 [a.py:1] {'x' * 200}"
    assert failure_of(block(wide) + block(wrapped)).message == said
