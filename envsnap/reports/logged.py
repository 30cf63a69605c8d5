"""What a log says of how its engine was started, for a report that gives no command."""

import re
from typing import NamedTuple

from envsnap.engines.flags import flag_words
from envsnap.engines.names import KNOWN, is_switch, word_set
from envsnap.engines.settings import default_memory_share
from envsnap.engines.signs import logged_config, logged_settings, logged_version

_SERVER_SIGNS = ("APIServer", "server version", "api_server.py", "'model_tag'", "cli/serve.py")
# An engine that logs every argument logs its defaults too. Passing those on can only do harm.
_DEFAULTS = word_set("""
    port=8000 port=30000 host=127.0.0.1 uvicorn-log-level=info log-level=info seed=0 swap-space=4
    cpu-offload-gb=0 max-logprobs=20 max-loras=1 max-lora-rank=16 scheduling-policy=fcfs nnodes=1
    node-rank=0 master-addr=127.0.0.1 api-server-count=1 data-parallel-backend=mp device=cuda
    cuda-graph-sizes=512 use-v2-block-manager=true use-tqdm-on-load=true
    scheduler-cls=vllm.core.scheduler.Scheduler
""")
_UNSET = ("", "auto", "false", "{}", "[]")
_UNUSABLE = re.compile(r"\*{3}|\[?[A-Za-z_][\w.]{0,80}\(|\[?<[\w .]{1,80}[: ]|\{'")
_CONFIG_NAMES = {"max-seq-len": "max-model-len"}
_FROM_CONFIG = (
    *("model", "revision", "trust-remote-code", "dtype", "max-model-len", "load-format"),
    *("tensor-parallel-size", "pipeline-parallel-size", "data-parallel-size", "quantization"),
    *("enforce-eager", "kv-cache-dtype", "tokenizer", "tokenizer-mode"),
)


class LoggedStart(NamedTuple):
    """The arguments that an engine logged as it started."""

    engine: str
    is_server: bool
    arguments: dict[str, str]
    unusable: list[str]  # Logged as objects or masked, so they cannot be passed on.
    source: str
    is_exact: bool  # The log lists just what the user set.

    def argv(self) -> tuple[str, ...]:
        """The server's command with these arguments."""
        rest = dict(self.arguments)
        model = rest.pop("model", None)
        start = ["vllm", "serve", *([model] if model else [])]
        if self.engine == "sglang":
            start = ["python", "-m", "sglang.launch_server"]
            start += ["--model-path", model] if model else []
        return (*start, *(word for name, text in rest.items() for word in flag_words(name, text)))


def read_logged(log: str) -> LoggedStart | None:
    """The arguments that the user set, as far as the log tells them from defaults."""
    is_server = any(sign in log for sign in _SERVER_SIGNS)
    if settings := logged_settings(log):
        engine, is_exact, arguments = settings
        source = "the log's non-default args" if is_exact else "the log's argument list"
        is_server = is_server or not is_exact
    else:
        engine, is_exact, source = "vllm", False, "the log's engine configuration"
        config = {_CONFIG_NAMES.get(name, name): text for name, text in logged_config(log).items()}
        arguments = {name: _plain(config[name]) for name in _FROM_CONFIG if name in config}
    if not is_exact:
        share = ("gpu-memory-utilization", str(default_memory_share(logged_version(log))))
        model = arguments.get("model")
        arguments = dict(one for one in arguments.items() if one != share and _was_set(*one, model))
    unusable = [name for name, text in arguments.items() if _UNUSABLE.match(text)]
    usable = {name: text for name, text in arguments.items() if name not in unusable}
    return LoggedStart(engine, is_server, usable, unusable, source, is_exact) if usable else None


def _plain(text: str) -> str:
    """`torch.bfloat16` and `LoadFormat.AUTO` as a flag spells them."""
    found = re.fullmatch(r"(?:torch|LoadFormat)\.(\w+)", text)
    return found[1].lower() if found else text


def _was_set(name: str, text: str, model: str | None) -> bool:
    if text in _UNSET or f"{name}={text}" in _DEFAULTS or (name != "model" and text == model):
        return False
    if name.endswith("parallel-size"):
        return text != "1"
    return name != "config" and (name in KNOWN or (is_switch(name) and text == "true"))
