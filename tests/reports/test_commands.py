import ast

import msgspec
import pytest

from envsnap.sources.pasted import report_in
from tests.reports.samples import ARGV, COMMAND, FLAT, LOG
from tests.support.cli import shown
from tests.support.pastes import read_report

SERVE = ("vllm", "serve", "acme/Wren-7B", "--port", "8001")
MODULE = ("python3", "-m", "vllm.entrypoints.openai.api_server", "--model", "acme/Wren-7B")
ARGS_LINE = "INFO 08-02 09:00:01 [utils.py:1] non-default args: "


def snapshot_of(*texts):
    return read_report(texts).snapshot


def script_of(recording):
    (file,) = recording.snapshot.files
    assert file.path in recording.snapshot.command.argv
    return recording.members[file.member].decode()


def test_exports_prefixes_and_pipes():
    command = snapshot_of(COMMAND).command
    assert command.argv == ARGV
    assert command.env == {"VLLM_ATTENTION_BACKEND": "FLASHINFER", "OMP_NUM_THREADS": "4"}


@pytest.mark.parametrize(
    "text",
    [
        "(env) me@box:~/w$ vllm serve acme/Wren-7B --port 8001",
        "[me@box w]# vllm serve acme/Wren-7B --port 8001",
        "PS C:\\w> vllm serve acme/Wren-7B `\n  --port 8001",
        "➜  w git:(main) ✗ vllm serve acme/Wren-7B --port 8001",
        "!vllm serve acme/Wren-7B --port 8001",
        "1. vllm serve acme/Wren-7B --port 8001",
        "Command: vllm serve acme/Wren-7B --port 8001",
        "ExecStart=/opt/env/bin/vllm serve acme/Wren-7B --port 8001",
        "nohup vllm serve acme/Wren-7B --port 8001 > out.log 2>&1 &",
        "cd /w && source e/activate && uv run --with vllm vllm serve acme/Wren-7B --port 8001",
        "srun -N 1 --gres=gpu:1 vllm serve acme/Wren-7B --port 8001",
        "vllm serve acme/Wren-7B \\ --port 8001",
        "vllm serve acme/Wren-7B\n  --port 8001",
        "vllm serve acme/Wren-7B \\  \n\n  # --dtype half \\\n  --port 8001  # for now",
        "vllm serve \\\n> acme/Wren-7B \\\n> --port 8001",
        "vllm serve “acme/Wren-7B” —port 8001",
        'M=acme/Wren-7B\nexport P="8001"\nvllm serve "${M}" --port $P',
        "vllm serve acme/Wren-7B --port ${PORT:-8001}",
        "```vllm serve acme/Wren-7B --port 8001```",
        'A=(\n  acme/Wren-7B  # the model\n)\nA+=(--port "8001")\nvllm serve "${A[@]}"',
        "me  12  0.0 ?  Sl 10:00 /env/bin/python3 /env/bin/vllm serve acme/Wren-7B --port 8001",
        "启动命令：vllm serve acme/Wren-7B --port 8001，然后报错",
        "```\n# vllm serve acme/Old-1B\nvllm serve acme/Wren-7B --port 8001\n```",
        "I start it with `vllm serve acme/Wren-7B --port 8001` and it dies.",
        "When I run vllm serve acme/Wren-7B --port 8001, it dies.",
        "vllm serve acme/Wren-7B --port 8001 dies after a minute. It's odd.",
        'The command is "vllm serve acme/Wren-7B --port 8001".',
        "启动命令：vllm serve acme/Wren-7B --port 8001",
        "This works:\nvllm serve acme/Wren-7B\n\nThis fails:\nvllm serve acme/Wren-7B --port 8001",
        "vllm bench serve --model x/y\nvllm serve acme/Wren-7B --port 8001\npython client.py",
        "bash -c 'sleep 1; vllm serve acme/Wren-7B --port 8001'",
        "docker run --rm -it --gpus all vllm/vllm-openai:v0.12.0 acme/Wren-7B --port 8001",
        "docker run --entrypoint sh img -c 'pip install x; vllm serve acme/Wren-7B --port 8001'",
        "image: vllm/vllm-openai:latest\ncommand: >\n  acme/Wren-7B\n  --port 8001\n",
        '- command: ["vllm", "serve"]\n  args:\n  - acme/Wren-7B\n  - --port\n  - "8001"',
        'command: ["/bin/sh", "-c"]\nargs: [\n  "vllm serve acme/Wren-7B --port 8001"\n]',
        "command:\n  - sh\n  - -c\n  - |\n    vllm serve acme/Wren-7B \\\n      --port 8001\n",
        'ENTRYPOINT ["vllm", "serve"]\nCMD ["acme/Wren-7B", "--port", "8001"]',
        'M="acme/Wren-7B \\\n  --port 8001"\nvllm serve $M',
        "vllm  serve acme/Wren-7B --port 8001",
        "vllm serve acme/Wren-7B --port 8001 \\\n\n### Environment\n\nL4",
        "vllm serve acme/Wren-7B --port 8001 \\\n日志如下：",
        "vllm serve acme/Wren-7B --port 8001 \\\n\nA=1 vllm serve acme/Wren-7B",
        'bash -c "\n\nvllm serve acme/Wren-7B --port 8001"',
        "when I run “vllm serve acme/Wren-7B --port 8001”, I get error: KeyError: 'a'",
        'subprocess.run(["vllm", "serve",  # the server\n  "acme/Wren-7B", "--port", 8001])',
        "Normal:\nvllm serve acme/Wren-7B\n\nOther:\nvllm serve acme/Wren-7B --port 8001",
        "Plain:\nvllm serve acme/Wren-7B\n\nGarbled:\nvllm serve acme/Wren-7B --port 8001",
        "[Bug] With a port\n\nvllm serve acme/Wren-7B\n\nvllm serve acme/Wren-7B --port 8001",
        "export A=1 \\\nexport B=2 \\\nvllm serve acme/Wren-7B --port 8001",
        "vllm serve acme/Wren-7B\n–port 8001",
        "vllm serve acme/Wren-7B --port 8001(env) me@box:~$ cat other.sh",
        "`!vllm serve acme/Wren-7B --port 8001`",
        "`vllm serve acme/Wren-7B\n  --port 8001`",
        "**vllm serve acme/Wren-7B --port 8001**",
        "**vllm serve acme/Wren-7B \\\n  --port 8001**",
        "Run `podman exec x vllm serve acme/Wren-7B --port 8001` --twice.",
        "$ kubectl exec pod-0 -- vllm serve acme/Wren-7B --port 8001",
        "+ ssh node bash -c '\n  vllm serve '\\''acme/Wren-7B'\\'' --port 8001 &\n'",
        "2026-01-02 03:04:05 INFO Running command: vllm serve acme/Wren-7B --port 8001",
        "[1]  77 segmentation fault (core dumped)  vllm serve acme/Wren-7B --port 8001",
        "me 9 ? Sl 1:00 vllm serve acme/Wren-7B --po\nIt is `vllm serve acme/Wren-7B --port 8001`",
        "`vllm serve acme/Wren-7B` works, but `vllm serve acme/Wren-7B --port 8001` fails.",
        "Fine:\n```\nvllm serve acme/Wren-7B\n```\nNot so `vllm serve acme/Wren-7B --port 8001`.",
        "vllm serve acme/Wren-7B\nThat one works. But not\nvllm serve acme/Wren-7B --port 8001",
        "No errors with:\nvllm serve a/b\n\nThen:\nvllm serve acme/Wren-7B --port 8001",
        "vllm serve [MODEL] --port 1 [options]\nvllm serve acme/Wren-7B --port 8001",
        "vllm serve run command:\n\nvllm serve acme/Wren-7B --port 8001",
        "export A_B=1; export C_D=2 vllm serve acme/Wren-7B --port 8001",
        "docker run --rm\n  -p 1:1\n  vllm/vllm-openai:v0.12.0\n  acme/Wren-7B\n  --port 8001",
        "DEBUG 01-02 03:04:05 launcher.py:5] vllm serve acme/Wren-7B --port 8001",
        "run.sh: line 3:   77 Killed    vllm serve acme/Wren-7B --port 8001",
    ],
)
def test_one_command_however_it_is_written(text):
    assert snapshot_of(text + "\n").command.argv == SERVE


def test_a_stray_word_that_may_be_the_mistake_is_kept():
    argv = snapshot_of("vllm serve acme/Wren-7B --enforce-eager true --port 1\n").command.argv
    assert argv[3:] == ("--enforce-eager", "true", "--port", "1")


def test_json_over_several_lines():
    text = 'vllm serve a/b --speculative-config \'{\n  "method": "ngram"\n}\' \\\n  -tp 2\n'
    assert snapshot_of(text).command.argv[4:] == ('{\n  "method": "ngram"\n}', "-tp", "2")


def test_docker_run_gives_the_inside_and_the_box():
    snapshot = snapshot_of(
        "sudo docker run -d --runtime nvidia -p 8000:8000 -v ~/hf:/root/hf --shm-size=2g \\\n"
        '  -e VLLM_USE_V1=0 --env "OWN=1" vllm/vllm-openai:v0.8.5 --model acme/Wren-7B\n'
    )
    assert snapshot.command.argv == MODULE
    assert (snapshot.command.env, snapshot.command.env_names) == ({"VLLM_USE_V1": "0"}, ("OWN",))
    assert snapshot.machine.box.container.image == "vllm/vllm-openai:v0.8.5"
    assert snapshot.machine.box.shm.total_bytes == 2**31
    assert (snapshot.engine.version, "tag" in snapshot.inferred["engine.version"]) == (
        "0.8.5",
        True,
    )


def test_a_pods_variables():
    pod = 'image: vllm/vllm-openai\nargs: ["a/b"]\nenv:\n- name: NCCL_DEBUG\n  value: INFO\n'
    assert snapshot_of(pod).command.env == {"NCCL_DEBUG": "INFO"}


def test_the_command_under_whose_prompt_it_failed_wins():
    text = (
        f"$ vllm serve a/good\nINFO:     Shutting down\n$ vllm serve a/bad\n{LOG}$ vllm serve a/z\n"
    )
    assert snapshot_of(text).engine.model == "a/bad"


def test_the_command_nearest_above_the_failure_wins():
    blocks = ("vllm serve a/first", "Throughput: 9", "vllm serve a/second", LOG, "vllm serve a/z")
    assert (
        snapshot_of("".join(f"```\n{block}\n```\n" for block in blocks)).engine.model == "a/second"
    )


def test_the_engine_whose_environment_is_given_wins():
    text = (
        "vllm serve a/b\n\nsglang serve --model-path a/c\n\nPython: 3.12.1\nCUDA available: True\n"
    )
    assert snapshot_of(text).command.argv[0] == "sglang"


@pytest.mark.parametrize(
    ("text", "program"),
    [
        ("vLLM's arguments:\n\n  --port 1\n  --model a/b", "vllm"),
        ("For vLLM:\n\ncommand: >\n  --port 1\n  --model a/b", "vllm"),
        ("I give SGLang `--port 1 --model a/b`, and it stops.", "python"),
    ],
)
def test_flags_without_their_program_are_a_servers(text, program):
    snapshot = snapshot_of(f"{text}\n")
    argv = snapshot.command.argv
    assert (argv[0], argv[-4:]) == (program, ("--port", "1", "--model", "a/b"))
    assert "command.argv" in snapshot.inferred


@pytest.mark.parametrize(
    "text",
    [
        "vLLM needs\n--enforce-eager",
        "DEBUG 01-02 03:04:05 a.py:5] python -c 'x'",
        "```\nvllm serve ...\n```",
        "Warming up. It is recommended to run `python3 -m sglang.compile --model a/b` first.",
        "other-server \\\n  --model a/b",
    ],
)
def test_other_flags_are_no_command(text):
    assert snapshot_of(f"{text}\n\n{FLAT}").command.argv == ()


def test_of_several_nodes_commands_the_first_nodes_is_taken():
    commands = "".join(f"vllm serve a/b --nnodes 2 --node-rank {rank}\n\n" for rank in range(2))
    assert snapshot_of(commands + LOG).command.argv[-1] == "0"


@pytest.mark.parametrize(
    "aside",
    [
        "  Example: vllm serve --model <model> --port 1",
        "Run it as in `vllm serve other/Model-1B --port 1`.",
        "--model a/b --port 1",
        "$ pkill -f 'vllm serve a/b --port 1'",
    ],
)
def test_a_command_that_was_not_run_loses_to_the_logged_arguments(aside):
    logged = f"(APIServer pid=1) {ARGS_LINE}{{'model': 'a/b', 'seed': 7}}\n"
    assert snapshot_of(f"{aside}\n{logged}").command.argv[2:] == ("a/b", "--seed", "7")


@pytest.mark.parametrize(
    "command", ["pytest -x tests/test_a.py::test_b", "lm_eval --model vllm --tasks gsm8k"]
)
def test_a_test_or_an_evaluation_is_a_command(command):
    text = f"pytest fails on main.\n\n{command}\n\n{LOG}"
    assert snapshot_of(text).command.argv == tuple(command.split())


@pytest.mark.parametrize(("version", "kept"), [("0.10.0", False), ("0.20.0", True)])
def test_the_memory_share_is_dropped_only_where_it_is_the_default(version, kept):
    stamp = "INFO 08-02 09:00:01 [a.py:1]"
    log = f"{stamp} vLLM API server version {version}\n{stamp} args: Namespace(model='a/b', "
    assert ("0.9" in snapshot_of(f"{log}gpu_memory_utilization=0.9)\n").command.argv) == kept


def test_the_logged_arguments_choose_among_commands():
    logged = ARGS_LINE + "{'model': 'a/b', 'tensor_parallel_size': 4}\n"
    snapshot = snapshot_of(f"vllm serve a/b -tp 2\n\nvllm serve a/b -tp 4\n\n{logged}")
    assert snapshot.command.argv[-1] == "4"
    assert "several commands" in snapshot.inferred["command.argv"]


def test_placeholders_and_a_missing_config_are_filled_from_the_log():
    logged = (
        ARGS_LINE + "{'model': 'a/b', 'served_model_name': ['x', 'y'], 'enforce_eager': True}\n"
    )
    snapshot = snapshot_of(f"vllm serve <model> --config c.yaml\n\n{logged}")
    expected = ("a/b", "--served-model-name", "x", "y", "--enforce-eager")
    assert (snapshot.command.argv[2:], snapshot.report.missing_code) == (expected, ())


def test_what_cannot_be_filled_is_missing():
    missing = snapshot_of("vllm serve $MODEL --chat-template t.jinja\n").report.missing_code
    assert ["model" in missing[0], "t.jinja" in missing[1]] == [True, True]


def test_non_default_args_alone():
    snapshot = snapshot_of(
        ARGS_LINE + "{'model_tag': 'a/b', 'api_key': ['***'], 'enable_prefix_caching': False, "
        "'limit_mm_per_prompt': {'image': 2}, 'compilation_config': Config(level=3, a=[1])}"
    )
    flags = ("--no-enable-prefix-caching", "--limit-mm-per-prompt", '{"image": 2}')
    assert snapshot.command.argv == ("vllm", "serve", "a/b", *flags)
    assert "compilation-config" in snapshot.inferred["command.argv"]


def test_a_namespace_loses_its_defaults():
    snapshot = snapshot_of(
        "INFO 08-02 09:00:01 api_server.py:1] args: Namespace(subparser='serve', model_tag='a/b', "
        "host=None, port=8000, allowed_origins=['*'], model='a/b', dtype='auto', seed=0, "
        "tensor_parallel_size=2, pipeline_parallel_size=1, enforce_eager=True, swap_space=4, "
        "trust_remote_code=False, dispatch_function=<function serve at 0x7f00>)\n"
    )
    assert snapshot.command.argv[2:] == ("a/b", "--tensor-parallel-size", "2", "--enforce-eager")


def test_sglangs_logged_arguments():
    snapshot = snapshot_of(
        "[2025-08-02 09:00:01] server_args=ServerArgs(model_path='a/b', tokenizer_path='a/b', "
        "port=30000, tp_size=2, dp_size=1, disable_radix_cache=True)\n"
    )
    assert snapshot.command.argv[2:5] == ("sglang.launch_server", "--model-path", "a/b")
    assert snapshot.command.argv[5:] == ("--tensor-parallel-size", "2", "--disable-radix-cache")


def test_an_offline_log_becomes_a_script():
    recording = read_report([ARGS_LINE + "{'max_model_len': 64, 'model': 'a/b'}\n"])
    assert "max_model_len=64,\n        model='a/b'," in script_of(recording)
    assert "script" in recording.snapshot.report.missing_code[0]


def test_a_whole_script_is_kept_as_it_is():
    code = (
        'import os\nos.environ["VLLM_USE_V1"] = "0"\nfrom vllm import LLM\n\nNAME = "a/b"\n'
        'llm = LLM(NAME, tensor_parallel_size=2)\nfor out in llm.generate(["x"]):\n    print(out)\n'
    )
    for text in (
        f"```python\n{code}```\n\n`python demo.py`\n",
        f"Code:\n\n{code}\npython demo.py\n",
    ):
        recording = read_report([text])
        snapshot = recording.snapshot
        assert (script_of(recording), snapshot.command.argv) == (code, ("python", "demo.py"))
        assert snapshot.engine.arguments == {"model": "a/b", "tensor-parallel-size": "2"}
        assert (snapshot.command.env, snapshot.report.missing_code) == ({"VLLM_USE_V1": "0"}, ())


def test_a_fragment_becomes_a_script_of_its_call():
    recording = read_report(
        [
            'ModelRegistry.register_model("WrenForCausalLM", Wren)\n\nthen:\n\n'
            "self.llm = vllm.LLM(\n"
            '    model="/m/wren",  # local (for now)\n'
            '    seed=args.seed,\n    limits={"image": 3},\n)\n'
        ]
    )
    assert "model='/m/wren',\n        limits={'image': 3},\n    )" in script_of(recording)
    missing = " ".join(recording.snapshot.report.missing_code)
    assert "the model's code (WrenForCausalLM)" in missing
    assert "seed" in missing
    assert recording.snapshot.checkpoint.local


def test_a_client_script_is_not_the_command():
    client = "```python\nimport openai\nopenai.OpenAI().models.list()\n```\n"
    assert snapshot_of(f"{client}\n{COMMAND}\n{LOG}").command.argv == ARGV


def test_a_tracebacks_source_lines_are_no_code_or_command():
    snapshot = snapshot_of(
        'Traceback (most recent call last):\n  File "a.py", line 3, in <module>\n'
        "    llm = LLM(model=name)\nValueError: run `vllm serve x/y` instead\n"
    )
    assert (snapshot.command.argv, snapshot.failure.exception) == ((), "ValueError")


@pytest.mark.parametrize("value", ["a'); import os; os.system('x')#", "a\nb", '"""$(x)\\'])
def test_m6_values_stay_literals_in_the_generated_script(value):
    tree = ast.parse(script_of(read_report([f"llm = LLM(model={value!r}, **{{'a=f(),b': 1}})\n"])))
    (call,) = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    assert [(word.arg, word.value.value) for word in call.keywords] == [("model", value)]


def test_m4_a_report_is_parsed_and_never_run(tmp_path):
    mark = tmp_path / "ran"
    touch = f"open({str(mark)!r}, 'w')"
    read_report(
        [
            f"vllm serve a/$(touch {mark}) --seed `touch {mark}`\n\nllm = LLM(model={touch})\n\n"
            f"{ARGS_LINE}{{'model': 'a/b', 'seed': {touch}}}\n\n"
            f"args: !!python/object/apply:os.mkdir [{mark}]\n"
        ]
    )
    assert not mark.exists()


@pytest.mark.parametrize(
    ("sentence", "taken"),
    [
        ("[Bug]: crash with VLLM_USE_V1=1", True),
        ("Without VLLM_USE_V1=1 it works.", True),
        ("Setting VLLM_USE_V1=1 fixes the error.", False),
        ("I tried with VLLM_USE_V1=1 and got the same error.", False),
        ("It fails without VLLM_USE_V1=1.", False),
    ],
)
def test_a_variable_in_prose_counts_only_if_the_failure_needs_it(sentence, taken):
    snapshot = snapshot_of(f"{sentence}\n\n{FLAT}")
    assert ("VLLM_USE_V1" in snapshot.command.env) == taken
    assert ("command.env.VLLM_USE_V1" in snapshot.inferred) == taken


def test_a_systemd_units_variables():
    unit = '[Service]\nEnvironment="NCCL_DEBUG=INFO" OMP_NUM_THREADS=2\nExecStart=vllm serve a/b'
    assert snapshot_of(unit).command.env == {"NCCL_DEBUG": "INFO", "OMP_NUM_THREADS": "2"}


@pytest.mark.parametrize("words", [SERVE, ("/bin/sh", "-c", " ".join(SERVE))])
def test_a_pod_as_kubectl_describes_it(words):
    rows = [
        *("Image:         vllm/vllm-openai:v0.9.0", "Command:", f"  {words[0]}", "Args:"),
        *(f"  {word}" for word in words[1:]),
        *("State:   Waiting", "  Reason:  CrashLoopBackOff", "Environment:"),
        *("  NCCL_DEBUG:  INFO", "  HF_HOME:  <set to the key 'home' of config map 'm'>"),
    ]
    snapshot = snapshot_of("Containers:\n  server:\n" + "".join(f"    {row}\n" for row in rows))
    assert (snapshot.command.argv, snapshot.command.env) == (SERVE, {"NCCL_DEBUG": "INFO"})
    assert snapshot.machine.box.container.image == "vllm/vllm-openai:v0.9.0"


@pytest.mark.parametrize(
    ("text", "last"),
    [
        (
            "  - -m\n  - sglang.launch_server\n  - --model\n  - a/b\n  # - --dp\n  - --tp\n  - '2'",
            "2",
        ),
        ('[sys.executable, "-m", "sglang.launch_server",\n "--model", "a/b", "--tp", n]', "${n}"),
        ("python src/sglang/launch_server.py --model a/b --tp $((2 * 4))", "$((2 * 4))"),
    ],
)
def test_a_server_started_from_a_list_or_by_its_file(text, last):
    argv = snapshot_of(text).command.argv
    assert argv == ("python", "-m", "sglang.launch_server", "--model", "a/b", "--tp", last)


@pytest.mark.parametrize(
    "form",
    [
        '["vllm", "serve", "a/b", "--x", {}]',
        "LLM(model={}, seed=1)",
        ARGS_LINE + "{{'model': [{}]}}",
    ],
    ids=["list", "call", "log"],
)
@pytest.mark.parametrize(
    "value", ["0x" + "f" * 3900, r"'\ud800'", "a." * 900 + "a"], ids=["huge", "surrogate", "deep"]
)
def test_a_python_value_that_cannot_be_written_down_is_not_taken(form, value):
    recording = report_in(f"vllm==0.9.1\n```\n{form.format(value)}\n```\n".encode(), "issue.md")
    assert b"0.9.1" in msgspec.json.encode(recording.snapshot)


def test_a_list_too_far_along_its_line_is_left_out():
    assert not snapshot_of(
        "vllm==0.9.1\n" + "x" * 5000 + ' = ["vllm", "serve", "a/b"]'
    ).command.argv


@pytest.mark.parametrize("key", ['os.getenv("K", "Zq8Lm2Xv91Kp")', '"Zq8Lm2" + "Xv91Kp"'])
def test_r1_a_key_inside_an_expression_of_a_list_does_not_reach_the_command(key):
    recording = report_in(f'["vllm", "serve", "a/b", "--api-key", {key}]'.encode(), "issue.md")
    assert recording.snapshot.command.argv[:4] == ("vllm", "serve", "a/b", "--api-key")
    assert b"Xv91Kp" not in msgspec.json.encode(recording.snapshot)


@pytest.mark.parametrize("role", ["prefill", "decode"])
def test_of_a_prefill_and_a_decode_server_the_log_tells_which_failed(role):
    server = "python -m sglang.launch_server --model a/b --disaggregation-mode"
    log = f"[2026-01-02 03:04:05 TP0] {role.title()} batch. #token: 1\nKeyError: 1\n"
    assert snapshot_of(f"{log}\n{server} prefill\n\n{server} decode\n").command.argv[-1] == role


def test_a_script_that_takes_its_model_from_a_flag_is_not_replaced_by_its_engine_call():
    text = "python run.py --model a/b\n\n```\nllm = LLM(**settings)\n```\n"
    assert snapshot_of(text).command.argv == ("python", "run.py", "--model", "a/b")


def test_r1_a_short_number_is_removed_as_a_token_and_kept_as_a_count(tmp_path):
    report = tmp_path / "report.txt"
    report.write_text("$ vllm serve a/b --max-total-token 512 --admin-token 4821\nOSError: no\n")
    argv = shown(report)["command"]["argv"]
    assert argv[3:] == ["--max-total-token", "512", "--admin-token", "REDACTED_SECRET_1"]
