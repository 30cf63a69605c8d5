"""Reports written for these tests, after the layouts that the collecting scripts print."""

RULE = "=" * 30

MATRIX = """\
\tGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID
GPU0\t X \tNV12\tPXB\t0-23\t0\t\tN/A
GPU1\tNV12\t X \tSYS\t24-47\t1\t\tN/A
NIC0\tPXB\tSYS\t X \t\t\t

Legend:

  X    = Self

NIC Legend:

  NIC0: mlx5_7
"""

CPU = """\
Architecture:        x86_64
CPU(s):              48
Model name:          Example Core 9000
Socket(s):           2
NUMA node0 CPU(s):   0-23
NUMA node1 CPU(s):   24-47
Flags:               sse2 avx2
"""

PACKAGES = """\
[pip3] numpy==2.1.3
[pip3] nvidia-curand-cu12==10.3.7.77
[pip3] torch==2.7.1
[pip3] transformers==4.53.3
[conda] mkl                  2024.2.2         ha957f24_16    conda-forge
[conda] numpy                2.1.3            pypi_0         pypi
"""

FLAT = f"""\
Collecting environment information...
PyTorch version: 2.7.1+cu126
Is debug build: False
CUDA used to build PyTorch: 12.6
ROCM used to build PyTorch: N/A

OS: Debian GNU/Linux 12 (bookworm) (x86_64)
GCC version: (Debian 12.2.0-14) 12.2.0
Clang version: Could not collect
Libc version: glibc-2.36

Python version: 3.11.10 (main, Oct  3 2024, 07:29:13) [GCC 12.2.0] (64-bit runtime)
Python platform: Linux-6.1.0-26-amd64-x86_64-with-glibc2.36
Is CUDA available: True
CUDA runtime version: 12.6.77
GPU models and configuration:
GPU 0: NVIDIA A100-SXM4-80GB
GPU 1: NVIDIA A100-SXM4-80GB

Nvidia driver version: 560.35.03
cuDNN version: Could not collect
Is XNNPACK available: True

CPU:
{CPU}
Versions of relevant libraries:
{PACKAGES}ROCM Version: Could not collect
vLLM Version: 0.10.0
vLLM Build Flags:
CUDA Archs: Not Set; ROCm: Disabled
GPU Topology:
{MATRIX}
NCCL_DEBUG=WARN
CUDA_VISIBLE_DEVICES=1,0
"""


def _section(title, *rows):
    body = (f"{row[0]:<29}: {row[1]}" if isinstance(row, tuple) else row for row in rows)
    return "\n".join([RULE, title.center(30).rstrip(), RULE, *body, ""])


SECTIONED = "\n".join(
    [
        "Collecting environment information...",
        _section(
            "System Info",
            ("OS", "Debian GNU/Linux 12 (bookworm) (x86_64)"),
            ("GCC version", "(Debian 12.2.0-14) 12.2.0"),
            ("Libc version", "glibc-2.36"),
        ),
        _section("PyTorch Info", ("PyTorch version", "2.7.1+cu126"), ("Is debug build", "False")),
        _section("Python Environment", ("Python version", "3.11.10 (main) [GCC 12.2.0]")),
        _section(
            "CUDA / GPU Info",
            ("Is CUDA available", "True"),
            ("GPU models and configuration", ""),
            "GPU 0: NVIDIA A100-SXM4-80GB\nGPU 1: NVIDIA A100-SXM4-80GB\n",
            ("Nvidia driver version", "560.35.03"),
        ),
        _section("CPU Info", CPU),
        _section("Versions of relevant libraries", PACKAGES),
        _section("vLLM Info", ("vLLM Version", "0.10.0"), "GPU Topology:", f"  {MATRIX}"),
        _section("Environment Variables", "NCCL_DEBUG=WARN", "CUDA_VISIBLE_DEVICES=1,0"),
    ]
)

COMMAND = """\
export VLLM_ATTENTION_BACKEND=FLASHINFER
OMP_NUM_THREADS=4 \\
vllm serve acme/Wren-7B \\
    -tp 2 \\
    --hf-overrides '{"rope_theta": 1e6}' 2>&1 | tee run.log
"""
ARGV = ("vllm", "serve", "acme/Wren-7B", "-tp", "2", "--hf-overrides", '{"rope_theta": 1e6}')

_ENGINE = "(EngineCore_0 pid=77) ERROR 08-02 09:00:09 [core.py:632]"
LOG = f"""\
INFO 08-02 09:00:01 [api_server.py:1755] vLLM API server version 0.10.0
INFO 08-02 09:00:02 [config.py:1604] Using max model len 8192
{_ENGINE} Traceback (most recent call last):
{_ENGINE}   File "/opt/env/lib/python3.11/site-packages/vllm/rope.py", line 40, in build
{_ENGINE}     factor = scaling["factor"]
{_ENGINE} KeyError: 'factor'
Traceback (most recent call last):
  File "/opt/env/bin/vllm", line 8, in <module>
    sys.exit(main())
RuntimeError: Engine core initialization failed. See root cause above.
"""

PLAIN = f"""\
Your current environment

{SECTIONED}
🐛 Describe the bug

The server stops while it loads. Last week I saw `TypeError: bad operand` instead.

{COMMAND}
The log:

{LOG}
"""

ISSUE = f"""\
### Your current environment

<details>
<summary>The output of <code>python collect_env.py</code></summary>

```text
{FLAT}```

</details>

### 🐛 Describe the bug

The server stops while it loads. It was fine with vLLM 0.9.2 on Python 3.12.

```bash
{COMMAND}```

```
{LOG}```

### Before submitting a new issue...

- [x] Done.
"""
