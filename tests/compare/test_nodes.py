from msgspec.structs import replace

from envsnap.compare.nodes import NodeDifference, node_differences
from envsnap.model.hardware import Cpu, Gpu
from envsnap.model.machine import Machine
from tests.support.recordings import machine, packages, recording


def among(*machines):
    return node_differences(recording(machines=machines, failure=None).snapshot)


def test_the_minority_is_the_odd_one_even_if_it_is_the_head():
    assert among(machine(packages=packages(numpy=None)), machine(), machine()) == (
        NodeDifference("packages.numpy", "2.2.6", (1, 2), {0: None}),
    )


def test_drivers_and_nccl_settings_count():
    gpu = replace(machine().gpu, driver_version="535.1")
    found = among(machine(), machine(gpu=gpu, node_env={"NCCL_IB_DISABLE": "1"}))
    assert {d.field: d.odd for d in found} == {
        "node_env.NCCL_IB_DISABLE": {1: "1"},
        "gpu.driver_version": {1: "535.1"},
    }


def test_what_nodes_may_well_differ_in_is_left_out():
    env = {"VLLM_HOST_IP": "127.0.0.2", "CUDA_VISIBLE_DEVICES": "0", "RAY_NODE_TYPE_NAME": "w"}
    head = machine(gpu=Gpu(visible=()), cpu=Cpu("small", logical_cores=2))
    assert among(head, machine(node_env=env)) == ()


def test_a_node_that_did_not_answer_differs_in_nothing():
    assert among(machine(node_env={"NCCL_DEBUG": "INFO"}), Machine("silent")) == ()
