"""Cases for the findings that weigh an error's place or other facts."""

from tests.diagnose.cases.build import Case, ended_by, env, fails, flags, installed

VLLM, SGLANG = {"engine.name": "vllm"}, {"engine.name": "sglang"}


def raised_in(file, error="KeyError: 3", *functions):
    return fails(error, *functions, file=file)


REFUSED = "NotImplementedError: Wren is not supported yet."
MISCALLED = "TypeError: gate() takes 5 positional arguments but 7 were given"
PIP_FAILED = "  error: subprocess-exited-with-error\n"
FALLBACK = "WARNING 01-02 03:04:05 [a.py:1] X, falling back to Transformers implementation.\n"
NO_PROCESSOR = "AttributeError: 'MllamaProcessor' object has no attribute 'count'"
IN_FALLBACK = raised_in("vllm/model_executor/models/transformers.py", NO_PROCESSOR)

OPERATOR = "AttributeError: '_OpNamespace' '_C' object has no attribute 'rms_norm'"
NO_ADAPTER = "FileNotFoundError: [Errno 2] No such file or directory: 'a/adapter_config.json'"

NO_CANDIDATE = "OSError: Could not find a version that satisfies the requirement vllm==0.9rc1"

CASES = [
    Case(
        "no-matching-wheel",
        fails(f"{NO_CANDIDATE} (from versions: 0.8, 0.9)"),
        "release candidates",
        [fails("OSError: Could not find a page")],
    ),
    Case(
        "module-missing",
        raised_in("setuptools/build_meta.py", "ModuleNotFoundError: No module named 'torch'"),
        "--no-build-isolation",
        [raised_in("setuptools/build_meta.py")],
    ),
    Case(
        "symmetric-memory-failed",
        raised_in("vllm/a.py", "RuntimeError: CUDA driver error: invalid device ordinal"),
        "VLLM_ALLREDUCE_USE_SYMM_MEM=0",
        [raised_in("vllm/a.py", "RuntimeError: CUDA error: invalid device ordinal")],
    ),
    Case(
        "code-for-cuda-only",
        fails(OPERATOR) | installed("torch-npu 2.7"),
        "plugin",
        [installed("a 1")],
    ),
    Case(
        "lora-not-found", fails(NO_ADAPTER), "Download", [fails(NO_ADAPTER.replace("adapter_", ""))]
    ),
    Case(
        "checkpoint-mismatch",
        fails("KeyError: 'model.layers.0.mlp.weight'") | flags(pipeline_parallel_size=2),
        "pipeline parallelism",
        [fails("KeyError: 'layers'")],
    ),
    Case(
        "checkpoint-mismatch",
        fails("ValueError: Following weights were not initialized from checkpoint: {'a'}"),
        "index.json",
        [fails("ValueError: The weights were not initialized")],
    ),
    Case(
        "gpu-out-of-memory",
        {
            "log": "NCCL WARN Cuda failure 'out of memory'\n"
            + fails("RuntimeError: NCCL error")["log"]
        },
        "NCCL WARN",
        [fails("RuntimeError: NCCL error")],
    ),
    Case(
        "gpu-out-of-memory",
        {
            "log": "Model loading took 14.2 GiB\n"
            + fails("E.OutOfMemoryError: CUDA out of memory. It has a total capacity of 15.5 GiB")[
                "log"
            ]
        },
        "Use a quantized",
        [fails("KeyError: 1")],
    ),
    Case(
        "tp-exceeds-visible-gpus",
        fails("RuntimeError: CUDA error: invalid device ordinal")
        | flags(tensor_parallel_size=2)
        | env(CUDA_VISIBLE_DEVICES="0"),
        "at most 1",
        [env(CUDA_VISIBLE_DEVICES="0,1"), env(), flags(tensor_parallel_size=2, nnodes=2)],
    ),
    Case(
        "call-mismatch",
        raised_in("sglang/srt/layers/moe.py", MISCALLED),
        "pip check",
        [raised_in("vllm/entrypoints/llm.py", MISCALLED), raised_in("a/models/b.py", MISCALLED)],
    ),
    Case(
        "transformers-fallback",
        {"log": FALLBACK + IN_FALLBACK["log"]},
        "vLLM 0.10.2",
        [
            {"log": FALLBACK},
            flags(model_impl="transformers"),
            raised_in("outlines/models/transformers.py"),
        ],
    ),
    Case(
        "proxy-in-the-way",
        fails("AssertionError: res=<Response [502]>", "_wait_and_warmup"),
        "no_proxy=",
        [fails("AssertionError: res=<Response [500]>", "_wait_and_warmup") | env(http_proxy="x")],
    ),
    Case(
        "checkpoint-mismatch",
        fails("KeyError: 'lm_head.qweight'", "load_weights"),
        "quantization_config",
        [
            fails("KeyError: 'lm_head'", "forward"),
            fails("OSError: gone", "load_weights"),
            fails("AssertionError: no group", "load_weights", "get_rank", "get_group"),
            fails("AssertionError: no group", "weight_loader", "get_group"),
        ],
    ),
    Case(
        "triton-compile-failed",
        raised_in("triton/language/semantic.py", "ValueError: range must be a power of 2"),
        "--dtype",
        [raised_in("triton/runtime/cache.py", "ValueError: range must be a power of 2")],
    ),
    Case(
        "engine-off-main-thread",
        raised_in("sglang/engine.py", "ValueError: signal only works in main thread"),
        "main thread",
        [raised_in("other/a.py", "ValueError: signal only works in main thread")],
    ),
    Case(
        "package-build-failed",
        {"log": PIP_FAILED + raised_in("setuptools/build_meta.py")["log"]},
        "--only-binary",
        [{"log": PIP_FAILED + raised_in("app/main.py")["log"]}],
    ),
    Case(
        "nccl-crashed",
        ended_by(
            "signal", message="Segmentation fault", frames=[{"file": "pynccl.py", "function": "f"}]
        ),
        "same NCCL",
        [ended_by("signal", message="Segmentation fault")],
    ),
    Case(
        "flag-refused",
        SGLANG | {"log": "usage: a\nlaunch_server.py: error: unrecognized arguments: --tp_size\n"},
        "dashes",
        [{"engine.name": "python"}],
    ),
    Case(
        "cause-not-in-log",
        VLLM | {"report": {}} | fails("RuntimeError: Engine core initialization failed."),
        "whole log",
        [fails("RuntimeError: The core count is wrong.")],
    ),
    Case(
        "cause-not-in-log",
        raised_in("sglang/srt/server.py", "EOFError"),
        "dmesg",
        [raised_in("app/ask.py", "EOFError"), raised_in("sglang/srt/a.py", "EOFError: Ran out")],
    ),
    Case(
        "settings-refused",
        raised_in("vllm/config/model.py", "NotImplementedError: PP is not supported here."),
        "setting that the error names",
        [
            raised_in("vllm/config/model.py", "TypeError: unsupported operand"),
            raised_in("app/arg_utils.py", "ValueError: PP is not supported here."),
        ],
    ),
    Case(
        "settings-refused",
        VLLM | fails("E.ValidationError: 1 validation error for CacheConfig\n  Value error, a < b"),
        "a < b",
        [fails("E.ValidationError: 1 validation error for Answer\n  Value error, a < b")],
    ),
    Case(
        "model-code-failed",
        raised_in("../transformers_modules/a/b/modeling.py"),
        "newest revision",
        [raised_in("vllm/model_executor/models/llama.py")],
    ),
    Case(
        "torch-compile-failed",
        VLLM | raised_in("torch/_inductor/lowering.py"),
        "--enforce-eager",
        [raised_in("torch/_dynamo/eval_frame.py"), {"engine.name": "python"}],
    ),
    Case(
        "optional-feature-failed",
        raised_in("vllm/model_executor/guided_decoding/xgrammar.py")
        | {"engine.name": "vllm", "engine.version": "0.8.5"},
        "--guided-decoding-backend",
        [raised_in("vllm/v1/core/sched/scheduler.py"), raised_in("other/guided_decoding/x.py")],
    ),
    Case(
        "optional-feature-failed",
        raised_in("sglang/srt/model_executor/cuda_graph_runner.py", "KeyError: 3", "replay"),
        "Run with --disable-decode-cuda-graph",
        [
            raised_in("sglang/srt/model_executor/cuda_graph_runner.py", "KeyError: 3", "capture"),
            raised_in("sglang/srt/lora/lora.py", "KeyError: 3", "<module>"),
            raised_in("sglang/srt/layers/quantization/unquant.py"),
            raised_in("sglang/srt/layers/attention/nsa_backend.py"),
        ],
    ),
    Case(
        "feature-unsupported",
        fails(REFUSED, file="vllm/v1/spec_decode/a.py", source="raise NotImplementedError("),
        "without speculative decoding",
        [
            raised_in("vllm/a.py", "RuntimeError: this kernel's operation is not supported"),
            raised_in("other/a.py", "NotImplementedError: Wren is not supported yet.") | VLLM,
            raised_in("vllm/a.py", "TypeError: unsupported operand type(s) for +"),
            raised_in("vllm/a.py", "AssertionError: '>' not supported between instances of"),
        ],
    ),
    Case(
        "settings-refused",
        VLLM | fails("E.ValidationError: 1 validation error for VllmConfig\n  a [extra_forbidden]"),
        "compressed-tensors",
        [fails("E.ValidationError: 1 validation error for Answer\n  a [extra_forbidden]")],
    ),
    Case(
        "settings-refused",
        ended_by("exception", message="Value error, a needs b") | {"report": {}},
        "a needs b",
        [{"engine.name": "python"}],
    ),
    Case(
        "only-the-clients-error",
        ended_by("exception", exception="HTTP 500", message="POST /v1/a answered 500")
        | {"report": {}},
        "body of the answer",
        [
            ended_by("exception", exception="HTTP 400", message="POST /v1/a answered 400"),
            {"report": None},
        ],
    ),
    Case(
        "engine-code-broken",
        raised_in("vllm/v1/a.py", "NameError: name 'b' is not defined"),
        "optional package",
        [raised_in("other/a.py", "NameError: name 'b' is not defined") | VLLM],
    ),
    Case(
        "package-api-mismatch",
        raised_in("verl/a.py", "ImportError: cannot import name 'A' from 'vllm.config'"),
        "verl and vllm",
        [raised_in("vllm/a.py", "ImportError: cannot import name 'A' from 'vllm.config'")],
    ),
    Case(
        "platform-not-detected",
        fails("RuntimeError: Failed to infer device type") | {"engine.version": "0.9.0+empty"},
        "VLLM_LOGGING_LEVEL=DEBUG",
        [{"engine.version": "0.9.0"}],
    ),
    Case(
        "process-killed",
        {"log": "Killed\n", "report": {}},
        "dmesg",
        [{"report": None}, {"m.box.container.oom_killed": True}],
    ),
    Case(
        "cuda-library-mismatch",
        fails("RuntimeError: Found no NVIDIA driver") | {"m.gpu.vendor": "amd"},
        "its build for ROCm",
        [{"m.gpu.vendor": "nvidia"}],
    ),
    Case(
        "engine-step-timed-out",
        {"log": "ERROR Engine iteration timed out.\n" + fails("TimeoutError")["log"]},
        "ITERATION_TIMEOUT",
        [fails("TimeoutError")],
    ),
    Case(
        "tp-heads-indivisible",
        raised_in("vllm/a.py", "AssertionError: 25 is not divisible by 4", "ensure_divisibility"),
        "one of 1, 5",
        [raised_in("vllm/a.py", "AssertionError: 25 is not divisible by 4", "pad")],
    ),
    Case(
        "gpu-out-of-memory",
        SGLANG | fails("torch.OutOfMemoryError: CUDA out of memory."),
        "lower --mem-fraction-static",
        [],
    ),
    Case(
        "gpu-kernel-fault",
        SGLANG | fails("RuntimeError: an illegal memory access") | {"engine.version": "0.4.6"},
        "--disable-cuda-graph",
        [{"engine.name": "python", "m.packages_complete": True}],
    ),
    Case(
        "dependency-conflict",
        fails("ImportError: cannot import name 'a' from 'torch.b'")
        | {
            "m.packages": [
                *installed("vllm 0.9.0", "torch 2.7.0", requires=["torch==2.7.0"])["m.packages"],
                *installed("addon 1", requires=["torch<2.6"])["m.packages"],
            ]
        },
        "change or remove addon",
        [],
    ),
]
