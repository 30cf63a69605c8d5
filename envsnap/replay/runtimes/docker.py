"""docker."""

import shutil

import msgspec

from envsnap.replay.errors import CannotRun
from envsnap.replay.runtimes.devices import amd_devices, chosen_gpus, device_groups, is_amd
from envsnap.replay.runtimes.engine import Engine
from envsnap.replay.runtimes.interface import Sandbox
from envsnap.replay.runtimes.layout import user_of
from envsnap.replay.runtimes.process import call

_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy")
_CONTROLLERS = {"memory": "MemoryLimit", "pids": "PidsLimit", "cpu": "CpuCfsQuota"}
_GPU_HOOKS = ("nvidia-container-runtime-hook", "nvidia-cdi-hook", "nvidia-ctk")


class Docker(Engine):
    name = "docker"

    def own_options(self, sandbox: Sandbox) -> list[str]:
        # The client adds the proxies of its config.json, passwords and all, unless these are set.
        blank = [f"--env={spelt}=" for name in _PROXIES for spelt in (name, name.upper())]
        return ["--init=false", *blank]

    def gpu_options(self, sandbox: Sandbox) -> list[str]:
        if not sandbox.gpus:
            # CUDA images ask for every GPU, and get them where NVIDIA's runtime is the default.
            return ["--env=NVIDIA_VISIBLE_DEVICES=void"]
        if is_amd(sandbox):
            devices = amd_devices(sandbox)
            groups = device_groups(devices)
            return [f"--device={d}" for d in devices] + [f"--group-add={g}" for g in groups]
        chosen = ",".join(chosen_gpus(sandbox))
        return [f'--gpus="device={chosen}"', f"--env=NVIDIA_VISIBLE_DEVICES={chosen}"]

    def tmpfs_options(self, sandbox: Sandbox) -> str:
        return "uid={},gid={}".format(*user_of(sandbox, self.starter))

    def controllers(self) -> frozenset[str]:
        try:
            info = msgspec.json.decode(call([self.name, "info", "--format={{json .}}"]).stdout)
        except msgspec.DecodeError:
            info = {}
        if not info.get("ServerVersion"):
            return frozenset(_CONTROLLERS)  # It does not work at all, which preparing will say.
        return frozenset(name for name, key in _CONTROLLERS.items() if info.get(key))

    def gpu_trouble(self, sandbox: Sandbox) -> CannotRun | None:
        if not sandbox.gpus or is_amd(sandbox) or any(map(shutil.which, _GPU_HOOKS)):
            return None
        what = "docker cannot pass GPUs on: the NVIDIA Container Toolkit is not installed"
        return CannotRun(what, "Install it, or use --runtime venv.")

    def removal(self, container: str) -> list[str]:
        return ["rm", "--force", "--volumes", container]
