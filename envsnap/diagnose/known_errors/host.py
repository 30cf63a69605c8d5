"""Errors that the host, or the way that the process was started, causes."""

from envsnap.diagnose import links
from envsnap.diagnose.advice import Try
from envsnap.diagnose.known_errors.row import KnownError

ROWS = (
    KnownError(
        "disk-full",
        "A disk or a quota is full",
        "Free space there, or move what fills it to a larger disk: downloads with HF_HOME, "
        "compiled kernels with {caches}, and temporary files with TMPDIR.",
        says=("Disk quota exceeded", "o space left on device", "Not enough free disk space"),
        link=links.sources("envs.py", "environ.py"),
    ),
    KnownError(
        "too-many-open-files",
        "The process reached its limit of open files",
        "Raise it (`ulimit -n 65535`, or --ulimit nofile=65535 for a container), or keep fewer "
        "files and connections open at once.",
        says=("Too many open files",),
        link=links.sources("utils/system_utils.py", "utils/common.py"),
    ),
    KnownError(
        "too-many-threads",
        "The process could not start another thread",
        "Raise the limit of processes (`ulimit -u`, or the container's pids limit), or start "
        "fewer with low values of OMP_NUM_THREADS and RAYON_NUM_THREADS.",
        says=(
            *("can't start new thread", "ThreadPoolBuildError ... temporarily unavailable"),
            *("Thread creation failed: Resource temp", "pthread_create failed"),
        ),
        link="https://man7.org/linux/man-pages/man3/pthread_create.3.html",
    ),
    KnownError(
        "host-out-of-memory",
        "vLLM's CPU backend wants more RAM than is free",
        "Lower {memory}, which there is a share of RAM, or VLLM_CPU_KVCACHE_SPACE.",
        says=("Available memory on node ... is less than",),
        link=links.source("v1/worker/cpu_worker.py"),
    ),
    KnownError(
        "host-out-of-memory",
        "The host refused more RAM, which is not GPU memory",
        "Give the job more RAM, check `ulimit -v` and `ulimit -l`, or lower what is kept on the "
        "CPU: offloaded weights, swap space and caches.",
        says=(
            *("Cannot allocate memory", "DefaultCPUAllocator: ... allocate"),
            *("the node running low on memory", "Too large swap space", "Not enough host memory"),
        ),
        link="https://man7.org/linux/man-pages/man2/getrlimit.2.html",
        unless_at="faulthandler.enable",  # Its signal stack was refused, which is no lack of RAM.
    ),
    KnownError(
        "cpu-instruction-missing",
        "Compiled code used an instruction that this processor lacks",
        "Compare the flags in /proc/cpuinfo with what the build needs (often AVX-512 or AVX2), and "
        "use a build made for this processor. A virtual machine may hide flags.",
        says=("Illegal instruction",),
        link=links.manual("getting_started/installation/cpu", "requirements"),
    ),
    KnownError(
        "platform-not-detected",
        "vLLM's build or plugin for this hardware did not take it up",
        (
            Try(
                "VLLM_LOGGING_LEVEL=DEBUG", "which says why each platform declined", may_cure=False
            ),
            "Check that the build or plugin is installed in this Python, and imports.",
        ),
        says=("Failed to infer device type", "Device string must not be empty"),
        link=links.guide("failed-to-infer-device-type"),
    ),
    KnownError(
        "fabric-manager-down",
        "The GPUs' NVSwitch fabric is not set up",
        "On the host, start nvidia-fabricmanager, in the same version as the driver.",
        says=("system not yet initialized",),
        link="https://github.com/pytorch/pytorch/issues/35710",
    ),
    KnownError(
        "gpu-named-by-uuid",
        "This code reads CUDA_VISIBLE_DEVICES as numbers, and it holds a UUID",
        "Name the GPU by its index. Give a MIG slice to a container, and leave the variable unset.",
        says=("int() with base 10: 'GPU-", "int() with base 10: 'MIG-"),
        link=links.source("platforms/interface.py", "0.9.2"),
    ),
    KnownError(
        "certificate-not-trusted",
        "A server's TLS certificate is not trusted, as behind a proxy that inspects traffic",
        "Point SSL_CERT_FILE and REQUESTS_CA_BUNDLE at a file with your network's CA certificate.",
        says=("CERTIFICATE_VERIFY_FAILED",),
        link=links.file_of("psf/requests", "2.34.2", "src/requests/sessions.py"),
    ),
    KnownError(
        "address-not-local",
        "A socket was to listen on an address that this machine or container does not have",
        "Give it one that `ip -brief address` lists there. Check the host and the address of the "
        "first node in the command, and any variable that ends in HOST_IP.",
        says=(
            *("ZMQError: Cannot assign requested address", "ZMQError: No such device"),
            *("bind on address ... cannot assign requested", "could not bind on any address"),
        ),
        link="https://man7.org/linux/man-pages/man2/bind.2.html",
    ),
    KnownError(
        "user-has-no-name",
        "The user id has no entry in /etc/passwd",
        "Set USER to any name, which Python then takes in its place, or add the user to the image.",
        says=("getpwuid(): uid not found", "No username set in the environment"),
        link="https://docs.python.org/3/library/getpass.html#getpass.getuser",
    ),
    KnownError(
        "engine-off-main-thread",
        "The engine sets signal handlers, which only the main thread may do",
        "Create it on the main thread, or run it as a server in a process of its own.",
        says=("signal only works in main thread",),
        link="https://docs.python.org/3/library/signal.html#signals-and-threads",
        within=("/signal.py", "/sglang/", "/vllm/"),
    ),
    KnownError(
        "engine-in-daemon-process",
        "The engine starts processes, which a daemonic process such as a pool's worker may not do",
        "Create it in a process that is no daemon, or run it as a server of its own.",
        says=("daemonic processes are not allowed to have children",),
        link="https://docs.python.org/3/library/multiprocessing.html",
    ),
    KnownError(
        "main-guard-missing",
        "A worker process imported the script again, and started a second engine",
        'Put the script\'s work under `if __name__ == "__main__":`.',
        says=("An attempt has been made to start a new process before",),
        link=links.guide("python-multiprocessing"),
    ),
)
