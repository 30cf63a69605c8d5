import json
import platform
import sys

from envsnap.cli.main import main
from tests.support.cli import envsnap
from tests.support.recordings import bundled, machine, packages, recording


def test_two_bundles(tmp_path, capsys):
    good = recording(failure=None, machines=(machine(packages=packages(numpy="1", torch="2.7")),))
    paths = [str(bundled(good, tmp_path / "a")), str(bundled(recording(), tmp_path / "b"))]
    assert main(["diff", *paths, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["differences"]
    assert [(d["field"], d["a"], d["b"]) for d in found] == [
        ("packages.torch", "2.7", "2.8.0"),
        ("packages.numpy", "1", "2.2.6"),
    ]
    assert main(["diff", *paths]) == 0
    rows = [" ".join(row.split()) for row in capsys.readouterr().out.splitlines()]
    assert "packages.torch 2.7 2.8.0 in the traceback" in rows
    assert main(["diff", paths[0], paths[0]]) == 0
    assert "No differences" in capsys.readouterr().out


def test_without_b_it_is_this_machine(tmp_path):
    bundle = bundled(recording(), tmp_path / "a")
    done = envsnap("diff", bundle, "--python", sys.executable, "--json", expect=0)
    found = {d["field"]: d["b"] for d in json.loads(done.stdout)["differences"]}
    assert found.get("python.version", "3.12.9") == platform.python_version()
    assert found["packages.pytest"]
    assert not any(field.startswith(("engine.arguments", "command.argv")) for field in found)


def test_standard_input_cannot_be_both_sides(capsys):
    assert main(["diff", "-", "-"]) == 2
    assert "only once" in capsys.readouterr().err
