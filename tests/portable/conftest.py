from tests.support.capturing import toy_port  # noqa: F401
