"""Telling words, which recur innocently, from values that can only be someone's own."""

import re

from envsnap.redact.placeholders import PREFIX


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Names of users and hosts, and lazy passwords, that are also words of any log or script.
COMMON = word_set("""
    root admin administrator user users guest nobody default ubuntu debian centos fedora rocky rhel
    alpine linux arch nixos windows mac docker podman container sandbox runner builder build ci
    github gitlab jenkins test tests testing dev devel developer demo example sample prod staging
    main master worker workers head node host localhost local server client service app apps api
    web www http https data home work workspace code src lib bin env var tmp opt usr etc sys run
    log logs cache file files config system kernel core cluster login compute batch job jobs task
    python pip conda jupyter notebook colab vscode git ssh bash shell torch pytorch numpy ray vllm
    sglang triton cuda nccl nvidia amd intel rocm gpu cpu tpu npu xpu hopper ampere blackwell ada
    tesla titan grace spark model models engine executor scheduler sampler loader launcher utils
    serve serving inference infer train trainer eval bench benchmark llm llama qwen gemma mistral
    deepseek falcon phi gpt bert meta google openai transformers tokenizer token tokens key keys
    max min mark will may can the and for not all any new set get use one two top end len int str
    map sum abs def self none null true false info debug error warning trace line base type name
    auto mode port rank size time value result output input request response process thread
    memory device driver stream graph layer block tensor cloud proxy router gateway controller
    manager agent operator monitor store storage secret secrets password pass postgres redis mysql
    mongo minio slurm kube pod box lab research project public private shared share support site
    modal hello world foo bar print import return class from with open read write start stop envsnap
    """)
_STAND_INS = word_set("""
    none null nil true false empty yes no on off unset undefined missing required optional str
    string bytes bool int any redacted masked hidden removed omitted n/a na not-needed unused
    bearer basic token 0 1
    """)
_MASK = re.compile(r"(?:[A-Za-z]{2,4}[-_])?(?:[*xX•.#_-]{3,}|\*+|…)|sk-|hf_")
_REFERENCE = re.compile(
    r"\$[A-Za-z_][A-Z_0-9]*|\$[a-z_]+|\$\d|\$[({].*|<.*>|\{[\w.\[\]'\"!: ()]*\}|\{\{.*"
    r"|%(?:\(\w+\))?[srd]|\[[A-Z]+\]|(?i:your[-_ ][a-z_ -]+)"
)
_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_HEX = re.compile(r"[0-9a-f-]+")


def is_stand_in(value: str) -> bool:
    """Whether it only stands where a secret would: `None`, `***`, `$TOKEN`, a placeholder."""
    return (
        not value.strip()
        or PREFIX in value
        or value.lower() in _STAND_INS
        or bool(_MASK.fullmatch(value) or _REFERENCE.fullmatch(value))
    )


def looks_random(value: str) -> bool:
    """Whether letters, capitals and digits alternate faster than they do in words."""
    value = value[:200]
    letters = sum(map(str.isalnum, value))
    changes = len(_RUN.findall(value)) - len(re.findall(r"[^\W_]+", value))
    return letters >= 8 and changes * 5 >= letters and letters * 4 >= len(value) * 3


def is_hex(value: str) -> bool:
    """As hashes and ids are, which are far more common in logs than hexadecimal secrets."""
    return bool(_HEX.fullmatch(value))
