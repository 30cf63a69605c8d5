"""What the replaying machine has to offer."""

import os
import platform
import shutil
from pathlib import Path

from msgspec import field

from envsnap.files import cache_dir
from envsnap.model.hardware import Gpu
from envsnap.model.record import Record
from envsnap.probes.gpu import probe_gpu


class Host(Record, frozen=True):
    architecture: str
    cores: int
    memory_bytes: int
    free_disk_bytes: int
    gpu: Gpu = field(default_factory=Gpu)


def free_disk_bytes(path: Path) -> int:
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


def this_host() -> Host:
    # The user's CUDA_VISIBLE_DEVICES, which is how Slurm grants GPUs, bounds the choice.
    gpu, _ = probe_gpu(dict(os.environ))
    return Host(
        architecture=platform.machine(),
        cores=len(os.sched_getaffinity(0)),
        memory_bytes=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        free_disk_bytes=free_disk_bytes(cache_dir()),
        gpu=gpu,
    )
