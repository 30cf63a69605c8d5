"""The labelled reports beside the project, read as `envsnap show FILE --json` reads them."""

import json

import pytest

from envsnap.cli.main import main
from envsnap.reports.read import read_report
from envsnap.sources.load import load
from tests.support.kept import SHARED, needs_shared
from tests.support.pastes import FORMS, essence

pytestmark = needs_shared

EXPECTED = {
    f"{labels.parent.name}/{name}": facts
    for labels in sorted(SHARED.glob("*/expected.json"))
    for name, facts in json.loads(labels.read_text()).items()
}


@pytest.mark.parametrize("name", EXPECTED)
def test_as_labelled(name, capsys):
    assert main(["show", str(SHARED / name), "--json"]) == 0
    shown, expected = json.loads(capsys.readouterr().out), EXPECTED[name]
    failure, devices = shown["failure"] or {}, shown["gpu"]["devices"]
    equal = {
        "kind": failure.get("kind", "none"),
        "exception": failure.get("exception"),
        "no_exception": failure.get("exception") is None,
        "vllm_version": shown["engine"]["version"],
        "model": shown["engine"]["model"],
        "python_version": shown["python"]["version"],
        "torch_version": shown["torch"]["version"],
        "gpu_count": len(devices),
        "driver_version": shown["gpu"]["driver_version"],
    }
    within = {
        "message_contains": failure.get("message"),
        "os": shown["system"]["os"],
        "gpu_name": devices and devices[0]["name"],
    }
    for key in expected.keys() & equal.keys():
        assert equal[key] == expected[key], key
    for key in expected.keys() & within.keys():
        assert expected[key] in within[key], key
    assert failure.get("exception") in expected.get("exception_any", [failure.get("exception")])
    packages = {package["name"]: package["version"] for package in shown["packages"]}
    assert expected.get("packages", {}).items() <= packages.items()
    assert set(expected.get("findings", ())) <= {finding["id"] for finding in shown["findings"]}


@pytest.mark.parametrize("form", ["quoted", "collapsed", "details", "later-comment"])
def test_the_form_of_the_paste_changes_nothing(form):
    for name in EXPECTED:
        text = (SHARED / name).read_text()
        assert essence(read_report([FORMS[form](text)])) == essence(read_report([text])), name


def recording_of(start):
    (path,) = (SHARED / "reports").glob(f"{start}-*.txt")
    return load(str(path)).recording


def test_a_command_of_eight_lines_and_a_matrix_of_eight():
    snapshot = recording_of("phi4").snapshot
    assert len(snapshot.command.argv) == 11
    assert [row.count("NV18") for row in snapshot.machine.gpu.topology] == [7] * 8
    assert snapshot.engine.logged_version != snapshot.engine.version


def test_a_command_inside_a_sentence():
    snapshot = recording_of("mllama").snapshot
    assert snapshot.command.argv == ("vllm", "serve", snapshot.engine.model)
    assert "VLLM_USE_V1" not in snapshot.command.env


def test_a_pasted_key_is_nowhere():
    words = next((SHARED / "reports").glob("gemma-*.txt")).read_text().split()
    recording = recording_of("gemma")
    assert words[words.index("--api-key") + 1] not in repr(recording)
    assert recording.snapshot.engine.commit == "3556a414"


def test_a_notebook_whose_model_is_missing():
    snapshot = recording_of("custom-model").snapshot
    assert snapshot.command.env["VLLM_USE_V1"] == "1"
    assert snapshot.engine.arguments["max-model-len"] == "2048"
    assert "model's code" in snapshot.report.missing_code[0]


def test_arguments_from_the_log():
    assert recording_of("fips").snapshot.engine.arguments["tensor-parallel-size"] == "4"
