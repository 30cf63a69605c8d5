"""Settings and features that the engine refuses."""

import re

from envsnap.diagnose import links
from envsnap.diagnose.case import Case, Found

_CHECKS_SETTINGS = re.compile(
    r"/(?:vllm/config(?:/\w+)?|arg_utils|cli_args|server_args|arg_groups/\w+)\.py$"
)
_REFUSALS = ("ValueError", "NotImplementedError", "AssertionError", "RuntimeError", "Exception")
_NOT_SUPPORTED = re.compile(
    r"(?i)(?:\bnot|n't) (?:currently |yet )?(?:support|compatible)|\bunsupported\b"
    r"|\bonly (?:\w+ ){0,2}?(?:support|available|works|be used)|\bincompatible with"
)
# Python, torch and the system say the same of a wrong value, and not of a feature.
_NO_FEATURE = (
    *("peration not supported", "view size is not", "nsupported operand", "data type"),
    *("between instances of", "in main thread", "object does not support"),
)
_KERNEL_PACKAGE = re.compile(r"/(?:flashinfer|flash_attn|sgl_kernel|xformers|aiter|vllm_\w+)/")


def settings_refused(case: Case) -> Found | None:
    """The engine's own check of its settings raised the error."""
    frame = case.frames[-1] if case.frames and case.engine_frame else None
    quote = None
    if frame and case.exception in _REFUSALS and _CHECKS_SETTINGS.search(frame.file):
        on_purpose = (frame.source or "").startswith(("raise ", "assert ")) and case.in_error(
            r": (\w)"
        )
        worded = case.says(
            "support", "must ", "Must ", "requires", "compatible", "cannot ", "only "
        )
        quote = worded or (case.headline if on_purpose else None)
    is_validation = case.says("validation error ... for ... Config")
    if case.may_be_engines and (is_validation or case.error.startswith("Value error, ")):
        quote = case.says("Value error, ", "Assertion failed, ", "Input should")
    if case.engine and case.says("validation error") and case.says("extra_forbidden"):
        return _unknown_entries(case)
    if not quote or case.says("failed to be inspected", "Expecting value: line"):
        return None
    return Found(
        "The engine refused this combination of settings and model",
        (quote,),
        "Change or drop the setting that the error names. What is supported differs by release.",
        links.ARGUMENTS,
    )


def _unknown_entries(case: Case) -> Found | None:
    if not case.says("for VllmConfig", "for Quantization"):
        return None
    return Found(
        "A configuration has entries that the installed code does not know",
        (case.headline, case.says("Extra inputs"), case.installed("compressed-tensors")),
        "If they stand in the checkpoint's quantization_config, a newer compressed-tensors wrote "
        "it: upgrade the engine, or remove those entries from config.json.",
        links.QUANTIZATION,
    )


def feature_unsupported(case: Case) -> Found | None:
    """The engine, or one of its packages of kernels, says that it does not support something."""
    frame = case.frames[-1] if case.frames else None
    if frame:  # torch, cuBLAS and the like say it too, of what no user chose.
        is_raised = (frame.source or "raise").startswith(("raise", "assert"))
        its_own = is_raised and (
            frame is case.engine_frame or bool(_KERNEL_PACKAGE.search(frame.file))
        )
    else:
        its_own = case.exception != "RuntimeError"
    if not (case.engine and its_own and case.exception in (*_REFUSALS, "BadRequestError")):
        return None
    said = _NOT_SUPPORTED.search(case.error, 0, 400)
    if not said or case.says(*_NO_FEATURE):
        return None
    return Found(
        "This release says that it does not support something that the run asks for",
        (case.says(said[0]), case.place(frame.file) if frame else None),
        "Do without the setting, model or input that leads to what the error names, or use a "
        "release that supports it.",
        links.FEATURES,
        is_vague=True,
    )
