"""Small invented inputs, from which the fuzzer finds its way to others."""

COMMANDS = (
    "A=1 vllm serve org/m -tp 2 --api-key k1 k2 --config c.yaml -O3 \\\n --x.y+ '{\"a\": [1]}'",
    "docker run --rm --gpus all -e A=b --shm-size 1g -p 80:80 vllm/vllm-openai:v0.9.0 --model m",
    "uv run torchrun --nproc-per-node 2 -m sglang.launch_server --model-path m | tee log",
    "bash\0-c\0env B=$(id) python3 -u run.py --port=80 --trust-rem",
    "model: m\ntensor_parallel_size: 2\nhf-overrides: {a: [b]}\n#\0vllm\0serve\0--config\0c",
)

_TRACEBACK = """\
Traceback (most recent call last):
  File "/home/pat/v/lib/python3.12/site-packages/vllm/a.py", line 3, in load
    check(size)
    ^^^^^^^^^^^
ValueError: 1.5 GiB at 0x7f00 is too little for 10.1.2.3:80
"""

LOGS = (
    _TRACEBACK + "\nThe above exception was the direct cause of the following exception:\n\n"
    "RuntimeError: Engine core initialization failed.\n",
    "".join(
        f"\x1b[1;36m(Worker_TP0 pid=7)\x1b[0;0m ERROR 01-02 03:04:05 [core.py:1] {line}\n"
        for line in _TRACEBACK.splitlines()
    ),
    "  + Exception Group Traceback (most recent call last):\n"
    "  | ExceptionGroup: two (1 sub-exception)"
    "\n  +-+---------------- 1 ----------------\n    | KeyError: 'a'\n",
    "Fatal Python error: Segmentation fault\n\nCurrent thread 0x00007f (most recent call first):\n"
    '  File "a.py", line 1 in f\n',
    "[rank1]:[E102 03:04:05.1 ProcessGroupNCCL.cpp:1] Watchdog caught collective operation timeout"
    "\nbox:1:1 [0] NCCL WARN x\nLoading:  5%|#\r\nusage: vllm\nvllm: error: bad\nKilled\n",
    "non-default args: {'api_key': ['k-12345678'], 'model': 'm'}\nprompt: 'a', token_ids=[1]\n"
    "https://u:p@h.org/?a=b Authorization: Basic YTpi\n[envsnap: 9 bytes left out]\npat@box:~$ ",
)

_ENVIRONMENT = """\
Collecting environment information...
PyTorch version: 2.6.0+cu124
OS: Ubuntu 22.04.4 LTS (x86_64)
Python version: 3.12.9 (main) [GCC 11.4.0] (64-bit runtime)
GPU models and configuration:
GPU 0: NVIDIA L4
Nvidia driver version: 550.54.15
CPU:
Architecture: x86_64
Versions of relevant libraries:
[pip3] numpy==1.26.4
[conda] torch 2.6.0 pypi_0 pypi
vLLM Version: 0.7.4.dev4+g1234abcd
GPU Topology:
\tGPU0\tGPU1\tCPU Affinity\tNUMA Affinity
GPU0\t X \tNV18\t0-7\t0
GPU1\tNV18\t X \t0-7\t0
NCCL_DEBUG=INFO
"""

REPORTS = (
    f"### Your current environment\n<details>\n\n```text\n{_ENVIRONMENT}```\n</details>\n\n"
    f"### Describe the bug\nI ran `{COMMANDS[1]}`:\n```\n{LOGS[1]}```\n",
    "".join(f"> {line}\r\n" for line in _ENVIRONMENT.splitlines()),
    "Package Version\n------- -------\nvllm    0.9.0\ntorch   2.7.0\n",
    "vllm==0.9.0\nnumpy @ file:///a\n```python\nLLM(model='m', max_model_len=8)\n```\n" + LOGS[0],
    LOGS[-1] + LOGS[3],
)

SNAPSHOT = """{"origin": "import", "command": {"argv": ["vllm", "serve", "m"], "env": {"A": "1"}},
"engine": {"name": "vllm", "version": "0.9.0", "arguments": {"tensor-parallel-size": "2"}},
"machines": [{"python": {"version": "3.12.9"}, "packages": [{"name": "torch", "version": "2.6.0"}],
"gpu": {"driver_version": "550.1", "devices": [{"name": "L4", "memory_bytes": 24000000000}],
"visible": [0], "topology": [["X"]]}, "box": {"shm": {"total_bytes": 64}}}],
"failure": {"kind": "exception", "exception": "E", "frames": [{"file": "a", "function": "f"}]},
"stacks": [{"pid": 1, "role": "main"}], "timeline": [{"seconds": 1.0, "memory_bytes": 5}]}"""
