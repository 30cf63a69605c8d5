import pytest

from envsnap.replay.runtimes import bubblewrap
from tests.support.kept import missing
from tests.support.kubernetes import cluster, control_plane  # noqa: F401
from tests.support.sandboxes import Place, environment  # noqa: F401
from tests.support.users import user  # noqa: F401


@pytest.fixture
def wrapped(environment):  # noqa: F811
    if trouble := bubblewrap.trouble():
        missing(f"bubblewrap ({trouble})")
    return Place("venv", environment)


@pytest.fixture
def unsandboxed(environment, monkeypatch):  # noqa: F811
    monkeypatch.setattr(bubblewrap, "trouble", lambda: "bubblewrap is not installed")
    return Place("venv", environment)


@pytest.fixture
def podman(environment, base_image):  # noqa: F811
    return Place("podman", environment, base_image)


@pytest.fixture
def docker(environment, docker_image):  # noqa: F811
    return Place("docker", environment, docker_image)


@pytest.fixture(params=["wrapped", "podman", "docker"])
def isolated(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["wrapped", "unsandboxed", "podman", "docker"])
def anywhere(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["podman", "docker"])
def engine(request):
    return request.getfixturevalue(request.param)
