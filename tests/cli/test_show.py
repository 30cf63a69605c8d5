import json
import os
import pty
import subprocess
import sys

import pytest
from msgspec.structs import replace

from envsnap.bundle.keys import throwaway_key
from envsnap.cli.main import main
from envsnap.model.failure import Failure
from envsnap.model.snapshot import Recording
from tests.support.cli import ENVSNAP, envsnap
from tests.support.recordings import FAILURE, LOG, MESSAGE, bundled, recording


@pytest.fixture
def bundle(tmp_path):
    return bundled(recording(), tmp_path / "bundle.zst")


@pytest.fixture
def show(capsys):
    def run(*arguments, expect=0):
        assert main(["show", *map(str, arguments)]) == expect
        return capsys.readouterr()

    return run


def on_a_terminal(*arguments, **env):
    ours, theirs = pty.openpty()
    command = [ENVSNAP, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=theirs, env=os.environ | env):
        os.close(theirs)
        output = b""
        try:
            while chunk := os.read(ours, 65536):
                output += chunk
        except OSError:  # The other side has closed.
            os.close(ours)
    return output


@pytest.mark.parametrize("form", [(), ("--json",), ("--markdown",), ("--html",), ("--all",)])
def test_every_form_names_the_cause(show, bundle, form):
    assert MESSAGE in show(bundle, *form).out


def test_a_pasted_log_is_shown_from_standard_input():
    shown = json.loads(envsnap("show", "-", "--json", input=LOG, expect=0).stdout)
    assert (shown["origin"], shown["signer"], shown["trusted"]) == ("import", None, False)
    assert shown["failure"]["exception"] == "OutOfMemoryError"


def test_m5_the_log_is_whole_but_inert(show, tmp_path):
    bundle = bundled(recording(log="a\x1b[2Jb\x1b]0;title\x07\u202ec\n" + LOG), tmp_path / "b")
    assert show(bundle, "--log").out == "ab\\u202ec\n" + LOG


def test_m1_only_a_key_that_the_user_listed_is_named(show, tmp_path):
    key = throwaway_key()
    bundle = bundled(recording(), tmp_path / "stranger.zst", key)
    unknown = show(bundle).out
    assert "not trusted" in unknown and key.signer.fingerprint in unknown
    assert json.loads(show(bundle, "--json").out)["trusted"] is False

    signers = tmp_path / "signers"
    signers.write_text(f"colleague {key.signer.public_key}\n")
    listed = show(bundle, "--signers", signers).out
    assert "colleague, who is in your list" in listed and "not trusted" not in listed
    assert "colleague" not in show(bundle, "--signers", signers, "--markdown").out


def test_the_users_own_key_is_called_so(show, bundle):
    assert "your own key" in show(bundle).out


def test_r9_all_shows_every_fact_and_file_in_full(show, tmp_path):
    usual = recording(log="first\n" + "x" * 20_000 + "\x1b]0;in a title\x07\n")
    command = replace(usual.snapshot.command, env_names=("ONLY_ITS_NAME",))
    members = usual.members | {"files/serve.py": b"print('private')\n\xff"}
    bundle = bundled(Recording(replace(usual.snapshot, command=command), members), tmp_path / "b")
    out, err = show(bundle, "--all")
    shared = ("x" * 20_000, "in a title", "ONLY_ITS_NAME", "print('private')", "\\xff", "mlx5_0")
    assert all(text in out for text in (*shared, '{"prompt": "hi"}', "== files/serve.py"))
    assert "best effort" in err and "as soon as it is dropped" in err


def test_several_are_grouped_by_fingerprint_and_a_bad_one_hides_none(show, tmp_path):
    failures = {
        "fine": None,
        "other": Failure("exception", "KeyError", "'rope'"),
        "first": FAILURE,
        "again": replace(FAILURE, message=MESSAGE.replace("2.00", "7.50"), process="Worker_TP0"),
    }
    paths = [str(bundled(recording(failure=f), tmp_path / name)) for name, f in failures.items()]
    out, err = show(tmp_path / "absent", *paths, "--json", expect=2)
    groups = json.loads(out)["groups"]
    assert [group["sources"] for group in groups] == [paths[2:], paths[1:2], paths[:1]]
    assert "absent" in err
    assert show(*paths).out.startswith(f"2 reports with the fingerprint {groups[0]['fingerprint']}")
    assert "shows one bundle" in show(*paths, "--html", expect=2).err


def test_a_terminal_gets_colour_unless_no_color_is_set(bundle):
    assert b"\x1b[" in on_a_terminal("show", bundle)
    plain = on_a_terminal("show", bundle, NO_COLOR="1")
    assert b"Root cause" in plain and b"\x1b" not in plain


def test_drawings_survive_a_locale_without_their_characters(bundle):
    out = envsnap("show", bundle, env={"PYTHONIOENCODING": "ascii"}, expect=0).stdout
    assert "+++-++++" in out and "??" not in out


def test_a_reader_that_has_gone_is_no_error_message(bundle):
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run([ENVSNAP, "show", bundle], stdout=write, stderr=subprocess.PIPE)
    os.close(write)
    assert (done.returncode, done.stderr) == (141, b"")


def test_showing_a_bundle_imports_nothing_that_it_does_not_need(bundle):
    script = (
        "import sys; from envsnap.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, "show", bundle], capture_output=True)
    modules = set(done.stdout.decode().splitlines()[-1].split())
    assert "envsnap.render.terminal" in modules
    assert not modules & {"envsnap.net", "envsnap.reports", "envsnap.probes", "psutil"}
