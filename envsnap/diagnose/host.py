"""What the host lacks or forbids: a compiler, a writable home, a hash."""

from envsnap.diagnose import links
from envsnap.diagnose.case import Case, Found
from envsnap.engines.settings import release

_CACHES = ("/.cache", "/.config", "/.triton", "/.local", "/.nv")
_CACHE_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "VLLM_CACHE_ROOT", "TRITON_CACHE_DIR")


def compiler_missing(case: Case) -> Found | None:
    """Kernels are compiled at run time, and the compiler or Python's headers are missing."""
    headers = f"python{'.'.join(map(str, release(case.machine.python.version)[:2])) or 3}-dev"
    link = links.file_of("triton-lang/triton", "3.8.0", "python/triton/runtime/build.py")
    if quote := case.says("Python.h: No such file"):
        advice = f"Install them ({headers} on Debian and Ubuntu)."
        return Found("Python's headers are missing", (quote, case.variable("CC")), advice, link)
    if quote := case.says("Failed to find C compiler", "No working C++ comp", "directory: 'gcc'"):
        return Found(
            "Kernels are compiled at run time, and there is no compiler",
            (quote, case.variable("CC")),
            "Install gcc, g++ and Python's headers "
            f"(build-essential and {headers} on Debian and Ubuntu), or point CC at a compiler.",
            link,
        )
    return None


def home_not_writable(case: Case) -> Found | None:
    """A write failed under a home folder or cache that cannot be written."""
    path = case.in_error(r"\[Errno (?:13|30)\] [\w -]{1,40}: (?:PosixPath\()?'([^']{1,1000})'")
    if not path:
        return None
    box = case.machine.box
    home = (box.home or case.command.env.get("HOME") or "").rstrip("/")
    # Making a folder fails at the first part of its path that is missing.
    caches = [
        cache
        for cache in box.caches.values()
        if _is_within(path, cache.path) or _is_within(cache.path, path)
    ]
    if caches:
        unwritable = any(cache.writable is False for cache in caches)
    elif box.home_writable is None:  # The error itself shows it, if the folder is a known cache.
        named = filter(None, map(case.command.env.get, _CACHE_VARIABLES))
        unwritable = any(f"{name}/" in f"{path}/" for name in _CACHES) or any(
            _is_within(path, folder) for folder in named
        )
    else:
        unwritable = not box.home_writable and (_is_within(path, home) or _is_within(home, path))
    if not unwritable:
        return None
    return Found(
        "The home folder or a cache cannot be written",
        (
            case.says("[Errno"),
            f"HOME ({home or '/'}) is not writable" if box.home_writable is False else None,
            f"The user's id is {box.uid}" if box.uid is not None else None,
        ),
        f"Set HOME to a writable folder, such as HOME=/tmp, or mount a writable volume at {path}.",
        links.manual("deployment/docker", "run-as-a-non-root-user"),
    )


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def fips_blocked_hash(case: Case) -> Found | None:
    """FIPS mode refused a hash, such as md5, that the code asked for."""
    quote = case.says("UnsupportedDigestmodError", "disabled for FIPS")
    source = (case.frames[-1].source or "") if case.frames else ""
    box = case.machine.box
    if not quote and ("md5" in source or "hashlib" in source or box.md5_refused):
        quote = case.says("[digital envelope routines] unsupported")
    if not quote or (case.says("unsupported hash type") and not (box.fips or box.md5_refused)):
        return None
    callers = [frame.file for frame in case.frames if "-packages/" in frame.file]
    caller = callers[-1].rpartition("-packages/")[2].partition("/")[0] if callers else "the caller"
    return Found(
        "FIPS mode forbids a hash that the code asks for",
        (quote, source or None, "FIPS mode is on" if box.fips else None),
        f"Upgrade {caller}: its hashlib call needs usedforsecurity=False.",
        "https://docs.python.org/3/library/hashlib.html",
    )


def stale_compile_cache(case: Case) -> Found | None:
    """The error came through compiled code that an earlier run had left."""
    name = "torch_compile_cache"
    entry = next((frame.file for frame in reversed(case.frames) if name in frame.file), None)
    quote = case.says(name)
    of_the_host = case.says(
        "out of memory", "[Errno 13]", "[Errno 30]", "[Errno 28]", "[Errno 122]"
    )
    of_the_gpu = case.says("CUDA error", "HIP error", "Triton Error", "out of resource")
    if not (entry or quote) or of_the_host or of_the_gpu or case.logged("Compiling a graph for"):
        return None
    cache = case.machine.box.caches.get(name)
    if cache:
        older = cache.age_seconds and f"The cache was {_age(cache.age_seconds)} old at the start"
    else:
        older = case.logged("Directly load the compiled graph", "Directly load the 0-th graph")
    if not older or case.command.env.get("VLLM_DISABLE_COMPILE_CACHE") == "1":
        return None
    folder = cache.path if cache else f"~/.cache/vllm/{name}"
    return Found(
        "Code compiled by an earlier run fails in this one",
        (quote or case.headline, entry and f"It was raised through {entry}", older),
        f"Move {folder} aside and retry. If it still fails, the cache is not the cause.",
        links.manual("design/debug_vllm_compile", "debugging-vllm-compile-cache"),
    )


def _age(seconds: float) -> str:
    if seconds >= 2 * 86400:
        return f"{seconds / 86400:.0f} days"
    return f"{seconds / 3600:.0f} hours" if seconds >= 7200 else f"{seconds:.0f} s"
