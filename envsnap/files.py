"""Where envsnap keeps things on this machine."""

import os
from pathlib import Path


def _user_dir(override: str, xdg: str, default: str) -> Path:
    if chosen := os.environ.get(override):
        return Path(chosen).absolute()
    return Path(os.environ.get(xdg) or os.path.expanduser(default)).absolute() / "envsnap"


def config_dir() -> Path:
    """The signing key and the list of trusted signers."""
    return _user_dir("ENVSNAP_CONFIG_DIR", "XDG_CONFIG_HOME", "~/.config")


def cache_dir() -> Path:
    """Pythons, packages, models and searches that replays have stored."""
    return _user_dir("ENVSNAP_CACHE_DIR", "XDG_CACHE_HOME", "~/.cache")


def hub_cache(env: dict[str, str], home: str) -> Path:
    """The Hugging Face cache of a process with these variables."""
    if chosen := env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE"):
        return Path(chosen)
    caches = env.get("XDG_CACHE_HOME") or f"{home}/.cache"
    return Path(env.get("HF_HOME") or f"{caches}/huggingface", "hub")
