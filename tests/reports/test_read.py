import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from envsnap.diagnose.findings import diagnose
from envsnap.diagnose.missing import missing
from envsnap.reports.read import NoReport
from tests.reports.samples import ARGV, COMMAND, FLAT, ISSUE, LOG, PLAIN, SECTIONED
from tests.support.logs import prefixed
from tests.support.pastes import FORMS, essence, read_report

OTHER = 'Traceback (most recent call last):\n  File "b.py", line 1, in f\nOSError: mine\n'


def test_an_issue():
    recording = read_report([ISSUE])
    snapshot = recording.snapshot
    assert snapshot.report.read == ("vLLM collect_env", "command", "log")
    assert (snapshot.origin, snapshot.command.argv) == ("import", ARGV)
    assert (snapshot.failure.exception, snapshot.failure.message) == ("KeyError", "'factor'")
    assert recording.log == LOG
    assert "core.py" in LOG.split("\n")[snapshot.failure.log_line - 1]


def test_markdown_plain_text_and_separate_files_agree():
    expected = essence(read_report([ISSUE]))
    assert essence(read_report([PLAIN])) == expected
    assert essence(read_report([LOG, COMMAND, SECTIONED])) == expected
    assert read_report([PLAIN]).log == LOG


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("text", [PLAIN, ISSUE, LOG], ids=["plain", "issue", "log"])
def test_every_form_of_paste_gives_the_same_result(text, form):
    assert essence(read_report([FORMS[form](text)])) == essence(read_report([text]))


@pytest.mark.parametrize("text", [FLAT, SECTIONED, LOG], ids=["flat", "sectioned", "log"])
def test_paragraphs_that_lost_their_line_breaks(text):
    run_on = "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n")) + "\n"
    assert essence(read_report([run_on])) == essence(read_report([text]))


@pytest.mark.parametrize(
    "marker",
    [
        "[maintainer2]",
        "[some-one]",
        "some-one commented on Mar 3, 2025",
        "**some-one** commented 2 days ago",
        "some-one on Mar 3",
        "### Comment by @some-one",
        "author:\tsome-one\nassociation:\tnone\n--",
        "On Mon, 3 Mar 2025, Some One wrote:",
        "Before submitting a new issue...",
    ],
)
def test_a_later_comments_traceback_is_not_mixed_in(marker):
    recording = read_report([f"{FLAT}\nIt answers nonsense.\n\n{marker}\n\n{COMMAND}\n{OTHER}"])
    snapshot = recording.snapshot
    assert (snapshot.failure, snapshot.command.argv, recording.log) == (None, (), "")
    assert any("first report" in note for note in snapshot.report.left_out)


def test_a_report_in_prose_is_still_the_first_report():
    text = f"Title\n\n[reporter]\n\nI run `vllm serve a/b` and it is slow.\n\n[user2]\n\n{OTHER}"
    snapshot = read_report([text]).snapshot
    assert (snapshot.engine.model, snapshot.failure) == ("a/b", None)


def test_the_first_post_with_a_report_is_read_with_its_date():
    text = f"a opened on Mar 1, 2025\n\nA question.\n\nb commented on Mar 3, 2025\n\n{LOG}"
    snapshot = read_report([text]).snapshot
    assert (snapshot.failure.exception, snapshot.report.date) == ("KeyError", "2025-03-03")


def test_sections_of_a_unit_file_are_no_authors():
    text = f"[Unit]\n\n[Service]\nUser=x\n\n[tool]\n\nx = 1\n\n{LOG}"
    assert read_report([text]).snapshot.failure.exception == "KeyError"


def test_a_crash_of_collect_env_is_the_failure_only_when_there_is_no_other():
    crash = OTHER.replace("b.py", "collect_env.py")
    assert (
        read_report([f"```\n{crash}```\n```\n{LOG}```\n"]).snapshot.failure.exception == "KeyError"
    )
    assert read_report([crash]).snapshot.failure.exception == "OSError"


def test_what_the_reporter_says_next_is_not_part_of_the_message():
    for words in ("Any idea what I am doing wrong?", "Expected behavior\nIt starts."):
        assert read_report([f"{OTHER}{words}\n"]).snapshot.failure.message == "mine"


def start_of(version, model, workers=1):
    stamp = "INFO 08-02 09:00:01 [a.py:1]"
    return [
        f"{stamp} vLLM API server version {version}\n",
        f"{stamp} non-default args: {{'model': '{model}'}}\n",
        *[f"{stamp} Initializing a V1 LLM engine (v{version}) with config: model='{model}'\n"]
        * workers,
    ]


GOOD, BAD = start_of("0.8.5", "a/good"), start_of("0.9.1", "a/bad", workers=2)


@pytest.mark.parametrize(
    "parts",
    [
        [*GOOD, *BAD, OTHER],
        [*BAD, OTHER, *GOOD],
        [*GOOD, *BAD, OTHER, *GOOD],
        [*GOOD, BAD[-1], OTHER],
        [GOOD[-1], *BAD, OTHER],
        [*start_of("0.9.1", "a/good"), *BAD, OTHER],
    ],
)
def test_of_several_servers_the_failing_one_gives_version_and_model(parts):
    engine = read_report(["".join(parts)]).snapshot.engine
    assert (engine.version, engine.logged_version, engine.model) == ("0.9.1", "0.9.1", "a/bad")


def boxed(text, side="│"):
    return "".join(f"{side} {row:<130} {side}\n" for row in text.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        LOG.replace("KeyError: 'factor'", "**KeyError: 'factor'**"),
        LOG.replace("'factor'", "'**factor**'"),
        LOG.replace("KeyError:", "**KeyError**:"),
        "".join(f"**{row}**\n" for row in LOG.splitlines()),
        f"**{LOG.rstrip()}**\n",
        f"`{LOG.rstrip()}`\n",
        f"╭── Error ──╮\n{boxed(LOG)}╰──╯\n",
        boxed(LOG, "┃"),
        boxed(LOG, "|"),
    ],
    ids=["line", "word", "name", "each line", "all", "inline code", "panel", "heavy", "ascii"],
)
def test_bold_and_boxes_change_nothing(text):
    assert essence(read_report([text])) == essence(read_report([LOG]))


def test_pythons_stars_are_not_bold():
    log = OTHER.replace(
        "\nOS", "\n    f(a**2, b ** c, '***', '**/a/**', **x, **y)\n    **kwargs)\nOS"
    )
    assert read_report([log]).log == log


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[Bug]: KeyError: 'bias' when loading a LoRA\n\nPlease help.", "'bias'"),
        ("[Bug]: KeyError: 'bi\n\nIt says `KeyError: 'bias'`, and stops.", "'bias'"),
        ("Title\n\nIt ends in `KeyError('bias (0)')`.", "bias (0)"),
        ("[Bug] KeyError: 'bias'\n\n" + OTHER.replace("b.py", "check_env.py"), "'bias'"),
        ("Title\n\nI get **KeyError: 'bias'**. What now?", "'bias'"),
        ("Title\n\n    Avoid KeyError: 'bias' in the loader (#12)", None),
        ("Title\n\nPreviously I got `KeyError: 'bias'`. Now it is slow.", None),
    ],
)
def test_an_error_that_is_only_quoted_is_the_probable_failure(text, message):
    failure = read_report([f"{text}\n\n{FLAT}"]).snapshot.failure
    assert (failure and (failure.message, failure.probable)) == (message and (message, True))


def test_a_compilers_reason_is_a_cause_that_is_in_the_log():
    raised = "subprocess.CalledProcessError: Command '['gcc']' returned non-zero exit status 1."
    log = OTHER.replace("b.py", "/env/vllm/b.py").replace("OSError: mine", raised)
    reason = "a.h:3:10: fatal error: stddef.h: No such file or directory\n"
    ids = [
        {f.id for f in diagnose(read_report([f"```\n{text}```"]))} for text in (log, reason + log)
    ]
    assert ["cause-not-in-log" in found for found in ids] == [True, False]


@pytest.mark.parametrize("form", ["{}", "```\n{}\n```"])
def test_a_bare_error_line_is_the_probable_failure(form):
    said = "error: the stack frame exceeds its limit"
    failure = read_report([f"{FLAT}\nI get this:\n\n{form.format(said)}\n"]).snapshot.failure
    assert (failure.kind, failure.message, failure.probable) == ("exit", said, True)


def test_carriage_returns_that_an_editor_spelt_out():
    assert read_report([LOG.replace("\n", "^M\n")]).log == LOG


def test_the_failure_in_the_middle_of_a_long_log():
    filler = "INFO 08-02 09:00:03 [loggers.py:1] Running: 0 reqs\n" * 25_000
    recording = read_report([f"{FLAT}\n{filler}{LOG}{filler}"])
    assert recording.log == filler + LOG + filler
    assert recording.snapshot.failure.exception == "KeyError"
    assert recording.snapshot.machine.python.version == "3.11.10"


@pytest.mark.parametrize(
    "text",
    [
        "",
        " \n\n",
        "vllm serve fails for me, with an error. Python is 3.12.\nHas anyone seen this?\n",
        "Shopping:\n- eggs 12\n- milk 1.5\n",
        "Before submitting a new issue...\n",
        "name,version\nalpha,1.0\n",
        '{"name": "x", "version": "1.0"}\n',
        "It was a dark and stormy night.\n" * 40_000,
    ],
    ids=range(8),
)
def test_text_without_a_report_is_refused(text):
    with pytest.raises(NoReport, match="no report"):
        read_report([text])


def test_m6_a_link_that_is_offered_as_a_command_has_no_shell_syntax():
    with pytest.raises(NoReport) as caught:
        read_report(["See https://example.org/files/1/a.zip;`x`$Y|z please.\n"])
    assert caught.value.advice.endswith("envsnap show https://example.org/files/1/a.zip")


PIECES = [
    *ISSUE.split("\n"),
    "'",
    '"',
    "\\",
    "```",
    "LLM(",
    "command: [",
    "<pre>",
    "[x]",
    "$",
    "\ud800",
]


@settings(
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=8), max_size=30), st.sampled_from("\n "))
def test_any_jumble_is_read_or_refused(pieces, between):
    try:
        recording = read_report([between.join(pieces)])
    except NoReport:
        return
    assert recording.snapshot.origin == "import"


@pytest.mark.parametrize("label", ["vllm-1  | ", "2026-03-01T09:00:00.1Z ", "0: "])
@pytest.mark.parametrize("text", [FLAT, SECTIONED], ids=["flat", "sectioned"])
def test_an_environment_that_a_container_printed(text, label):
    assert essence(read_report([prefixed(label, text + LOG)])) == essence(read_report([text + LOG]))


def test_an_issue_or_a_package_list_saved_as_json():
    saved = json.dumps({"title": "A crash", "body": ISSUE})
    assert essence(read_report([saved])) == essence(read_report([ISSUE]))
    listed = read_report([json.dumps([{"name": "vllm", "version": "0.11.0"}])])
    assert listed.snapshot.engine.version == "0.11.0"


@pytest.mark.parametrize("joint", ["\n", " "], ids=["lines", "one line"])
def test_the_packages_are_read_after_a_long_and_broken_cpu_section(joint):
    cpu = "Thread(s) per core: 2\nFlags: fpu\nvme de pse\n" + "Vulnerability Mds: None\n" * 20
    text = SECTIONED.replace("Model name:", f"{cpu}Model name:").replace("\n", joint) + "\n"
    assert essence(read_report([text]))["packages"] == essence(read_report([SECTIONED]))["packages"]


@pytest.mark.parametrize("text", ["[Bug]: slow\n\nWhy?\n", "### Describe the bug\n\nIt is slow.\n"])
def test_an_issue_that_holds_nothing_is_answered_with_what_to_ask_for(text):
    assert missing(read_report([text]).snapshot).command == "envsnap capture -- YOUR COMMAND"


@pytest.mark.parametrize("line", ["    author: str", "about 2 months ago", "[Installation]:"])
def test_a_line_like_an_authors_does_not_end_the_report(line):
    snapshot = read_report([f"vllm serve a/b\n\n{line}\n\nvllm==0.9.1\n"]).snapshot
    assert (snapshot.engine.version, snapshot.report.left_out) == ("0.9.1", ())
