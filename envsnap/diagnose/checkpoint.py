"""Checkpoints that are not as the engine's code for the model expects."""

import re

from envsnap.diagnose import links
from envsnap.diagnose.case import Case, Found

_LOADERS = (
    *(":load_weights", "weight_loader", "_parallel_weight", ":load_qkv_weight", ":load_merged_"),
    *(":_load_w", ":_load_module", ":_load_param", "_expert_weights"),
)
_OF_QUANTIZATION = r"qweight|qzeros|g_idx|scale|absmax|_packed|_offset|quant_"
_WEIGHT_NAME = rf"^KeyError: '(\w[\w.]{{0,200}}\.\w{{0,40}}(?:weight|bias|{_OF_QUANTIZATION}))"
_OTHER_NAMES = ("There is no module or parameter named", "were not initialized from checkpoint")
_OTHER_SHAPES = ("Attempted to load weight", "Tried to load weights of size")
_SHAPES_IN_LOADER = (
    *("AssertionError", "exceeds dimension size", "must match the ... size", "IndexError: start"),
    *("is invalid for input of size", "hape mismatch", "size mismatch", "loaded_weight shape"),
)
_OF_ASCEND = r"\.(?:deq_scale|quant_bias)\b"
_ASCEND_GUIDE = (
    "https://github.com/vllm-project/vllm-ascend/blob/main/docs/source/user_guide/feature_guide/"
    "quantization.md"
)
_OF_A_MODEL = (
    *("'hidden_size'", "'vocab_size'", "'num_attention_heads'", "'num_hidden_layers'"),
    *("'intermediate_size'", "'max_position_embeddings'", "'rope_", "'text_config'", "_token_id'"),
)


def checkpoint_mismatch(case: Case) -> Found | None:
    """A weight has a name or a shape that the engine's loader does not expect."""
    loader = case.place(*_LOADERS, innermost=True)
    named = case.says(*_OTHER_NAMES)
    if case.in_error(_WEIGHT_NAME) or (loader and case.exception == "KeyError"):
        named = case.headline
    shaped = case.says(*_OTHER_SHAPES, *_SHAPES_IN_LOADER * bool(loader))
    if not case.frames:
        shaped = shaped or case.says("start ( ... + length ( ... exceeds dimension size")
    if not (named or shaped):
        return None
    link = links.sources("model_executor/models/utils.py", "model_loader/weight_utils.py")
    if case.says("were not initialized from checkpoint"):
        return Found(
            "The loader found no weights for some of the model's parameters",
            (named, loader),
            "Check on every node that each file in model.safetensors.index.json is there and "
            "whole. If so, they have other names than this release expects: try another release.",
            link,
        )
    if named and case.size("pipeline-parallel-size") > 1 and case.says("layers."):
        return Found(
            "The loader looked for a layer that this pipeline stage may not have",
            (named, loader, case.flag("pipeline-parallel-size")),
            "Not every model supports pipeline parallelism: use tensor parallelism in its place, "
            "or another release. If it fails then too, the checkpoint's names are not as expected.",
            link,
        )
    if named and (re.search(_OF_ASCEND, named) or case.place("/vllm_ascend/quantization/")):
        return Found(
            "The weights do not agree with Ascend's description of their quantization",
            (named, loader, case.flag("quantization")),
            "Weights from ModelSlim need --quantization ascend, and a description "
            "(quant_model_description.json) that lists each of them. If they have both, this "
            "release of vllm-ascend may not support the model in that quantization.",
            _ASCEND_GUIDE,
        )
    is_split = case.size("tensor-parallel-size") > 1
    return Found(
        f"A weight's {'name' if named else 'shape'} is not what the engine's loader expects",
        (named or shaped, loader),
        (
            "Most often this release does not support the model in this quantization or layout: "
            "use a checkpoint that it is known to load, or another release.",
            "The name is one that a quantization adds: check that the quantization_config in "
            "config.json describes these weights."
            if named and re.search(_OF_QUANTIZATION, named)
            else "Check too that config.json belongs to these weights.",
            "It may not split over this number of GPUs." if is_split and not named else None,
            "Merge an adapter into its base model first."
            if case.says("lora_", "base_model.", "base_layer")
            else None,
        ),
        link,
        is_vague=True,
    )


def model_files_unexpected(case: Case) -> Found | None:
    """The engine asks a model's config, processor or tokenizer for what it does not have."""
    kind = case.in_error(
        r"^AttributeError: '?(?!Mistral)\w*(Config|Processor|Tokenizer)(?:Fast)?\b.*has no attr"
    )
    # The engine has classes with such names too.
    is_processor = kind == "Processor" and not case.says("LogitsProc", "ModalProc")
    if not (is_processor or case.place("/transformers/") or case.says(*_OF_A_MODEL)):
        kind = None
    kind = kind or case.in_error(r"Invalid type of HuggingFace (config|processor)")
    kind = kind or case.in_error(r"Unrecognized (config)uration class")
    if not (kind and case.may_be_engines):
        return None
    if kind == "Config":
        return Found(
            "The engine reads an entry that this model's config does not have",
            (case.headline, case.installed("transformers")),
            "If the model is listed as supported, that is a bug, as when an entry has moved into "
            "text_config: try a later release, or the one that worked. The same happens with "
            "another transformers than the release requires.",
            links.SUPPORTED_MODELS,
        )
    return Found(
        f"The model's {kind.lower()} is not of the kind that this release expects",
        (case.headline, case.installed("transformers")),
        "Either this release does not support this model or variant, or transformers or the "
        "model's files are of another time than it. Check its list of supported models, use the "
        "transformers that it requires, and download the model's newest revision.",
        links.SUPPORTED_MODELS,
    )
