import subprocess
import sys

import pytest

import envsnap
from envsnap import api


def test_every_name_is_offered_even_after_its_namesake_module_is_imported():
    assert all(getattr(envsnap, name) is getattr(api, name) for name in api.__all__)
    with pytest.raises(AttributeError):
        _ = envsnap.absent


def test_importing_envsnap_loads_nothing_heavy():
    code = "import envsnap, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name for name in loaded if "envsnap." in name or "msgspec" in name} == {
        "envsnap.version"
    }


def test_capture_read_and_replay(reporter, tmp_path):
    bundle, python = tmp_path / "bundle.zst", str(reporter.install().python)
    code = "import envsnap, pathlib, sys\n"
    code += "options = envsnap.CaptureOptions(output=pathlib.Path(sys.argv[1]))\n"
    code += "assert envsnap.capture_command(sys.argv[2:], options).status == 1"
    subprocess.run([sys.executable, "-c", code, bundle, python, "-c", "{}['key']"], check=True)

    failure = envsnap.load(bundle).recording.snapshot.failure
    assert envsnap.verify(bundle).trusted and envsnap.diff(bundle, bundle) == ()
    options = envsnap.ReplayOptions(runtime="venv")
    with pytest.raises(envsnap.EnvsnapError, match="not accepted"):
        envsnap.replay_bundle(bundle, options, consent=lambda plan: False)
    outcome = envsnap.replay_bundle(bundle, options, consent=lambda plan: True)
    assert outcome.verdict == "reproduced"
    assert envsnap.fingerprint(outcome.failure) == envsnap.fingerprint(failure)
