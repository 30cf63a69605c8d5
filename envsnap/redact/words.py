"""Telling words, which recur innocently, from values that can only be someone's own."""

import re
from collections.abc import Container
from functools import cache
from pathlib import Path

from envsnap.engines.names import name_words, word_set
from envsnap.redact.patterns import lazy
from envsnap.redact.placeholders import PREFIX

# Names of users and hosts, and lazy passwords, that are also words of any log or script.
COMMON = word_set("""
    root admin administrator user users guest nobody default ubuntu debian centos fedora rocky rhel
    alpine linux arch nixos windows mac docker podman container sandbox runner builder build ci
    github gitlab jenkins test tests testing dev devel developer demo example sample prod staging
    main master worker workers head node host localhost local server client service app apps api web
    www http https data home work workspace code src lib bin env var tmp opt usr etc sys run log
    logs cache file files config system kernel core cluster login compute batch job jobs task python
    pip conda jupyter notebook colab vscode git ssh bash shell torch pytorch numpy ray vllm sglang
    triton cuda nccl nvidia amd intel rocm gpu cpu tpu npu xpu hopper ampere blackwell ada tesla
    titan grace spark model models engine executor scheduler sampler loader launcher utils serve
    serving inference infer train trainer eval bench benchmark llm llama qwen gemma mistral deepseek
    falcon phi gpt bert meta google openai transformers tokenizer token tokens key keys max min mark
    will may can the and for not all any new set get use one two top end len int str map sum abs def
    self none null true false info debug error warning trace line base type name auto mode port rank
    size time value result output input request response process thread memory device driver stream
    graph layer block tensor cloud proxy router gateway controller manager agent operator monitor
    store storage secret secrets password pass postgres redis mysql mongo minio slurm kube pod box
    lab research project public private shared share support site modal hello world foo bar print
    import return class from with open read write start stop envsnap assistant answer human bot chat
    tool tools function prompt text image video audio anonymous someone you your yours username
    hostname address remote target source backend frontend unknown other internal external deploy
    deployment release stable latest reader writer readonly prefill decode leader primary replica
    instance machine database db sql platform office team account company org bucket domain group
    staff students online network attention ec ml ai hpc aws gcp azure uvicorn nginx grafana
    prometheus jaeger otel collector etcd daemon sudo appuser mnt mcp
    """)
# What people call a folder that is not named after anyone.
FOLDERS = word_set("""
    apps archive artifacts assets backup backups benchmarks caches ckpt ckpts checkpoint checkpoints
    codes common conf configs containers corpus dataset datasets desktop dist doc docs documents
    download downloads embeddings env envs environments evals examples exp experiment experiments
    exports finetune finetuned hf hub huggingface images inputs install installs language large libs
    llms lora loras adapters media misc modelscope modules notebooks ollama outputs packages pkg
    pkgs playground pretrain pretrained programs proj projects python repo repos resources results
    runs saved scratch scripts sft snapshots soft software sources temp third party training uploads
    venv venvs virtualenvs volume volumes weights workdir working workspaces zoo anaconda miniconda
    miniforge mambaforge micromamba mamba torchinductor inductor pytest wandb spack singularity
    apptainer site llamafactory verl gguf awq gptq quantized merged raw processed deps extra
    """)
_ORDINARY = COMMON | FOLDERS | {"my", "of"}
_STAND_INS = word_set("""
    none null nil true false empty yes no on off unset undefined missing required optional str
    string bytes bool int any redacted masked hidden removed omitted n/a na not-needed unused bearer
    basic token 0 1 foo bar ollama lm-studio nokey anything whatever
    """)
# A placeholder is made of these words, and has one of the first set.
_PLACEHOLDER_MARKS = word_set("""
    your yours here dummy fake placeholder example sample todo insert put paste replace enter not no
    none empty any some string value unused ignored xxx
    """)
_PLACEHOLDER_WORDS = _PLACEHOLDER_MARKS | word_set("""
    a an the my me own with goes is real actual needed required used for api key apikey keys token
    secret password pass access auth read write hf hub hugging face huggingface openai wandb github
    aws azure vllm sglang sk tk proj local test id account db set nan
    """)
_MASK = lazy(r"(?:[A-Za-z]{2,8}[-_]){0,2}(?:[*xX•.#_-]{3,}|\*+|…)|sk-|hf_|([A-Za-z])\1{2,}|\W{1,2}")
_REFERENCE = lazy(
    r"\$[A-Za-z_][A-Z_0-9]*|\$[a-z_]+|\$\d|\$[({].*|<.*>|\{[\w.\[\]'\"!: ()]*\}|\{\{.*"
    r"|%(?:\(\w+\))?[srd]|\[[A-Z]+\]|(?i:(?:[a-z]{2}[-_])?your[-_ ][a-z_ -]+)"
)
_RUN = lazy(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_CAPITALISED = lazy(r"(?=[A-Z][a-z]{0,2}[aeiouy]|[AEIOU])[A-Z][a-z]{2,}")
_HEX = lazy(r"[0-9a-f-]+")
DOCUMENTED_KEY = "token-abc123"  # The example in vLLM's documentation.
UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def is_stand_in(value: str) -> bool:
    """Whether it only stands where a secret would: `None`, `***`, `$TOKEN`, `your-key-here`."""
    if not value.strip() or PREFIX in value or value.lower() in _STAND_INS:
        return True
    if _MASK.fullmatch(value) or _REFERENCE.fullmatch(value):
        return True
    return is_placeholder_wording(value) and not _PLACEHOLDER_MARKS.isdisjoint(name_words(value))


def is_placeholder_wording(value: str) -> bool:
    """Whether it has only words with which people describe a secret: `my-api-key`."""
    words = name_words(value) if len(value) < 60 and value.isascii() else []
    return bool(words) and _PLACEHOLDER_WORDS.issuperset(words)


def is_ordinary(name: str, vocabulary: Container[str] = ()) -> bool:
    """Whether a name is made of words that tell of nobody: `model_cache`, `gpu-worker-2`."""
    return not _odd_parts(name, vocabulary)


def is_wording(name: str, vocabulary: Container[str] = ()) -> bool:
    """Whether it is made of words that code uses. A few of them are people's too: `adam`."""
    return _software_words().issuperset(_odd_parts(name, vocabulary))


def _odd_parts(name: str, vocabulary: Container[str]) -> list[str]:
    parts = [] if name.lower() in vocabulary else re.findall(r"[a-z]{2,}", name.lower())
    return [part for part in parts if part not in _ORDINARY and part not in vocabulary]


@cache
def _software_words() -> frozenset[str]:
    return word_set(Path(__file__).with_name("software_words.txt").read_text("ascii"))


def looks_random(value: str) -> bool:
    """Whether letters, capitals and digits alternate faster than they do in words."""
    value = value[:200]
    letters = sum(map(str.isalnum, value))
    changes = len(_RUN.findall(value)) - len(re.findall(r"[^\W_]+", value))
    return letters >= 8 and changes * 5 >= letters and letters * 4 >= len(value) * 3


def is_mixed_random(word: str) -> bool:
    """Whether it is random in both cases. Hashes and ids have one, and a class's name is words."""
    word = word[:200]
    is_mixed = all(len(re.findall(case, word)) > 3 for case in ("[a-z]", "[A-Z]"))
    in_words = sum(map(len, _CAPITALISED.findall(word)))
    return is_mixed and in_words * 2 < len(word) and looks_random(word)


def is_opaque(value: str) -> bool:
    """Whether it holds a long stretch that a machine made up: random, hexadecimal or a UUID."""
    if re.search(UUID, value[:200].lower()):
        return True
    for run in re.findall(r"[A-Za-z0-9]{12,}", value[:200]):
        if run.islower() or run.isupper():
            if looks_random(run) or (is_hex(run.lower()) and len(run) >= 16):
                return True
        elif looks_random(run) and sum(map(len, _CAPITALISED.findall(run))) * 3 < len(run) * 2:
            return True
    return False


def is_hex(value: str) -> bool:
    """As hashes and ids are, which are far more common in logs than hexadecimal secrets."""
    return bool(_HEX.fullmatch(value))
