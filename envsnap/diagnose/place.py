"""The last resort: what follows from where an error was raised, whatever it says."""

import re

from envsnap.diagnose import links
from envsnap.diagnose.advice import Try
from envsnap.diagnose.case import Case, Found
from envsnap.failure.effects import CLIENT_ERRORS, is_effect

_COMPILER_ERRORS = (
    "BackendCompilerFailed",
    "InductorError",
    "TorchRuntimeError",
    "Unsupported",
    "ConstraintViolationError",
)
_HOLD_THEIR_CAUSE = ("ExceptionGroup", "BaseExceptionGroup", "RayTaskError")


def only_the_clients_error(case: Case) -> Found | None:
    """A client lost its server, or was answered with status 500, and only its side is here."""
    if case.snapshot.report and (case.exception or "").startswith("HTTP 5"):
        return Found(
            "The server answered with an error, and its traceback was not found in this log",
            (case.headline,),
            "Add the request, the body of the answer, and the server's log from the same moment.",
            link=None,
        )
    was_reset = case.exception == "ConnectionResetError" and case.logged("Serving Benchmark Result")
    if case.exception not in CLIENT_ERRORS and not was_reset:
        return None
    in_client = case.place("/openai/_", "/benchmark", "bench_serving", "backend_request_func")
    cut_short = case.says("incomplete chunked read", "satisfy transfer length header")
    of_answer = cut_short and not case.logged("ownloading", "huggingface_hub")
    named_so = (case.exception or "").startswith(("API", "InternalServer"))
    is_client = in_client or of_answer or named_so or was_reset
    on_server = case.place("/entrypoints/", "/multimodal/", "huggingface_hub/")
    if on_server or not (is_client or case.logged("/v1/completions", "/v1/chat/completions")):
        return None
    return Found(
        "This is the client's error: the cause is on the server, or on the way to it",
        (case.headline,),
        "Add the server's log from the same moment. Check that it was ready, at that address and "
        "port. `envsnap attach` bundles a server that is running or has died.",
        link=None,
    )


def cause_not_in_log(case: Case) -> Found | None:
    """The only error is one that an engine's process raises when another has failed."""
    failure = case.failure
    # SGLang's handler for a child's death can call itself until the stack is full.
    in_clean_up = case.exception == "RecursionError" and case.place(":kill_process_tree")
    if not (failure and case.engine) or not (
        in_clean_up or is_effect(failure.exception, failure.message)
    ):
        return None
    if case.exception in _HOLD_THEIR_CAUSE or case.logged("KeyboardInterrupt"):
        return None
    if case.exception == "CalledProcessError":
        if not failure.message.startswith("Command "):
            return None  # The child's own reason stands before it.
        return Found(
            "This only says that a command failed: its own error was not found in this log",
            (case.headline,),
            "Run that command by hand, in the same environment, and add what it prints.",
            link=None,
        )
    if case.snapshot.report:
        advice = "If this is not the whole log, add the rest, and that of any other worker or node."
    else:
        advice = "Read the logs of the other nodes, if there are any."
    summary = "This only says that something else failed: the real error was not found in this log"
    if case.says("Worker failed with error"):
        summary = "This only quotes a worker's error: its traceback is not in this log"
    elif not case.says("failed to be inspected"):
        advice += " If a process died without a word, `dmesg` shows a kill for lack of RAM."
    return Found(summary, (case.headline,), advice, link=None)


def model_code_failed(case: Case) -> Found | None:
    """The error comes from code that the model's repository brought."""
    outside = [
        frame for frame in case.frames if not re.search("/(torch|transformers)/", frame.file)
    ]
    if not outside or "/transformers_modules/" not in outside[-1].file:
        return None
    return Found(
        "The model's own code failed, not the engine's",
        (case.headline, case.place("/transformers_modules/"), case.installed("transformers")),
        "Download the model's newest revision, and compare the transformers that it was written "
        "for with the installed one. If the engine has this model built in, drop "
        "--trust-remote-code.",
        links.transformers("dynamic_module_utils.py"),
    )


def torch_compile_failed(case: Case) -> Found | None:
    """torch.compile could not trace or compile the model."""
    raised_in = case.frames[-1].file if case.frames else ""
    compiling = re.search(
        r"/torch/(_dynamo|_inductor|fx)/(?!eval_frame|compile_worker)"
        r"|/(vllm|srt)/compilation/(?!decorators|cuda_graph|wrapper|piecewise)",
        raised_in,
    )
    said = case.exception in _COMPILER_ERRORS or case.says(
        "TORCHDYNAMO_VERBOSE", 'TORCH_LOGS="+dyn', "trace a dynamo-optimized"
    )
    is_import = case.frames and case.frames[-1].function == "<module>"
    if not (case.engine and (compiling or said)) or is_import or case.says("CUDA error"):
        return None
    if case.says("fake tensors ... got RuntimeError", "fake tensors ... got ValueError"):
        return None  # The model's own error, which tracing was only the first to meet.
    avoided: str | Try = Try("{no_compile}", "which is slower, but compiles no model")
    if case.place("flex_attention"):
        avoided = "FlexAttention is always compiled: choose another backend with {attention}."
    elif case.engine == "sglang":
        avoided = "Run without --enable-torch-compile, if it had that."
    in_backend = case.exception in ("BackendCompilerFailed", "InductorError") or case.place(
        "/_inductor/", innermost=True
    )
    return Found(
        "torch.compile failed on this model",
        (case.headline, case.installed("torch"), case.installed("triton")),
        (
            avoided,
            "Check that torch and triton are the versions that the engine requires."
            if in_backend
            else "Report the model and settings with which it fails.",
        ),
        links.ByEngine(links.guide("torchcompile-error"), links.ARGUMENTS.sglang),
        is_vague=True,
    )


def engine_code_broken(case: Case) -> Found | None:
    """The engine's own code uses a name that has no value, which no input should bring about."""
    frame = case.engine_frame
    if not (frame and frame is case.raised_in):
        return None
    if case.exception not in ("NameError", "UnboundLocalError"):
        return None
    return Found(
        "The engine's own code uses a name that was never set, which is a bug in this release",
        (case.headline, case.place(frame.file)),
        (
            "If that file imports the name only where an optional package is there, installing "
            "the package gets past it."
            if case.exception == "NameError"
            else None,
            "Look for a release that fixes it, as `envsnap triage` does, or report it.",
        ),
        "https://docs.python.org/3/library/exceptions.html#NameError",
    )
