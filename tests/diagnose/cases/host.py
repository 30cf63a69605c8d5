"""Cases for the rules about packages, the host and reports."""

from tests.diagnose.cases.build import Case, ended_by, env, fails, flags, installed, on_error
from tests.support.logs import SITE, traceback

CACHE = "m.box.caches.torch_compile_cache"

CASES = [
    on_error(
        "transformers-mismatch",
        "ValueError: `x` but Transformers does not recognize this architecture",
        "4.40.0",
        facts=installed("transformers 4.40.0"),
    ),
    Case(
        "transformers-mismatch",
        fails("ImportError: cannot import name 'X' from 'transformers'")
        | installed("transformers 5.1.0")
        | {"checkpoint": {"id": "m", "transformers_version": "4.46.1"}},
        "Try transformers 4.46.1",
        [{"log": ""}, installed("transformers 4.46.3"), {"checkpoint": None}],
    ),
    on_error(
        "architecture-unsupported",
        "ValueError: Model architectures ['NewLM'] are not supported for now.",
        "has NewLM",
        {
            "log": "Error in inspecting model architecture\n"
            + traceback("E.Error: are not supported for now")
        },
    ),
    on_error(
        "torch-abi-mismatch",
        f"ImportError: {SITE}/flash_attn/_C.so: undefined symbol: _ZN3c105ErrorE",
        "Install flash_attn",
        fails("ImportError: libz.so: undefined symbol: inflate"),
    ),
    Case(
        "shadowed-import",
        installed("vllm 0.11.0") | {"m.python.import_origins.vllm": "/work/vllm.py"},
        "Rename /work/vllm.py",
        [
            {"m.python.import_origins.vllm": f"{SITE}/vllm/__init__.py"},
            {
                "m.packages": [
                    {"name": "vllm", "version": "1", "origin": "editable", "location": "/work"}
                ]
            },
        ],
    ),
    on_error(
        "shadowed-import",
        "ModuleNotFoundError: No module named 'vllm.x'; 'vllm' is not a package",
        "Rename vllm.py",
    ),
    Case(
        "dependency-conflict",
        fails("AttributeError: module 'numpy' has no attribute 'x'")
        | installed("numba 0.61.0", "numpy 2.3.0", requires=["NumPy (>=1.24,<2.2)"]),
        "'numpy>=1.24,<2.2'",
        [
            installed("numba 0.61.0", "numpy 2.1.0", requires=["numpy>=1.24,<2.2"]),
            installed("vllm 1", "torch 2.8.0+cu126", requires=["torch==2.8.0+cu128"]),
            installed("vllm 1", "torch 2.8.0a0+nv", requires=["torch>=2.8.0"]),
            installed(
                "vllm 1", "ray 1", requires=["ray>=2; extra == 'ray'", "ray>=what", "absent>1"]
            ),
        ],
    ),
    on_error(
        "shm-too-small",
        "DistBackendError: NCCL error\nLast error:\nError while creating shared memory segment",
        "--shm-size 16g",
    ),
    Case(
        "shm-too-small",
        ended_by("signal", signal="SIGBUS", message="Bus error") | {"m.box.shm.total_bytes": 2**26},
        "64 MiB",
        [{"failure": None}, {"m.box.shm.total_bytes": 2**34}],
    ),
    Case(
        "cgroup-oom-kill",
        ended_by("signal", signal="SIGKILL")
        | {
            "m.box.cgroup.oom_kills": 2,
            "m.box.cgroup.oom_kills_after": 3,
            "m.box.cgroup.memory_limit_bytes": 2**33,
        },
        "above 8 GiB",
        [
            {"m.box.cgroup.oom_kills_after": 2},
            {"m.box.cgroup.oom_kills": None},
            {"failure": None},
            ended_by("exception", exception="KeyError"),
        ],
    ),
    Case(
        "cgroup-oom-kill",
        {"log": "Killed\n", "m.box.container.oom_killed": True},
        "OOMKilled",
        [{"m.box.container.oom_killed": None}],
    ),
    on_error(
        "compiler-missing",
        "RuntimeError: Failed to find C compiler.",
        "python3.12-dev",
        facts={"m.python.version": "3.12.3"},
    ),
    Case(
        "compiler-missing",
        {
            "log": "m.c:5:10: fatal error: Python.h: No such file or directory\n"
            + traceback("subprocess.CalledProcessError: Command 'gcc' returned 1.")
        },
        "python3-dev",
        [{"failure": None}],
    ),
    on_error(
        "hub-unreachable",
        "huggingface_hub.errors.LocalEntryNotFoundError: not in the cache",
        "hf download org/m",
        facts={"engine.model": "org/m"},
    ),
    Case(
        "hub-unreachable",
        {
            "log": traceback("socket.gaierror: [Errno -3] no name")
            + "\nThe above exception was the direct cause of the following exception:\n\n"
            + traceback("LocalEntryNotFoundError: not in the cache")
        },
        "LocalEntry",
        [fails("socket.gaierror: [Errno -3] no name")],
    ),
    on_error(
        "port-in-use",
        "OSError: [Errno 98] Address already in use",
        "listens on 8001",
        facts=flags(port=8001),
    ),
    Case(
        "port-in-use",
        {
            "log": "ERROR:    [Errno 98] error while attempting to bind on address "
            "('0.0.0.0', 9000): address already in use\n"
        },
        "listens on 9000",
        [{"log": "INFO: Port 9000 is already in use, trying port 9001\n"}],
    ),
    on_error(
        "home-not-writable",
        "OSError: [Errno 30] Read-only file system: '/home/u/.cache'",
        "HOME=/tmp",
        {"m.box.home_writable": True},
        fails("PermissionError: [Errno 13] Permission denied: '/models/x'"),
        facts={"m.box.home": "/home/u", "m.box.home_writable": False},
    ),
    on_error(
        "home-not-writable", "PermissionError: [Errno 13] Permission denied: '/.triton'", "/.triton"
    ),
    Case(
        "env-log-mismatch",
        {"report": {}, "engine.version": "0.10.0", "engine.logged_version": "0.11.0"},
        "0.10.0, and the log 0.11.0",
        [
            {"engine.version": "v0.11.0+cu129"},
            {"engine.version": "dev"},
            {"engine.logged_version": None},
        ],
    ),
    Case(
        "env-log-mismatch",
        {
            "report": {},
            "m.gpu.devices": [{"name": "NVIDIA H100 80GB HBM3"}] * 8,
            "engine.logged_gpus": ["NVIDIA A100-SXM4-80GB"],
        },
        "A100",
        [{"engine.logged_gpus": ["NVIDIA_H100_80GB"]}],
    ),
    Case(
        "cpu-quota-throttled",
        {
            "command.peak_threads": 128,
            "command.duration_seconds": 60,
            "m.box.cgroup.cpu_quota": 4,
            "m.box.cgroup.throttled_periods": 5,
            "m.box.cgroup.throttled_periods_after": 500,
        },
        "OMP_NUM_THREADS=4",
        [{"m.box.cgroup.throttled_periods_after": 30}, {"command.peak_threads": 6}],
    ),
    Case(
        "stale-compile-cache",
        fails("RuntimeError: bad stride", file="torch_compile_cache/ab/c.py")
        | {CACHE: {"path": "/c/torch_compile_cache", "age_seconds": 864000}},
        "10 days",
        [{CACHE: {"path": "/c/torch_compile_cache"}}, fails("RuntimeError: bad stride")],
    ),
    Case(
        "killed-during-startup",
        fails("KeyboardInterrupt: terminated") | {"m.box.kubernetes": True},
        "startupProbe",
        [
            fails("KeyboardInterrupt"),
            {"m.box.kubernetes": False},
            {"command.became_ready": True},
            {"log": traceback("KeyError: 1") + traceback("KeyboardInterrupt: terminated")},
        ],
    ),
    on_error(
        "fips-blocked-hash",
        "_hashlib.UnsupportedDigestmodError: unsupported",
        "Upgrade lib",
        {"log": "fips.c:154: OpenSSL internal error: FATAL FIPS SELFTEST FAILURE\n"},
        facts={"m.box.fips": True},
    ),
    Case(
        "fips-blocked-hash",
        fails("ValueError: [digital envelope routines] unsupported", source="hashlib.md5()"),
        "usedforsecurity=False",
        [fails("ValueError: [digital envelope routines] unsupported", source="decrypt()")],
    ),
    Case(
        "secret-in-report",
        {"report.exposed_secrets": ["api-key"]},
        "api-key",
        [{"report.exposed_secrets": []}],
    ),
    Case(
        "vllm-port-is-uri",
        env(VLLM_PORT="tcp://192.0.2.1:80"),
        "enableServiceLinks",
        [env(VLLM_PORT="8001")],
    ),
]
