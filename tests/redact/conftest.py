import pytest

from tests.redact.corpus import CHANCE


@pytest.fixture(autouse=True)
def same_draws():
    """What a test draws must not depend on which tests ran before it."""
    CHANCE.seed(80)
