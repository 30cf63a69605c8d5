import pytest

from tests.support.environments import build, choose, recorded
from tests.support.index import index  # noqa: F401


@pytest.fixture(autouse=True)
def cache(warm_cache, tmp_path, monkeypatch):
    """An empty cache, but for a link to the one Python that all tests share."""
    python = build(choose(recorded())).python_dir
    folder = tmp_path / "cache"
    (folder / "pythons").mkdir(parents=True)
    (folder / "pythons" / python.name).symlink_to(python)
    monkeypatch.setenv("ENVSNAP_CACHE_DIR", str(folder))
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "600")
    return folder
