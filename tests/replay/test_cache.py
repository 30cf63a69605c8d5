import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from envsnap.cli.main import main
from envsnap.replay import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ENVSNAP_CACHE_DIR", str(tmp_path))
    return tmp_path


def store(key, label=""):
    return cache.stored("models", key, lambda new: (new / "data").write_bytes(b"x" * 1000), label)


def keep(*keys):
    for key in keys:
        with store(key, f"model \x1b[31m{key}"):
            pass


def command(capsys, *arguments):
    assert main(["cache", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def keys(entries):
    return sorted(entry["key"] for entry in entries)


def test_an_entry_is_filled_once_however_many_want_it():
    fills = []

    def use(_):
        with cache.stored("models", "a", fills.append) as folder:
            return folder.is_dir()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(use, range(8)))
    assert len(fills) == 1


def test_a_failed_fill_leaves_nothing(folder):
    def fill(new):
        (new / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), cache.stored("models", "a", fill):
        pass
    assert list((folder / "models").iterdir()) == []


def test_list_counts_linked_files_once_and_shows_labels_as_text(folder, capsys):
    keep("a", "b")
    os.link(folder / "models/a/data", folder / "models/b/link")
    listed = command(capsys)
    sizes = {e["key"]: (e["size_bytes"], e["own_bytes"]) for e in listed["entries"]}
    assert sizes == {"a": (1000, 0), "b": (2000, 1000)} and 2000 <= listed["size_bytes"] < 3000
    assert main(["cache"]) == 0
    assert "model a" in capsys.readouterr().out


def test_prune_spares_what_is_in_use_and_what_is_not_its_own(folder, capsys):
    keep("a", "b")
    (folder / "models/c.partial-x").mkdir()
    (folder / "documents/mine").mkdir(parents=True)
    assert keys(command(capsys, "prune", "--dry-run")["removed"]) == ["a", "b", "c"]
    with store("a"):
        pruned = command(capsys, "prune")
        assert not cache.remove("models", "a")
    assert (keys(pruned["removed"]), keys(pruned["in_use"])) == (["b", "c"], ["a"])
    assert sorted(path.name for path in folder.glob("[!.]*/*")) == ["a", "mine"]


def test_prune_by_age_or_key(folder, capsys):
    keep("old", "new", "named")
    os.utime(folder / ".locks/models/old.label", (0, 0))
    assert keys(command(capsys, "prune", "--older-than", "30")["removed"]) == ["old"]
    assert keys(command(capsys, "prune", "named")["removed"]) == ["named"]
    assert keys(command(capsys)["entries"]) == ["new"]


@pytest.mark.parametrize("words", ["prune nothing", "prune --older-than -1", "list --dry-run"])
def test_bad_usage_removes_nothing(folder, words):
    keep("a")
    assert main(["cache", *words.split()]) == 2
    assert (folder / "models/a").is_dir()
