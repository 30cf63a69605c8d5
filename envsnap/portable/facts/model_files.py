"""A model's folder: the sizes of its files, and the text of its small configuration files."""

from __future__ import annotations

import contextlib
import os
import re

from .files import names_in, read_bytes, read_text
from .shipping import Facts, say

# Named one by one: a model's folder may also hold training data, logs and credentials.
_CONFIGS = (
    *("config.json", "generation_config.json", "params.json", "adapter_config.json"),
    *("tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"),
    *("chat_template.json", "preprocessor_config.json", "processor_config.json"),
    *("video_preprocessor_config.json", "hf_quant_config.json", "quantize_config.json"),
    *("quant_config.json", "modules.json", "sentence_bert_config.json"),
)
_MAX_CONFIG = 512 << 10
_MAX_FILES = 2000


def report(request: Facts) -> None:
    """`local` is the model read as a path, and `repository` its folder in the hub's cache."""
    folder = request["local"]
    if os.path.isfile(folder):  # A GGUF file.
        say("file_sizes", {os.path.basename(folder): os.path.getsize(folder)})
    if os.path.exists(folder):
        say("local", True)
    else:
        commit = _cached_commit(request["repository"], request["revision"])
        if commit is None:
            return
        say("revision", commit)
        folder = os.path.join(request["repository"], "snapshots", commit)
    say("file_system", _file_system(os.path.realpath(folder)))
    if os.path.isdir(folder):
        sizes = _sizes(folder)
        say("file_sizes", sizes)
        small = (name for name in _CONFIGS if 0 < sizes.get(name, 0) <= _MAX_CONFIG)
        texts = {name: read_bytes(f"{folder}/{name}").decode("latin-1") for name in small}
        say("configs", texts)


def _cached_commit(repository: str, revision: str) -> str | None:
    wanted = read_text(os.path.join(repository, "refs", revision), 100).strip() or revision
    if re.fullmatch("[0-9a-f]{40}", wanted):
        return wanted
    cached = names_in(os.path.join(repository, "snapshots"))
    return next((name for name in cached if len(wanted) >= 7 and name.startswith(wanted)), None)


def _sizes(folder: str) -> dict[str, int]:
    sizes = {}
    names = [name for name in names_in(folder) if not name.startswith(".")]
    for name in names[:_MAX_FILES]:
        with contextlib.suppress(OSError):
            if not os.path.isdir(f"{folder}/{name}"):
                sizes[name] = os.path.getsize(f"{folder}/{name}")
    return sizes


def _file_system(path: str) -> str | None:
    mounts = (line.split() for line in read_text("/proc/self/mounts").splitlines())
    kinds = {mount[1].replace("\\040", " ").rstrip("/"): mount[2] for mount in mounts if mount[2:]}
    above = [point for point in kinds if f"{path}/".startswith(f"{point}/")]
    return kinds[max(above, key=len)] if above else None
