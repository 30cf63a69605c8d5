from tests.support.capturing import capture  # noqa: F401
