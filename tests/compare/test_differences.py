import pytest
from msgspec.structs import replace

from envsnap.compare.differences import differences, not_compared
from envsnap.model.box import Cgroup, Space
from envsnap.model.failure import Failure, Frame
from envsnap.model.hardware import Gpu, Memory
from envsnap.model.machine import Machine
from envsnap.model.run import Command, Engine
from envsnap.model.snapshot import Snapshot
from envsnap.model.software import Package, Python, System
from tests.support.recordings import GIB, SITE, machine, packages, recording

USUAL = recording(failure=None).snapshot


def changed(env=None, failure=None, **facts):
    command = replace(USUAL.command, env=USUAL.command.env | (env or {}))
    return replace(USUAL, machines=(machine(**facts),), command=command, failure=failure)


def found(a, b):
    return [(d.field, d.a, d.b) for d in differences(a, b)]


def fields(a, b):
    return [difference.field for difference in differences(a, b)]


def test_changed_added_and_removed_are_told_apart():
    other = changed({"VLLM_USE_V1": "0"}, packages=packages(numpy="1.26.4", transformers=None))
    assert found(USUAL, other) == [
        ("packages.transformers", "4.57.1", None),
        ("command.env.VLLM_USE_V1", None, "0"),
        ("packages.numpy", "2.2.6", "1.26.4"),
    ]


def test_what_changes_by_itself_is_no_difference():
    usual = USUAL.machine
    busy = tuple(replace(d, memory_free_bytes=1, uuid="other") for d in usual.gpu.devices)
    later = changed(
        {"VLLM_HOST_IP": "REDACTED_IP_1", "PATH": "/other/bin", "SLURM_JOB_ID": "7"},
        name="other",
        python=Python("3.12.9", "/elsewhere/bin/python"),
        memory=Memory(2016 * GIB - 4096, 3 * GIB),
        gpu=replace(usual.gpu, devices=busy),
        box=replace(usual.box, shm=Space(16 * GIB, 1), cgroup=Cgroup(2, oom_kills=9), uid=1001),
        system=replace(usual.system, os="Ubuntu 22.04.5 LTS (x86_64)"),
    )
    command = replace(later.command, duration_seconds=1.0, cwd="/other", peak_memory_bytes=5)
    later = replace(later, command=command, created="2026-01-01", stacks=(), timeline=())
    assert found(USUAL, later) == []


def test_placeholders_of_two_bundles_are_not_compared_by_number():
    a, b = (changed({"RAY_ADDRESS": f"REDACTED_IP_{number}:6379"}) for number in (1, 2))
    assert found(a, b) == []


def test_a_pasted_report_differs_only_in_what_it_lists():
    listed = Machine(packages=(Package("numpy", "1.26.4"), Package("pyzmq", "26.0")))
    env = {"NCCL_CUMEM_ENABLE": "0", "VLLM_USE_V1": "1"}
    report = Snapshot("import", machines=(listed,), command=Command(env=env))
    assert sorted(found(report, USUAL)) == [
        ("command.env.VLLM_USE_V1", "1", None),
        ("packages.numpy", "1.26.4", "2.2.6"),
        ("packages.pyzmq", "26.0", None),
    ]
    unknown_to_report, unknown_to_capture = not_compared(report, USUAL)
    assert {"packages.torch", "gpu.devices", "command.env.NCCL_DEBUG"} <= set(unknown_to_report)
    assert unknown_to_capture == ()


def test_no_gpu_is_a_difference_and_a_failed_probe_is_not():
    assert found(USUAL, changed(gpu=Gpu())) == []
    assert found(USUAL, changed(gpu=Gpu(visible=()))) == [
        ("gpu.devices", "8 x NVIDIA H100 80GB HBM3", "none")
    ]


@pytest.mark.parametrize(
    "blind",
    [
        replace(USUAL, command=replace(USUAL.command, env={}, env_names=("NCCL_DEBUG",))),
        replace(USUAL, command=replace(USUAL.command, env={}), unavailable={"command.env": "gone"}),
    ],
)
def test_a_variable_that_was_not_recorded_is_not_unset(blind):
    assert found(USUAL, blind) == []


def test_the_failure_decides_the_order():
    versions = {"aaa": "1", "pillow": "1", "attrs": "1", "vllm": "1", "pip": "1"}
    failure = Failure(
        "exception",
        "AttributeError",
        "module 'attrs' has no attribute 'define'",
        (Frame(f"{SITE}/zope_interface/x.py", "f"),),
    )
    bad = changed(packages=packages(**versions, zope_interface="1"), failure=failure)
    order = ["attrs", "zope-interface", "vllm", "aaa", "pillow", "pip"]
    assert fields(USUAL, bad) == fields(bad, USUAL) == [f"packages.{name}" for name in order]
    assert differences(USUAL, bad)[0].why == "named in the error"


def test_a_limit_comes_first_only_when_it_bears_on_the_failure():
    box = replace(USUAL.machine.box, cgroup=Cgroup(2, 4 * GIB))
    facts = {"box": box, "packages": packages(vllm="0.12.0"), "system": System(kernel="6")}
    limit = "box.cgroup.memory_limit_bytes"
    assert fields(USUAL, changed(**facts)) == ["packages.vllm", limit, "system.kernel"]
    assert fields(USUAL, changed(failure=Failure("oom-kill"), **facts))[0] == limit


def test_a_patched_file_shows_although_versions_are_equal():
    patched = tuple(
        replace(p, changed_files=("vllm/envs.py",)) if p.name == "vllm" else p for p in packages()
    )
    assert found(USUAL, changed(packages=patched)) == [
        ("packages.vllm.changed_files", "none found", "vllm/envs.py")
    ]


def test_engine_commands_are_compared_by_argument_not_by_spelling():
    argv = ("/x/bin/vllm", "serve", "-tp", "4", "org/model", "--enforce-eager")
    arguments = USUAL.engine.arguments | {"enforce-eager": "true"}
    other = replace(
        USUAL,
        command=replace(USUAL.command, argv=argv),
        engine=replace(USUAL.engine, arguments=arguments),
    )
    assert found(USUAL, other) == [("engine.arguments.enforce-eager", None, "true")]


def test_other_commands_are_compared_word_by_word():
    a, b, c = (
        replace(USUAL, command=Command(argv), engine=Engine("python"))
        for argv in (("python", "a.py"), ("/v/bin/python3", "a.py"), ("python", "a.py", "-x"))
    )
    assert found(a, b) == []
    assert found(a, c) == [("command.argv", "python a.py", "python a.py -x")]


def test_a_change_on_the_second_node_alone_is_found():
    a = replace(USUAL, machines=(machine(), machine()))
    b = replace(USUAL, machines=(machine(), machine(packages=packages(numpy="1.0"))))
    assert fields(a, b) == ["machines.1.packages.numpy"]
    assert found(USUAL, a) == [("nodes", "1", "2")]
