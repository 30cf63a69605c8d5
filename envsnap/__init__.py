"""Capture a vLLM failure into one signed, redacted bundle, and replay it. See `envsnap.api`."""

from envsnap.version import __version__ as __version__

TYPE_CHECKING = False  # Importing typing would slow every start.

if TYPE_CHECKING:
    from envsnap.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """The API is loaded on first use: the command line starts faster without it."""
        import importlib.util

        # `from envsnap import net` asks here before it imports the module.
        if not name.startswith("_") and not importlib.util.find_spec(f"envsnap.{name}"):
            api = importlib.import_module("envsnap.api")
            if name in api.__all__:
                return getattr(api, name)
        raise AttributeError(f"module 'envsnap' has no attribute {name!r}")
