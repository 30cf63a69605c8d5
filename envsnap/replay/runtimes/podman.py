"""podman, as root or rootless."""

import os
from pathlib import Path

import msgspec

from envsnap.replay.errors import CannotRun
from envsnap.replay.runtimes.devices import amd_devices, chosen_gpus, device_groups, is_amd
from envsnap.replay.runtimes.engine import Engine
from envsnap.replay.runtimes.interface import Sandbox
from envsnap.replay.runtimes.process import call

_CDI_FOLDERS = (Path("/etc/cdi"), Path("/var/run/cdi"))
_ALL = frozenset({"memory", "pids", "cpu"})


class Podman(Engine):
    name = "podman"

    @property
    def creation(self) -> list[str]:
        # Red Hat's systems would mount the host's subscription keys.
        return [self.name, f"--default-mounts-file={os.devnull}", "create"]

    def own_options(self, sandbox: Sandbox) -> list[str]:
        # Spelt out, since containers.conf can turn each default around.
        options = ["--http-proxy=false", "--env-host=false", "--pid=private", "--uts=private"]
        options += ["--read-only-tmpfs=false", "--image-volume=ignore", "--systemd=false"]
        # SELinux would refuse the mounts, and relabelling would change the user's own files.
        options += ["--security-opt=label=disable", "--env=NVIDIA_VISIBLE_DEVICES=void"]
        if sandbox.network:
            options.append("--network=private")
        if self.starter and not sandbox.root:
            options.append("--userns=keep-id")
        return options

    def gpu_options(self, sandbox: Sandbox) -> list[str]:
        if sandbox.gpus and is_amd(sandbox):
            devices = amd_devices(sandbox)
            groups = ["keep-groups"] if self.starter else device_groups(devices)
            return [f"--device={d}" for d in devices] + [f"--group-add={g}" for g in groups]
        return [f"--device=nvidia.com/gpu={gpu}" for gpu in chosen_gpus(sandbox)]

    def tmpfs_options(self, sandbox: Sandbox) -> str:
        return "U,notmpcopyup"

    def controllers(self) -> frozenset[str]:
        if self.starter == 0:
            return _ALL
        done = call([self.name, "info", "--format={{json .Host}}"])
        try:
            host = msgspec.json.decode(done.stdout)
        except msgspec.DecodeError:
            return _ALL  # It does not work at all, which preparing will say.
        delegated = host.get("cgroupControllers") if host.get("cgroupVersion") == "v2" else None
        return frozenset(delegated or ())

    def gpu_trouble(self, sandbox: Sandbox) -> CannotRun | None:
        if not sandbox.gpus or is_amd(sandbox):
            return None
        specs = (path for folder in _CDI_FOLDERS for path in folder.glob("*") if path.is_file())
        if any(
            b"nvidia.com/gpu" in path.read_bytes() for path in specs if os.access(path, os.R_OK)
        ):
            return None
        advice = (
            "Run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`, "
            "or use --runtime docker or --runtime venv."
        )
        return CannotRun("podman cannot pass GPUs on: there is no CDI description of them", advice)

    def removal(self, container: str) -> list[str]:
        return ["rm", "--force", "--ignore", "--time=0", container]
