"""What `show` says. Output that is not for a terminal is never wrapped."""

import pytest
from msgspec.structs import replace

from envsnap.model.failure import Failure, Stack
from envsnap.model.hardware import Gpu, GpuDevice
from envsnap.model.machine import Machine
from envsnap.model.run import Request, Sample
from envsnap.model.snapshot import Recording, Report, Snapshot
from envsnap.render.machine_facts import versions_section
from envsnap.render.section import Line, plain
from envsnap.render.terminal import print_recording, summary_lines
from envsnap.text import ranges
from tests.support.recordings import GIB, MESSAGE, machine, packages, recording, worker


@pytest.fixture
def sections(capsys):
    def show(shown):
        print_recording(shown)
        found = {}
        for row in capsys.readouterr().out.splitlines():
            if row[:1].strip():
                rows = found[row] = []
            elif row:
                rows.append(" ".join(row.split()))
        return found

    return show


def test_the_root_cause_and_findings_come_first(sections):
    shown = sections(recording())
    assert list(shown)[:2] == ["Root cause", "Findings"]
    assert shown["Root cause"][:2] == [
        f"OutOfMemoryError: {MESSAGE}",
        "at torch/nn/modules/linear.py:125 in forward",
    ]
    assert shown["Command"][0] == "vllm serve org/model --tensor-parallel-size 4"


def test_the_summary_has_the_cause_and_findings_only():
    text = "\n".join(summary_lines(recording()))
    assert MESSAGE in text and "gpu-out-of-memory" in text
    assert "Ubuntu" not in text


def test_a_bare_signal_is_called_weak(sections):
    shown = sections(recording(failure=Failure("signal", signal="SIGKILL", probable=True)))
    assert shown["Root cause"][0] == "Killed by SIGKILL (probably)"
    assert "weak" in shown["Root cause"][-1]


def test_gpus_that_a_report_only_names_are_not_passed_off_as_counted():
    named = Machine(gpu=Gpu(devices=(GpuDevice("H200"),)), inferred={"gpu.devices": "only named"})
    for one, warns in ((named, True), (Machine(gpu=named.gpu), False)):
        lines = versions_section(Snapshot("import", machines=(one,))).lines
        assert any("there may be more" in line.text for line in lines) == warns


def test_a_bare_wrapper_is_not_passed_off_as_the_cause():
    wrapper = Failure("exception", "RuntimeError", "Engine core initialization failed.")
    assert "real error was not found" in " ".join(summary_lines(recording(failure=wrapper)))
    assert "real error" not in " ".join(summary_lines(recording()))


def test_attaching_without_a_log_does_not_claim_health(sections):
    assert sections(Recording(Snapshot("attach")))["Root cause"][0].startswith("Unknown")


def test_topology_shows_numa_nodes_cards_and_the_link_that_is_down(sections):
    rows = sections(recording())["Topology"]
    assert rows[0] == "8 GPUs, every pair joined by NVLink (NV18)"
    assert "GPU1 │ NV18 X NV18 NV18 │ NV18 NV18 NV18 NV18" in rows
    assert "mlx5_0 │ PIX NODE NODE NODE │ SYS SYS SYS SYS" in rows
    assert any(row.startswith("NUMA 1 GPU 4-7; CPUs 56-111") for row in rows)
    assert f"NVLink ●●●○{'●' * 14} 17 of 18 up on GPU 5" in rows


@pytest.mark.parametrize(("path", "said"), [("SYS", "no NVLink"), ("N/A", "joined as shown")])
def test_no_nvlink_is_said_only_when_every_path_is_known(sections, path, said):
    gpu = Gpu(devices=(GpuDevice("L4"), GpuDevice("L4", 1)), topology=(("X", path), (path, "X")))
    assert sections(recording(machines=(machine(gpu=gpu),)))["Topology"][0] == f"2 GPUs, {said}"


def test_gpus_that_look_alike_share_a_sparkline(sections):
    rows = sections(recording())["Timeline"]
    assert rows[0].startswith("GPU 0-1,3 memory ▁") and rows[0].endswith("peak 50 GiB of 80 GiB")
    assert rows[1].startswith("GPU 2 memory ▁") and rows[1].endswith("█ peak 79 GiB of 80 GiB")


def test_a_spike_between_columns_is_drawn(sections):
    samples = tuple(Sample(t / 2, 100 * GIB if t == 601 else GIB) for t in range(1200))
    assert sections(recording(timeline=samples))["Timeline"][0].count("█") == 1


def test_equal_stacks_are_folded_and_the_odd_rank_comes_first(sections):
    rows = sections(recording())["Stacks"]
    assert rows[0] == "Worker_TP2, rank 2, pid 102 <- differs from the other ranks"
    assert sum("all_reduce" in row for row in rows) == 1
    assert any("ranks 0-1,3, 3 processes alike" in row for row in rows)


def test_of_two_ranks_that_differ_neither_is_blamed(sections):
    rows = sections(recording(stacks=(worker(0, "load"), worker(1, "all_reduce"))))["Stacks"]
    assert rows[0] == "The ranks stand at different places."
    assert not any("<-" in row for row in rows)


def test_a_stack_that_could_not_be_read_says_why(sections):
    rows = sections(recording(stacks=(Stack(7, "main", unavailable="needs ptrace"),)))["Stacks"]
    assert rows[1] == "not read needs ptrace"


def test_an_early_request_in_flight_is_shown_among_many(sections):
    requests = tuple(Request("POST", f"/{n}", status=200, in_flight=n == 3) for n in range(50))
    rows = sections(recording(requests=requests))["Requests"]
    assert rows[0].startswith("#4 POST /3") and "IN FLIGHT" in rows[0]
    assert len(rows) < 12


def test_the_node_that_differs_is_pointed_at(sections):
    odd = machine(name="c", packages=packages(numpy="1.26.4"))
    rows = sections(recording(machines=(machine(name="a"), machine(name="b"), odd)))["3 nodes"]
    assert [row.endswith("<- differs") for row in rows[:3]] == [False, False, True]
    assert rows[3] == "packages.numpy: node 2 (c) has 1.26.4; nodes 0-1 have 2.2.6"


def test_a_report_says_what_was_read_inferred_and_missing(sections):
    report = Report(read=("vLLM collect_env", "log"), missing_code=("the model's class",))
    snapshot = replace(
        recording().snapshot,
        origin="import",
        report=report,
        inferred={"command.argv": "from the logged arguments"},
        unavailable={"a": "cut short", "b": "cut short"},
    )
    assert sections(Recording(snapshot))["What is known"] == [
        "read vLLM collect_env, log",
        "missing the model's class",
        "inferred command.argv: from the logged arguments",
        "missing a, b: cut short",
    ]


def test_only_prose_is_wrapped():
    words = "word " * 30
    assert len(plain([Line(words, "label")], 60)) == 1
    wrapped = plain([Line(words, "label", prose=True)], 60)
    assert len(wrapped) == 3 and wrapped[1].startswith("       word")


def test_ranges():
    assert ranges([5, 0, 1, 2, 7, 8]) == "0-2,5,7-8"


@pytest.mark.parametrize(
    ("shown", "name", "command"),
    [
        (recording(), "my bug.zip", "envsnap triage 'my bug.zip'"),
        (recording(), "-", "envsnap triage FILE"),
        (recording(failure=None), "b.zip", "envsnap replay b.zip --check COMMAND"),
        (Recording(Snapshot("collect")), "b.zip", "envsnap diff b.zip"),
        (Recording(Snapshot("import")), "a.md", "envsnap capture -- YOUR COMMAND"),
    ],
)
def test_it_ends_with_the_next_command(capsys, shown, name, command):
    print_recording(shown, name=name)
    assert capsys.readouterr().out.splitlines()[-1].strip() == command
