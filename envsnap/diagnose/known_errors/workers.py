"""Errors between the engine's processes, and of its scheduler."""

from msgspec.structs import replace

from envsnap.diagnose import links
from envsnap.diagnose.advice import BLOCKING, NO_CUSTOM_ALL_REDUCE, NO_P2P, Try
from envsnap.diagnose.known_errors.row import KnownError

_NCCL_LOG = Try("NCCL_DEBUG=INFO", "which makes NCCL say what it does", may_cure=False)
_TEST_OF_NCCL = links.ByEngine(links.guide("incorrect-hardwaredriver"), links.NCCL)
_NETWORK = links.ByEngine(links.guide("incorrect-network-setup"), links.NCCL)
_WORKERS = links.sources("v1/executor/multiproc_executor.py", "managers/scheduler.py")
_STUCK = "A worker was stuck, or too slow for one step's time limit"
_FIND_WHERE = (
    "Look for an earlier error in the workers' output. To see where they stand, run it under "
    "`envsnap capture --stall 60`."
)
_NCCL_CRASHED = KnownError(
    "nccl-crashed",
    "A process crashed inside NCCL",
    (_NCCL_LOG, "Check that every rank loads the same NCCL, the one that torch requires."),
    says=("Segmentation fault",),
    link=_TEST_OF_NCCL,
)
_STEP_TIMED_OUT = KnownError(
    "engine-step-timed-out",
    "The engine was stuck, or too slow, and its front end gave up on it",
    "To see where it stands, run it under `envsnap capture --stall 30`. If it was only slow, "
    "raise VLLM_ENGINE_ITERATION_TIMEOUT_S and VLLM_RPC_TIMEOUT.",
    says=(
        *("No heartbeat received from MQLLMEngine", "MQLLMEngine didn't reply within"),
        "Engine iteration timed out",
    ),
    link=links.source("envs.py", "0.9.2"),
)

_NCCL_FAILED = KnownError(
    "nccl-failed",
    "NCCL failed, and gives its reason only in its own log",
    (
        _NCCL_LOG,
        "Read its first NCCL WARN line. The usual reasons are a small /dev/shm (--ipc=host), "
        "no IPC_LOCK capability with RDMA, the wrong NCCL_SOCKET_IFNAME between nodes, and a "
        "lack of GPU memory.",
        NO_P2P,
    ),
    says=(
        *("NCCL error", "NCCL Error"),
        *("ncclSystemError", "ncclInternalError", "ncclUnhandledCudaError"),
    ),
    link=links.ByEngine(
        links.guide("nccl-error-unhandled-system-error-during-ncclcomminitrank"), links.NCCL
    ),
    is_vague=True,
)
_WAITED = KnownError(
    "collective-timed-out",
    "Some ranks waited in a collective operation for one that did not come in time",
    (
        "Look in every rank's log for an earlier error, or for one that was still loading or "
        "compiling. If there is none, test the traffic between the GPUs with torch alone.",
        _NCCL_LOG,
        NO_CUSTOM_ALL_REDUCE,
    ),
    says=(
        *("Watchdog caught collective operation timeout", "watchdog got stuck"),
        *("gloo ... Timed out waiting ... operation", "DeepEP error: ... timeout"),
        "retrieving ncclUniqueId from",
    ),
    link=_TEST_OF_NCCL,
    is_vague=True,
)

ROWS = (
    KnownError(
        "peer-access-failed",
        "The GPUs cannot reach each other's memory directly",
        (
            NO_CUSTOM_ALL_REDUCE,
            Try("NCCL_CUMEM_HOST_ENABLE=0", "if it is NCCL that fails"),
            NO_P2P,
            "A newer driver may cure it.",
        ),
        says=("peer access is not supported between",),
        link=links.guide("known-issues"),
    ),
    _WAITED,
    KnownError(
        "ranks-out-of-step",
        "The ranks were in different collective operations",
        "Look in every rank's log for an earlier error, and check that all nodes have the same "
        "release and arguments. If so, it is a bug: report it with the parallel settings.",
        says=("Detected mismatch between collectives on ranks",),
        link=links.torch("distributed/distributed_c10d.py"),
    ),
    replace(
        _NCCL_FAILED,
        summary="NCCL failed in a call to CUDA",
        advice=(
            "An earlier kernel's fault shows so, as does a fault between the GPUs.",
            NO_P2P,
            BLOCKING,
        ),
        logged=("NCCL WARN Cuda failure",),
    ),
    _NCCL_FAILED,
    replace(_NCCL_CRASHED, within=("pynccl", "distributed_c10d.py")),
    replace(_NCCL_CRASHED, logged=("/libnccl.so.2(", "/librccl.so.1(")),  # In a native backtrace.
    KnownError(
        "network-interface-unknown",
        "The network interface that Gloo is told to use is not there, or has no address",
        "Set GLOO_SOCKET_IFNAME to an interface that `ip -brief address` lists on this node and in "
        "this container, or unset it.",
        says=("Unable to find address for",),
        link=links.guide("incorrect-network-setup"),
    ),
    KnownError(
        "ranks-did-not-meet",
        "Not every rank reached the address where they meet",
        "Check that as many ranks were started as the parallel sizes ask for, and that none failed "
        "earlier. Several nodes each need their own rank, the same address and port, and with "
        "several network interfaces, GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME.",
        says=(
            *("The client socket has timed out", "The client socket has failed to connect"),
            *("seconds waiting for clients", "Did not receive response from front-end"),
            *("Timed out initializing process group", "DistStoreError: wait timeout after"),
            "Gloo connectFullMesh failed",
        ),
        link=_NETWORK,
    ),
    KnownError(
        "start-timed-out",
        "The engine did not finish starting in the time that it is given",
        "If the log shows it still loading or compiling, keep the model on a local disk, and raise "
        "{start_timeout}. If not, look for an earlier error on every node.",
        says=(
            "Timed out waiting for engine core processes to start",
            "Timed out waiting for engines to send",
        ),
        link=links.source("v1/engine/core_client.py"),
    ),
    KnownError(
        "start-timed-out",
        "Some ranks had not loaded the model long after this one had",
        "Look in their logs for an error, and in `dmesg` for a kill for lack of RAM. If they were "
        "only slow, keep the model on each node's own disk.",
        says=("could finish the model loading, but there are other ranks",),
        link=links.sglang("model_executor/model_runner.py"),
    ),
    KnownError(
        "start-stuck",
        "The front end is waiting for an engine core that has not finished starting",
        "The engine core's last line says what it is doing: downloading, loading and compiling "
        "can take many minutes. `envsnap capture --stall 120` shows where it stands.",
        says=("remote core engine proc(s) to ",),
        link=links.guide("hangs-loading-a-model-from-disk"),
    ),
    KnownError(
        "worker-timed-out",
        _STUCK,
        _FIND_WHERE + " If they were only slow, as when compiling, raise {step_timeout}.",
        says=("RPC call to ... timed out", "atchdog timeout ("),
        link=_WORKERS,
        is_vague=True,
    ),
    KnownError(
        "worker-timed-out",
        _STUCK,
        _FIND_WHERE + " If they were only slow, raise RAY_CGRAPH_get_timeout.",
        says=("RayChannelTimeoutError", "increase RAY_CGRAPH_get_timeout"),
        link=links.source("executor/ray_distributed_executor.py", "0.9.2"),
        is_vague=True,
    ),
    KnownError(
        "worker-timed-out",
        "The engine has waited a long time for a worker that is stuck or busy",
        _FIND_WHERE + " While they compile, at the first start, this passes by itself.",
        says=("No available shared memory broadcast block", "No available block found in"),
        link=links.source("distributed/device_communicators/shm_broadcast.py"),
        is_vague=True,
    ),
    _STEP_TIMED_OUT,
    replace(
        _STEP_TIMED_OUT,
        says=("TimeoutError", "CancelledError", "AsyncEngineDeadError"),
        logged=("Engine iteration timed out",),
    ),
    KnownError(
        "kv-cache-exhausted",
        "The KV cache ran out in the middle of a step",
        "Lower {requests} and {prefill}, or give the cache more room with a higher {memory}. "
        "The scheduler should have prevented it, so report it too.",
        says=("ut of memory. Try to lower your batch size", "Decode out of memory", "NoFreeBlocks"),
        link=links.ByEngine(links.SAVING_MEMORY.vllm, links.sglang("mem_cache/common.py")),
    ),
    KnownError(
        "kv-cache-miscounted",
        "SGLang's own check found that its count of KV cache slots does not add up",
        (
            "That is a bug in the scheduler, and no lack of memory: report it with the requests.",
            Try("--disable-radix-cache", "which shares no slots between requests"),
        ),
        says=("memory leak detected!", "Mem Leak Detected!"),
        link=links.sglang("managers/scheduler_runtime_checker_mixin.py"),
        is_vague=True,
    ),
    KnownError(
        "tokenizer-used-twice",
        "Two threads used one tokenizer at the same moment",
        "That is a bug in the code that shares it, and comes with concurrent requests. Send fewer "
        "at once, retry those that fail, or look for a release that fixes it.",
        says=("RuntimeError: Already borrowed",),
        link=links.thread("issues/40949"),
    ),
    KnownError(
        "media-cache-out-of-step",
        "The front end and the engine core disagree on which images or clips are cached",
        (Try("--mm-processor-cache-gb 0", "which turns that cache off"), "Report it as a bug."),
        says=("Expected a cached item for mm_hash",),
        link=links.manual("configuration/optimization", "multi-modal-caching"),
    ),
)
