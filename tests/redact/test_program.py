"""Redaction leaves a program as it was, or else says where it did not."""

import pytest
from msgspec.structs import replace

from envsnap.model.run import Command, Engine, IncludedFile
from envsnap.model.snapshot import NodeRun, Recording, Snapshot
from envsnap.model.usage import Usage, UsedFile
from envsnap.redact.changes import redacted_inputs
from envsnap.redact.environment import is_harmless_variable
from envsnap.redact.identity import Identity
from envsnap.redact.redactor import Redactor
from tests.redact.test_recording import QUILL, SECRET, everything, recorded, redacted


def changes(**parts):
    result = redacted(recorded(**parts), identity=QUILL)
    return [(one.kind, one.name, *one.removed) for one in redacted_inputs(result)]


def test_r7_a_changed_file_argument_or_variable_is_named():
    assert changes(
        argv=["python", "a.py", "--to", "ana@larch.org"],
        files={"a.py": f"password = '{SECRET}'", "b.py": "prompt = 'I am quillon'"},
        env={"VLLM_HOST_IP": "10.4.5.6"},
    ) == [
        ("file", "a.py", "a secret"),
        ("file", "b.py", "a user name"),
        ("argument", "REDACTED_EMAIL_1", "a mail address"),
        ("variable", "VLLM_HOST_IP", "an IP address"),
    ]


def test_r7_a_login_that_left_a_url_is_named_too():
    found = changes(files={"a.py": f"url = 'redis://me:{SECRET}@localhost'"})
    assert found == [("file", "a.py", "perhaps the login in a URL")]


def test_r7_homes_comments_and_the_servers_own_key_change_nothing():
    script = (
        f'"""By ana@larch.org."""\nopen("/home/quillon/x")  # at 10.4.5.6\nf(api_key="{SECRET}")'
    )
    argv = ["vllm", "serve", "/home/quillon/m", "--api-key", SECRET]
    assert changes(argv=argv, files={"a.py": script}) == []


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
    ],
    ids=["plain", "byte-order mark", "Windows", "Latin-1"],
)
def test_r3_a_script_runs_after_redaction_however_it_was_saved(saved):
    script = (
        "def login(user, password): return len(user + password)\n"
        "n = 'é' + str(login('é', 'moon\\\nlight'))\n"
        "mail = 'j\\u00fcrgen.o@larch.org'; pin = f\"{n!r:>4}quillon{'anvil-7'}\"\n"
        "db_password = 98765432\n"
    )
    result = redacted(recorded(files={"a.py": saved(script)}), identity=QUILL)
    after = result.members["files/a.py"]
    assert [w for w in (b"moon", b"rgen", b"quillon", b"anvil", b"98765432") if w in after] == []
    assert after.count(b"\n") == saved(script).count(b"\n")
    exec(compile(after, "a.py", "exec"), {})


def test_r7_the_full_name_goes_but_not_a_word_of_code_that_it_shares():
    script = "# By Ottoline Field (ottoline.field), and Ottoline alone\nx = Field(default=1)\n"
    identity = Identity(full_names=("Ottoline Field",))
    result = redacted(recorded(files={"a.py": script}), identity=identity)
    assert "ottoline" not in everything(result).lower()
    assert result.members["files/a.py"].endswith(b"alone\nx = Field(default=1)\n")


def test_r7_the_full_name_is_read_from_gits_settings(tmp_path, monkeypatch):
    (tmp_path / ".gitconfig").write_text(
        "[core]\n\tpager = less\n[user]\n\tname = Ottoline Field\n"
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "Ottoline Field" in Identity.of_this_machine().full_names


def test_r7_a_project_in_a_home_that_is_called_home_keeps_its_name():
    identity = Identity("quillon", home="/tmp/x/home")
    text = Redactor(identity=identity).text("/tmp/x/home/wren/larch/a.py wren")
    assert text == "/home/REDACTED_USER/wren/larch/a.py wren"


def test_r5_no_hash_is_kept_from_which_a_secret_could_be_guessed():
    padding = "# padding\n" * 200
    used = [
        UsedFile("/home/quillon/p/plain.py", "code", 2000, "a" * 64),
        UsedFile("/home/quillon/p/keyed.py", "code", 2000, "b" * 64),
        UsedFile("/home/quillon/p/small.txt", "data", 20, "c" * 64),
        UsedFile("/home/quillon/p/.env", "private", 2000, "d" * 64),
    ]
    original = recorded(
        files={"plain.py": padding, "keyed.py": f"{padding}password = 'hunter2'"},
        usage=Usage(tuple(used), services=("tcp://db.larch.com:5432",)),
    )
    snapshot = replace(original.snapshot, command=Command(cwd="/home/quillon/p"))
    result = redacted(replace(original, snapshot=snapshot), identity=QUILL).snapshot
    assert [file.sha256 for file in result.usage.files] == ["a" * 64, None, None, None]
    assert result.usage.files[0].path == f"{result.command.cwd}/plain.py"
    assert result.usage.services == ("tcp://REDACTED_HOST_1:5432",)


def test_r1_every_nodes_command_is_redacted():
    node = NodeRun(1, Command(("vllm", "serve", "m", "--api-key", SECRET)), Engine())
    assert SECRET not in everything(redacted(recorded(node_runs=(node,))))


@pytest.mark.parametrize(("content", "kept"), [(b"\0\1", True), (b"\0" + SECRET.encode(), False)])
def test_r10_a_binary_file_that_was_named_stays_unless_it_holds_a_secret(content, kept):
    file = IncludedFile("x.npy", "files/x.npy", "named", binary=True)
    original = Recording(Snapshot("capture", files=(file,)), {file.member: content})
    assert (Redactor([SECRET]).recording(original) == original) == kept


@pytest.mark.parametrize(
    ("assignment", "harmless"),
    [
        *((one, True) for one in ("MODE=fast", "DTYPE=bfloat16", "IMPL=FLASH_ATTN", "N=123456")),
        *((one, True) for one in ("SHARE=0.95", "USE_CLIENT=1", "MODEL_NAME=tiny", "DEBUG=True")),
        *((one, False) for one in ("N=1234567", "X=Hunter2024", "NOTE=two words", "DIR=/srv/a")),
        *((one, False) for one in ("PIN=1234", "CUSTOMER=larch", "DB_USER=ana", "MY_KEY=abc")),
        *((one, False) for one in ("MYPASS=sesame", "SMTP_PASSCODE=4928", "SSH_TARGET=anvil")),
    ],
)
def test_r2_only_plainly_harmless_values_may_be_recorded_and_they_stay(assignment, harmless):
    name, value = assignment.split("=")
    assert is_harmless_variable(name, value) == harmless
    if harmless:
        result = redacted(recorded(env={name: value}), environ={name: value})
        assert result.snapshot.command.env == {name: value}


@pytest.mark.parametrize(
    ("text", "exposed"),
    [
        ('OpenAI(api_key="dummy"), OpenAI(api_key="token-abc123")', False),
        ('export HF_TOKEN=token_string OPENAI_API_KEY="sk-no-key-required"', False),
        ('connect(api_key="the key from my account page", token=hub_token)', False),
        ("sampled_token = reply.samples[0].output_token", False),
        ("---------------Inter-token Latency----------------", False),
        ("docker run -w $PWD \\\n  lmsysorg/sglang:v0.4.4", False),
        ("vllm serve m --api-key abc", True),
    ],
)
def test_a_placeholder_is_no_secret_and_a_servers_key_is_one_however_short(text, exposed):
    redactor = Redactor()
    assert (redactor.text(text) != text) == bool(redactor.secret_kinds) == exposed
