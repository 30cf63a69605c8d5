import json
from pathlib import Path

import pytest

from envsnap.probes.checkpoint import probe_checkpoint
from envsnap.probes.target import Target
from tests.support.machines import write_tree

MAIN, TAGGED = "a1" * 20, "b2" * 20
CONFIG = json.dumps({"architectures": ["Llama"], "text_config": {"torch_dtype": "bfloat16"}})


@pytest.fixture
def hub(tmp_path):
    files = {
        "refs/main": MAIN,
        "refs/v1": TAGGED,
        "blobs/1": CONFIG,
        "blobs/2": "weights",
        f"snapshots/{MAIN}/config.json": Path("../../blobs/1"),
        f"snapshots/{MAIN}/model.safetensors": Path("../../blobs/2"),
        f"snapshots/{MAIN}/unfinished.safetensors": Path("../../blobs/3"),
        f"snapshots/{TAGGED}/config.json": "not JSON",
    }
    write_tree(tmp_path / ".cache/huggingface/hub/models--org--name", files)
    return tmp_path


@pytest.mark.parametrize("where", ["here", "root", "launcher"])
def test_a_cached_model_has_its_commit_sizes_and_config(hub, where):
    target = {
        "here": Target(env={"HOME": str(hub)}, cwd="/"),
        "root": Target(env={"HF_HOME": "/.cache/huggingface"}, cwd="/", root=hub),
        "launcher": Target(env={"HOME": str(hub)}, launcher=("env",)),
    }[where]
    checkpoint, members = probe_checkpoint("org/name", None, target)
    assert (checkpoint.revision, checkpoint.local) == (MAIN, False)
    assert (checkpoint.dtype, checkpoint.architectures) == ("bfloat16", ("Llama",))
    assert checkpoint.file_sizes == {"config.json": len(CONFIG), "model.safetensors": 7}
    assert checkpoint.file_system
    assert members == {"model/config.json": CONFIG.encode()}


@pytest.mark.parametrize("revision", ["v1", TAGGED, TAGGED[:8]])
def test_a_revision_is_resolved(hub, revision):
    checkpoint, _ = probe_checkpoint("org/name", revision, Target(env={"HOME": str(hub)}, cwd="/"))
    assert (checkpoint.revision, checkpoint.dtype) == (TAGGED, None)


def test_a_model_that_was_never_downloaded_has_only_its_name(hub):
    checkpoint, members = probe_checkpoint(
        "org/other", None, Target(env={"HOME": str(hub)}, cwd="/")
    )
    assert (checkpoint.id, checkpoint.revision, members) == ("org/other", None, {})


def test_r6_only_small_config_files_leave_a_local_folder(tmp_path):
    others = ("model.safetensors", "pytorch_model.bin", "token", "credentials.json", "modeling.py")
    files = dict.fromkeys(others, "private") | {"tokenizer_config.json": " " * (1 << 20)}
    write_tree(tmp_path / "tuned", files | {"config.json": CONFIG})
    checkpoint, members = probe_checkpoint("tuned", None, Target(cwd=str(tmp_path)))
    assert checkpoint.local
    assert list(members) == ["model/config.json"]
