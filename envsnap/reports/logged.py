"""What a log says of how its engine was started, for a report that gives no command."""

import re
from typing import NamedTuple

from envsnap.engines.flags import flag_words
from envsnap.engines.names import KNOWN, is_switch
from envsnap.engines.signs import logged_config, logged_settings

_SERVER_SIGNS = ("APIServer", "API server version", "api_server.py", "'model_tag'", "cli/serve.py")
# An engine that logs every argument logs its defaults too. Passing those on can only do harm.
_DEFAULTS = {
    "port": ("8000", "30000"),
    "host": ("127.0.0.1",),
    "uvicorn-log-level": ("info",),
    "log-level": ("info",),
    "seed": ("0",),
    "gpu-memory-utilization": ("0.9",),
    "swap-space": ("4",),
    "cpu-offload-gb": ("0",),
    "max-logprobs": ("20",),
    "max-loras": ("1",),
    "max-lora-rank": ("16",),
    "scheduling-policy": ("fcfs",),
    "node-rank": ("0",),
    "master-addr": ("127.0.0.1",),
    "nnodes": ("1",),
    "api-server-count": ("1",),
    "data-parallel-backend": ("mp",),
    "cuda-graph-sizes": ("512",),
    "use-v2-block-manager": ("true",),
    "use-tqdm-on-load": ("true",),
    "device": ("cuda",),
}
_UNSET = ("", "auto", "false", "{}", "[]")
_CONFIG_NAMES = {"max-seq-len": "max-model-len"}
_FROM_CONFIG = (
    *("model", "revision", "trust-remote-code", "dtype", "max-model-len", "load-format"),
    *("tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size", "quantization"),
    *("enforce-eager", "kv-cache-dtype", "tokenizer", "tokenizer-mode"),
)
_MODEL_LINES = (
    r"Starting to load model (\S{1,300}?)\.\.\.",
    r"█ {1,4}model {1,6}(\S{1,300})",
)
_GPU_LINES = (
    r"device_name=([A-Za-z][\w-]{2,60})",
    r"Your (?:device '|GPU \()?((?:NVIDIA|Tesla|Quadro) [\w -]{2,50}?)(?: GPU has|'|\))",
    r"((?:NVIDIA|Tesla) [\w -]{2,50}?) with CUDA capability",
)


class Logged(NamedTuple):
    engine: str
    is_server: bool
    arguments: dict[str, str]
    unusable: list[str]  # Logged as objects or masked, so they cannot be passed on.
    source: str
    is_exact: bool  # The log lists just what the user set.

    def argv(self) -> tuple[str, ...]:
        rest = dict(self.arguments)
        model = rest.pop("model", None)
        if self.engine == "sglang":
            start = [
                "python",
                "-m",
                "sglang.launch_server",
                *(["--model-path", model] if model else []),
            ]
        else:
            start = ["vllm", "serve", *([model] if model else [])]
        return (*start, *(word for name, text in rest.items() for word in flag_words(name, text)))


def read_logged(log: str) -> Logged | None:
    is_server = any(sign in log for sign in _SERVER_SIGNS)
    settings = logged_settings(log)
    if settings:
        engine, is_exact, arguments = settings
        source = "the log's non-default args" if is_exact else "the log's argument list"
        is_server = is_server or not is_exact
    else:
        engine, is_exact, source = "vllm", False, "the log's engine configuration"
        config = {_CONFIG_NAMES.get(name, name): text for name, text in logged_config(log).items()}
        arguments = {name: _plain(config[name]) for name in _FROM_CONFIG if name in config}
    if not is_exact:
        model = arguments.get("model")
        arguments = {n: text for n, text in arguments.items() if _was_set(n, text, model)}
    unusable = [name for name, text in arguments.items() if _is_unusable(text)]
    usable = {name: text for name, text in arguments.items() if name not in unusable}
    return Logged(engine, is_server, usable, unusable, source, is_exact) if usable else None


def _plain(text: str) -> str:
    """`torch.bfloat16` and `LoadFormat.AUTO` as a flag spells them."""
    found = re.fullmatch(r"(?:torch|LoadFormat)\.(\w+)", text)
    return found[1].lower() if found else text


def _was_set(name: str, text: str, model: str | None) -> bool:
    if text in _UNSET or text in _DEFAULTS.get(name, ()) or (name != "model" and text == model):
        return False
    if name.endswith("parallel-size"):
        return text != "1"
    return name != "config" and (name in KNOWN or (is_switch(name) and text == "true"))


def _is_unusable(text: str) -> bool:
    return bool(re.match(r"\*{3}|\[?[A-Za-z_][\w.]{0,80}\(|\[?<[\w .]{1,80}[: ]|\{'", text))


def logged_model(log: str) -> str | None:
    found = (re.search(pattern, log) for pattern in _MODEL_LINES)
    return next((match[1] for match in found if match), None)


def logged_gpus(log: str) -> tuple[str, ...]:
    names = (name.replace("_", " ") for pattern in _GPU_LINES for name in re.findall(pattern, log))
    return tuple(dict.fromkeys(names))[:8]
