import shlex

import pytest

from envsnap.engines.containers import parse_container_run


def test_options_image_and_command():
    argv = shlex.split(
        "sudo docker --context x container run -itd --rm --gpus all -eA=1 -e B --env=C=3=4 -m 1.5g"
        " --shm-size 64M --name n -p8000:8000 img:1 python -m x -e D=5"
    )
    run = parse_container_run(argv)
    assert (run.program, run.image, run.name, run.detached) == ("docker", "img:1", "n", True)
    assert (run.env, run.inherited_env) == ({"A": "1", "C": "3=4"}, ("B",))
    assert (run.memory_bytes, run.shm_bytes) == (3 * 2**29, 2**26)
    assert (argv[run.options_at - 1], argv[run.image_at]) == ("run", "img:1")
    assert run.command == run.argv == ("python", "-m", "x", "-e", "D=5")


@pytest.mark.parametrize(
    ("line", "inside"),
    [
        ("vllm/vllm-openai m", "vllm serve m"),
        ("vllm/vllm-openai:v0.6.0 --x", "python3 -m vllm.entrypoints.openai.api_server --x"),
        ("--entrypoint bash vllm/vllm-openai -c x", "bash -c x"),
        ("rocm/vllm vllm serve m", "vllm serve m"),
    ],
)
def test_what_runs_inside(line, inside):
    assert parse_container_run(["podman", "run", *line.split()]).command == tuple(inside.split())


@pytest.mark.parametrize(
    "line", ["", "sudo", "docker ps", "docker run --rm", "docker compose run x"]
)
def test_other_commands(line):
    assert parse_container_run(line.split()) is None
