from tests.support.capturing import capture, serve  # noqa: F401
