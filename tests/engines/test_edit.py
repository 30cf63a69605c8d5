import shlex

import pytest

from envsnap.engines.edit import with_flag, with_model, without_flag


@pytest.mark.parametrize(
    ("before", "name", "value", "after"),
    [
        (
            "vllm serve m -tp 4 --seed 1",
            "tensor-parallel-size",
            "2",
            "--tensor-parallel-size 2 --seed 1",
        ),
        (
            "vllm serve m --max_model_l=4 --max-model-len 5",
            "--max-model-len",
            "6",
            "--max-model-len 6",
        ),
        ("vllm serve m --no-enable-lora", "enable-lora", None, "--enable-lora"),
        ("vllm serve m -cc.a=1 -cc.b=2", "-cc.a", "3", "-cc.a 3 -cc.b=2"),
        ("vllm serve m", "seed", "--help", "--seed=--help"),
        ("python run.py --batch_size 1", "batch-size", "2", "--batch_size 2"),
        ("docker run -p 1 vllm/vllm-openai --port 1", "port", "2", "--port 2"),
    ],
)
def test_with_flag(before, name, value, after):
    words = shlex.split(before)
    program = words[: max(map(words.index, {"m", "run.py", "vllm/vllm-openai"} & {*words})) + 1]
    assert with_flag(words, name, value) == (*program, *shlex.split(after))


def test_without_flag():
    argv = shlex.split(
        "vllm serve --enforce-eager m --api-key a b -cc.x=1 --compilation_config.y 2"
    )
    for name in ("enforce-eager", "--api-key", "compilation-config", "absent"):
        argv = without_flag(argv, name)
    assert argv == ("vllm", "serve", "m")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("vllm serve old --seed 1", "vllm serve new --seed 1"),
        ("vllm serve --config c.yaml", "vllm serve new --config c.yaml"),
        (
            "python -m sglang.launch_server --model-path old",
            "python -m sglang.launch_server --model-path new",
        ),
        ("python run.py --model=old x", "python run.py --model=new x"),
    ],
)
def test_with_model(before, after):
    assert with_model(shlex.split(before), "new") == tuple(shlex.split(after))


def test_m6_a_value_put_into_a_shell_line_stays_one_word():
    edited = with_flag(["sh", "-c", 'cd /w && vllm serve "$M" --seed 1 > log'], "seed", "$(x); y")
    assert edited[2] == """cd /w && vllm serve "$M" --seed '$(x); y' > log"""
