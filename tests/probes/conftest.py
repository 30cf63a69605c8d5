import pytest

from tests.support.machines import Venv


@pytest.fixture
def venv(tmp_path):
    return Venv(tmp_path / "env")
