"""Facts that only a system call gives: the kernel, free space and the right to write."""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import platform
import re
import stat
import time

from .files import modified, names_in, read_bytes, read_text
from .shipping import Facts, say


def kernel(root: str) -> Facts:
    facts = {"kernel": platform.release(), "architecture": platform.machine()}
    if root:
        return facts  # The kernel is shared, but not the C library.
    with contextlib.suppress(ValueError, OSError):  # Only glibc answers this.
        facts["libc"] = (os.confstr("CS_GNU_LIBC_VERSION") or "").replace(" ", "-")
    if platform.system() == "Darwin":
        facts["os"] = f"macOS {platform.mac_ver()[0]}"
    return facts


def space(path: str) -> Facts:
    usage = os.statvfs(path)
    return {
        "total_bytes": usage.f_blocks * usage.f_frsize,
        "free_bytes": usage.f_bavail * usage.f_frsize,
    }


def writable(path: str, owner: Facts) -> bool:
    """Whether files could be made in the folder, once it is made. Nothing is written.

    `owner` holds `user`, `group` and `extra_groups` when the target is not this process's user.
    """
    while not os.path.exists(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    if not os.path.isdir(path) or not os.access(path, os.W_OK | os.X_OK):
        return False
    if not owner:
        return True
    status = os.stat(path)
    if status.st_uid == owner["user"]:
        return bool(status.st_mode & stat.S_IWUSR)
    in_group = status.st_gid in (owner["group"], *owner["extra_groups"])
    return bool(status.st_mode & (stat.S_IWGRP if in_group else stat.S_IWOTH))


def home_of(env: dict[str, str], uid: int) -> str:
    import pwd

    try:
        return env.get("HOME") or pwd.getpwuid(uid).pw_dir
    except KeyError:
        return "/"


def cache_folders(env: dict[str, str], home: str) -> dict[str, str]:
    caches = env.get("XDG_CACHE_HOME") or os.path.join(home, ".cache")
    vllm = env.get("VLLM_CACHE_ROOT") or f"{caches}/vllm"
    folders = {
        "vllm": vllm,
        "torch_compile_cache": f"{vllm}/torch_compile_cache",
        "triton": env.get("TRITON_CACHE_DIR") or f"{env.get('TRITON_HOME', home)}/.triton/cache",
        "flashinfer": f"{env.get('FLASHINFER_WORKSPACE_BASE', home)}/.cache/flashinfer",
        "huggingface": env.get("HF_HOME") or f"{caches}/huggingface",
        "inductor": env.get("TORCHINDUCTOR_CACHE_DIR", ""),
    }
    return {
        name: re.sub("^~|^/+", lambda m: home if m[0] == "~" else "/", folder)
        for name, folder in folders.items()
        if folder
    }


def cache(path: str, root: str, owner: Facts) -> Facts:
    entries = names_in(root + path)[:2000]
    oldest = min(filter(None, (modified(f"{root}{path}/{name}") for name in entries)), default=None)
    return {
        "path": path,
        "writable": writable(root + path, owner),
        "age_seconds": None if oldest is None else round(max(0.0, time.time() - oldest), 1),
    }


def linked_libraries(root: str, stem: str) -> list[str]:
    """The libraries whose names start with `stem` in the loader's cache, their links followed."""
    index = read_bytes(f"{root}/etc/ld.so.cache")
    paths = {os.fsdecode(entry) for entry in index.split(b"\0") if f"/{stem}".encode() in entry}
    found = (path for path in paths if os.path.exists(root + path))
    return sorted({path if root else os.path.realpath(path) for path in found})


def xid_errors(root: str) -> list[str]:
    """The GPU faults in the kernel's log, which NVML keeps no history of. No other text is kept."""
    log = bytearray()
    descriptor = os.open(f"{root}/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    try:
        with contextlib.suppress(BlockingIOError, BrokenPipeError):  # Its end, or an overrun.
            while len(log) < 16 << 20 and (record := os.read(descriptor, 1 << 16)):
                log += record
    finally:
        os.close(descriptor)
    found = re.findall(r"NVRM: Xid \(PCI:([0-9a-f:]+)[.\d]*\): (\d+)", log.decode("latin-1"))
    return [f"Xid {code} on {address}.0" for address, code in dict.fromkeys(found)][-20:]


def addresses() -> dict[str, list[str]]:
    """Each interface's IPv4 address. The kernel is asked; nothing is sent."""
    import fcntl
    import socket

    get_address = 0x8915  # SIOCGIFADDR
    found = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            try:
                answer = fcntl.ioctl(probe, get_address, os.fsencode(name).ljust(64, b"\0"))
                found[name] = [socket.inet_ntoa(answer[20:24])]
            except OSError as error:
                if error.errno not in (errno.EADDRNOTAVAIL, errno.ENODEV):
                    raise
    return found


def report_files(request: Facts) -> None:
    """The text of the files that match the patterns in `copy`, and where links among them lead.

    `{own_cgroups}` in a pattern stands for each of this process's groups and their parents.
    """
    groups = {line.split(":", 2)[-1] for line in read_text("/proc/self/cgroup").splitlines()}
    steps = [group.rstrip("/").split("/") for group in groups]
    folders = {glob.escape("/".join(s[: depth + 1])) for s in steps for depth in range(len(s))}
    patterns = {
        pattern.replace("/{own_cgroups}", folder)
        for pattern in request["copy"]
        for folder in folders | {""}
    }
    paths = [path for pattern in patterns for path in glob.glob(pattern)[:4096]]
    links = {path: os.path.realpath(path) for path in paths if os.path.islink(path)}
    say("files", {"texts": {path: read_text(path) for path in paths}, "links": links})
