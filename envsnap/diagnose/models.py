"""Models that the engine or transformers lacks, or that overflow."""

import re

from envsnap.diagnose import links
from envsnap.diagnose.case import Case, Found, plain_word
from envsnap.diagnose.requirements import conflicts, engine_range, install, satisfies, suits_engine
from envsnap.engines.settings import release
from envsnap.text import one_line

_GARBLED = re.compile(r"""!{8}|["']!{4}|\bNaN\b""")
_EMPTY = re.compile(r'"(?:text|content)": ?""')
_FALLBACK = "falling back to Transformers implementation"
_TWICE = "Processor.__init__() got multiple values for argument"
# vLLM dropped these with its V0 engine. Releases that say so themselves came later.
_LAST_IN_0_10_2 = ("Mllama", "Donut", "Motif", "Phi4Flash")
# Errors of an engine that is older than its transformers: the versions of transformers that
# avoid each, the vLLM that cures it, and where that is told.
_TOO_NEW = {
    "'aimv2' is already used": (
        "<4.54",
        "0.10.0",
        links.source("transformers_utils/configs/ovis.py", "0.9.2"),
    ),
    "no attribute all_special_tokens_extended": ("<5", "0.12.0", links.thread("pull/29686")),
}


def transformers_fallback(case: Case) -> Found | None:
    """The engine lacks the model, and failed in the stand-in that it builds from transformers."""
    said = case.logged(_FALLBACK)
    place = case.place("model_executor/models/transformers", "srt/models/transformers")
    # Only the stand-in calls this.
    place = place or case.says("Processor' object has no attribute '_get_num_multimodal_tokens'")
    if not case.failure or not (said or place) or case.argument("model-impl") == "transformers":
        return None
    checkpoint = case.snapshot.checkpoint
    names = " ".join((*(checkpoint.architectures if checkpoint else ()), case.error[:300]))
    dropped = next((name for name in _LAST_IN_0_10_2 if name in names), None)
    if dropped and case.engine != "sglang":
        advice = f"Use vLLM 0.10.2, the last release that has {dropped}."
    else:
        advice = (
            "Use a release, or the model's own plugin, whose list of supported models has its "
            "architecture. If it is listed, check `architectures` in its config.json."
        )
    return Found(
        "This release has no implementation of the model, and fell back to that of transformers",
        (said, place, case.headline if place else None),
        advice,
        note=not place or bool(case.says("out of memory")),
        link=links.sources("model_executor/models/registry.py", "model_loader/utils.py"),
        changes=("--with vllm==0.10.2",) if dropped and case.engine != "sglang" else (),
    )


def architecture_unsupported(case: Case) -> Found | None:
    """The engine does not have the model's architecture, or no longer has it."""
    if last := case.in_error(r"was supported in vLLM until v(\d[\d.]{0,12}\d)"):
        return Found(
            "This model was removed from vLLM",
            (case.says("was supported in vLLM until"),),
            f"Use vLLM {last}, the last release that has it.",
            link=links.source("model_executor/models/registry.py"),
            changes=(f"--with vllm=={last}",),
        )
    quote = case.says(
        "rchitectures ... are not supported for now",
        "Unsupported architectures: ",
        "No processor registered for architecture",
        "has no ... implementation and the Transformers implementation is not compatible",
        "The Transformers implementation of ... is not compatible with",
        "Cannot find model module",
    )
    if not quote or case.logged("Error in inspecting model architecture"):
        return None
    name = case.in_error(r"\b([A-Z]\w{1,80}(?:LM|Generation|Model|Classification))\b")
    name = case.in_error(r"""rchitectures \[['"](\w{1,100})""") or name or "this architecture"
    version, skipped = case.snapshot.engine.version, case.logged("Ignore import error")
    return Found(
        f"The engine found no implementation of {name}",
        (quote, version and f"The engine's version is {version}", skipped),
        "Its code may be among those that failed to import: mend the import errors in the log. "
        f"If it is not, use a release whose list of supported models has {name}."
        if skipped
        else f"Use a release whose list of supported models has {name}. If this one's has it, "
        "look for an import error earlier in the log. For a fine-tune, check that `architectures` "
        "in config.json is as in its base model. What no release has needs a plugin.",
        links.SUPPORTED_MODELS,
    )


def transformers_mismatch(case: Case) -> Found | None:
    """transformers is too old for the model, or is not one that the engine works with."""
    unknown = case.chain_says(
        "Transformers does not recognize this architecture",
        "Tokenizer class TokenizersBackend ... does not exist",
        "`rope_scaling` must be a dictionary with two fields",
        "data did not match any variant of untagged enum ModelWrapper",
    )
    if not (unknown or _fails_in_transformers(case)) or transformers_fallback(case):
        return None
    machine, checkpoint = case.machine, case.snapshot.checkpoint
    saved_with = plain_word(checkpoint.transformers_version, "") if checkpoint else ""
    have, saved = release(case.version("transformers"))[:2], release(saved_with)[:2]
    allowed = engine_range(machine, "transformers")
    broken = next(
        (c for c in conflicts(machine) if c.by_engine and c.needed.name == "transformers"), None
    )
    # What a checkpoint was saved with says nothing about the engine's own calls.
    in_engine = case.engine_frame is not None and not case.place("/transformers_modules/")
    wanted, link, misfit = "", links.transformers("models/auto/configuration_auto.py"), "engine"
    if cure := next((cure for sign, cure in _TOO_NEW.items() if case.says(sign)), None):
        below, cured_in, link = cure
        advice = f"Upgrade vLLM to {cured_in} or later."
        if suits_engine(machine, "transformers", below):
            wanted = ",".join(filter(None, (allowed, below)))
            advice = f"Downgrade it ({install('transformers', wanted)}), or u{advice[1:]}"
    elif broken and not (unknown and _is_above_range(case)):  # An older one knows no more models.
        advice, wanted = broken.advice, broken.wanted
    elif unknown or (have and saved and saved != have and not in_engine):
        misfit = "model"
        if not saved or (unknown and saved <= have):
            advice = "Upgrade the engine and transformers; a very new model may need a newer "
            advice += "transformers than the engine allows. A model that brings its own code "
            advice += "needs --trust-remote-code."
        elif satisfies(saved_with, allowed):
            advice = f"Try transformers {saved_with}, which the checkpoint was saved with."
            wanted = f"=={saved_with}" if "dev" not in saved_with else ""
        else:
            way = "a newer" if saved > have else "an older"
            advice = f"Use {way} release of the engine: this one requires transformers{allowed}."
    elif case.says("is already used by a Transformers"):
        advice = "transformers now has a model that the engine also registers: upgrade the engine, "
        advice += "or install the transformers that was current at its release."
    elif case.says(_TWICE) or (
        in_engine and case.says("cannot import name ... from 'transformers")
    ):
        advice = "Install the transformers that this release was written for, which is most often "
        advice += "an older one, or upgrade the engine."
    elif case.snapshot.report and case.says("cannot import name ... from 'transformers"):
        misfit = "code that imports it"
        advice = "Upgrade that code, or install the transformers that it was written for, if the "
        advice += "engine allows that version."
    else:
        return None
    return Found(
        f"This version of transformers does not fit the {misfit}",
        (
            unknown or case.headline,
            str(broken) if broken else case.installed("transformers"),
            (saved and misfit == "model" and f"The checkpoint was saved with {saved_with}") or None,
        ),
        advice,
        link=link,
        changes=(install("transformers", wanted).replace("pip install", "--with"),) * bool(wanted),
    )


def _is_above_range(case: Case) -> bool:
    return not suits_engine(case.machine, "transformers", f">={case.version('transformers')}")


def _fails_in_transformers(case: Case) -> bool:
    if case.says("Unrecognized configuration class", "is already used by a Transformers", _TWICE):
        return True
    if case.exception not in ("ImportError", "ModuleNotFoundError", "AttributeError"):
        return False
    raised_there = bool(case.frames) and "-packages/transformers/" in case.frames[-1].file
    return raised_there or bool(case.says("'transformers", "Tokenizer", "Config' ", "Processor' "))


def fp16_overflow(case: Case) -> Found | None:
    """A bfloat16 model was run as float16, and its output is garbled."""
    checkpoint, cast = case.snapshot.checkpoint, None
    if checkpoint and "bfloat16" in (checkpoint.dtype or ""):
        as_half = case.argument("dtype") in ("half", "float16", "torch.float16")
        cast = f"The checkpoint is bfloat16, run with {case.flag('dtype')}" if as_half else None
    cast = cast or case.logged("Casting torch.bfloat16 to torch.float16")
    symptom = cast and _bad_output(case)
    if not symptom:
        return None
    return Found(
        "A bfloat16 model overflows when it is run as float16",
        (cast, symptom),
        "Run with --dtype bfloat16, or with --dtype float32 on a GPU that lacks it.",
        links.MODEL_SETTINGS,
    )


def _bad_output(case: Case) -> str | None:
    for request in case.snapshot.requests:
        answer = request.answer or ""
        found = _GARBLED.search(answer)
        # The first chunk of a stream, and a tool call, are empty by design.
        if not (found or answer.startswith("data:") or '"function"' in answer):
            found = _EMPTY.search(answer)
        if found and request.status == 200:
            return f"{request.path} answered {one_line(answer[max(found.start() - 20, 0) :], 80)}"
    return case.says("`inf`, `nan`", "not JSON compliant", "NaN") or case.logged(
        "!" * 8, "'!!!!", '"!!!!', ": !!!!", "Generated text: ''", "logprob=nan"
    )
