"""Whether a driver can run the recorded CUDA build, known before anything is downloaded."""

import re
from collections.abc import Iterable

from envsnap.model.machine import Machine

_LOWEST_DRIVER = {11: 450, 12: 525, 13: 580}


def _major(version: str | None) -> int | None:
    found = re.match(r"\d{1,4}", version or "")
    return int(found[0]) if found else None


def cuda_major(machine: Machine, versions: Iterable[tuple[str, str]]) -> int | None:
    """Of the packages that will be installed, since a variant may bring another torch."""
    for name, version in versions:
        if re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?", name):
            return _major(version)
    local = re.search(r"\+cu(\d\d)", machine.torch.version or "")
    return _major(local[1] if local else machine.torch.cuda)


def driver_needed(driver: str | None, cuda: int | None) -> int | None:
    """The lowest driver for this CUDA, when `driver` is known to be older than that."""
    lowest, major = _LOWEST_DRIVER.get(cuda or 0), _major(driver)
    return lowest if lowest and major and major < lowest else None
