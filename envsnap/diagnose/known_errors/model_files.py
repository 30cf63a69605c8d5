"""Errors about a model's files, and its adapters'."""

from envsnap.diagnose import links
from envsnap.diagnose.known_errors.row import KnownError

ROWS = (
    KnownError(
        "vocabulary-download-failed",
        "The tiktoken vocabulary, which is not part of the model, could not be had",
        "Fetch it where there is a network. For gpt-oss, put o200k_base.tiktoken in a folder and "
        "set TIKTOKEN_ENCODINGS_BASE to that folder; tiktoken itself reads TIKTOKEN_CACHE_DIR.",
        says=(
            *("error downloading or loading vocab file", "failed to download or load vocab"),
            *("invalid tiktoken vocab file", "host='openaipublic.blob.core"),
        ),
        link="https://github.com/openai/harmony/issues/95",
    ),
    KnownError(
        "model-files-damaged",
        "A file of the model is cut short or damaged, or is a Git LFS pointer",
        "Compare the files' sizes with the repository's, and download the odd ones again "
        "(`hf download MODEL --force-download`, or `git lfs pull` in a clone).",
        says=(
            *("Error while deserializing header", "PytorchStreamReader failed reading"),
            *("invalid load key, 'v'", "Consistency check failed: file should be of size"),
            "Requested Range Not Satisfiable for url",
            "config file at ... .json' is not a valid JSON file",
        ),
        link=links.file_of(
            "huggingface/huggingface_hub", "2.8.0", "src/huggingface_hub/file_download.py"
        ),
    ),
    KnownError(
        "model-files-damaged",
        "One of the model's JSON files is empty, or is not JSON",
        "Open config.json, the tokenizer's files and the index of the weights, and download the "
        "odd one again. A clone without Git LFS has only pointers.",
        says=("Expecting value: line 1 column 1",),
        logged=(
            *(f'{name}_utils.py", line' for name in ("weight", "configuration", "tokenization")),
            "error for ModelConfig",
        ),
        link=links.MODEL_FILES,
    ),
    KnownError(
        "model-files-missing",
        "The model's folder or repository lacks files, or entries in them, that the engine needs",
        "Check that the repository has them: a LoRA adapter, a draft model, GGUF or Mistral's own "
        "format often does not, and needs a copy in transformers' format. If it has, finish the "
        "download, and name the folder with config.json (in a cache, the one below snapshots/).",
        says=(
            *("Cannot find any model weights", "does not appear to have a file named"),
            *(f"Can't load {part} for" for part in ("tokenizer", "processor", "image processor")),
            "No such file or directory ... /model-0 ... .safetensors",
            "Unrecognized model in ... model_type",
            "Could not detect config format for no config file found",
            "No model architectures are specified",
        ),
        link=links.MODEL_FILES,
    ),
    KnownError(
        "remote-code-not-trusted",
        "The model brings its own code, which is not run unless that is allowed",
        "Read that code, and if you trust it, pass --trust-remote-code (trust_remote_code=True). "
        "If the run had it, this part of the engine does not pass it on, which is a bug.",
        says=(
            "contains custom code which must be executed",
            "requires you to execute the ... trust_remote_code",
        ),
        link=links.transformers("dynamic_module_utils.py"),
    ),
    KnownError(
        "gguf-unsupported",
        "This release cannot read this model from a GGUF file",
        "Use a checkpoint in safetensors, quantized with AWQ, GPTQ or FP8 if it has to be small. "
        "Which GGUF files load differs between releases, so another may read it.",
        says=("GGUF model with architecture ... not supported", "ailed to map GGUF parameters"),
        link=links.ByEngine(links.manual("features/quantization/gguf"), links.LOADING.sglang),
    ),
    KnownError(
        "mistral-formats-mixed",
        "Code for transformers' tokenizers was given Mistral's own",
        "Load the model in one format: set --tokenizer-mode, --config-format and --load-format all "
        "to mistral, or all to transformers' if the repository has those files. If they agree, "
        "this feature does not work with Mistral's tokenizer in this release.",
        says=("'MistralTokenizer' object has no attribute",),
        link=links.manual("features/tool_calling", "mistral-models-mistral"),
    ),
    KnownError(
        "lora-not-enabled",
        "An adapter was loaded into an engine that was started without LoRA",
        "Start it with --enable-lora (enable_lora=True).",
        says=("ModelRunner' object has no attribute 'lora_manager'", "but LoRA is not enabled"),
        link=links.source("v1/worker/lora_model_runner_mixin.py", "0.11.0"),
    ),
    KnownError(
        "lora-not-found",
        "The adapter's folder was not found",
        "Download the adapter, and name the folder that holds its adapter_config.json.",
        says=("Loading lora ... failed", "adapter_config.json"),
        logged=("No such file or directory ... adapter_config.json",),
        link=links.ByEngine(links.manual("features/lora"), links.sglang("lora/layers.py")),
    ),
    KnownError(
        "lora-rank-too-high",
        "The adapter's rank is above the server's limit",
        "Set --max-lora-rank to the adapter's rank or more.",
        says=("is greater than max_lora_rank",),
        link=links.source("lora/peft_helper.py"),
    ),
    KnownError(
        "lora-unsupported",
        "This release cannot apply the adapter to this model, or to these of its layers",
        "Merge the adapter into the model (PEFT's merge_and_unload) and serve that without LoRA, "
        "or use a release that supports it.",
        says=(
            *("does not support LoRA", "expected target modules in", "is unsupported LoRA weight"),
            *("No suitable kernel. h_in=", "When using LoRA, vocab size must be"),
            *("To support LoRA for MoE model", "only supports modules_to_save being None"),
            *("does not yet support DoRA", "No corresponding LoRA layer supported"),
        ),
        link=links.ByEngine(links.manual("features/lora"), links.sglang("lora/layers.py")),
    ),
)
