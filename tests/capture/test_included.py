import os

import pytest

from envsnap.capture.included import LARGEST_FILE, MOST_FILES, Included


@pytest.fixture
def folder(tmp_path):
    def fill(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        return Included(str(tmp_path), packages=["torch"])

    return fill


def paths(included):
    return {file.path for file in included.files}


def test_a_script_brings_the_modules_that_it_imports(folder):
    needed = {
        "app/run.py": "import os, helper, torch\ndef f():\n    from pkg import a",
        "app/helper.py": "import run, newer",
        "app/newer.py": "import last\nthis is not Python",
        "app/last.py": "",
        "app/pkg/__init__.py": "",
        "app/pkg/a.py": "from .b import c",
        "app/pkg/b.py": "",
    }
    included = folder(
        needed | {"app/unused.py": "", "app/pkg/unused.py": "", "app/torch/__init__.py": ""}
    )
    included.add_command(["python", "-u", "app/run.py"])
    assert paths(included) == needed.keys()
    assert included.members["files/app/helper.py"] == b"import run, newer"


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        (["vllm", "serve", "m", "--config", "c.yaml"], {"c.yaml", "chat.jinja"}),
        (["bash", "go.sh"], {"go.sh", "job.py"}),
        (["./go"], {"go", "go.sh", "job.py"}),
        (["sh", "-c", "echo; python job.py"], {"job.py"}),
        (["python", "-m", "tool"], {"tool/__main__.py", "job.py"}),
        (["python", "-c", "import job"], {"job.py"}),
        (["python", "missing.py"], set()),
        (["/bin/true"], set()),
    ],
)
def test_what_a_command_names(folder, argv, expected):
    files = {"c.yaml": "chat-template: chat.jinja", "chat.jinja": "", "job.py": ""}
    files |= {
        "go.sh": "python job.py",
        "go": "#!/bin/sh\nsh go.sh",
        "tool/__main__.py": "import job",
    }
    included = folder(files)
    included.add_command(argv)
    assert (paths(included), included.left_out) == (expected, {})


def test_r6_private_files_stay_out_even_when_asked_for(folder, tmp_path):
    names = "token hf_token.txt .netrc .env id_ed25519 tls.key .bash_history core.12 .ssh/config"
    private = dict.fromkeys([*names.split(), "model.safetensors"], "text")
    private |= {"notes.txt": "-----BEGIN OPENSSH " + "PRIVATE KEY-----\n", "data.dat": "\0"}
    harmless = dict.fromkeys(
        ["tokenizer.json", "token.py", "core.py", "special_tokens_map.json"], ""
    )
    included = folder(private | harmless)
    (tmp_path / "innocent.txt").symlink_to("token")
    included.add_wanted(".")
    assert paths(included) == harmless.keys()
    assert included.left_out.keys() == {*private, "innocent.txt"}


def test_files_are_bounded_and_pipes_are_not_read(folder, tmp_path):
    included = folder({"big.txt": "x" * (LARGEST_FILE + 1)} | {f"f/{n}": "" for n in range(400)})
    os.mkfifo(tmp_path / "a-pipe")
    included.add_wanted(".")
    assert len(included.files) == MOST_FILES
    assert "over" in included.left_out["big.txt"] and "regular" in included.left_out["a-pipe"]
