import pytest

from tests.reports.samples import FLAT, LOG, MATRIX, SECTIONED
from tests.support.pastes import read_report


def machine_of(text):
    return read_report([text]).snapshot.machine


def versions(text):
    return {package.name: package.version for package in machine_of(text).packages}


@pytest.mark.parametrize("text", [FLAT, SECTIONED], ids=["flat", "sectioned"])
def test_collect_env_of_both_layouts(text):
    snapshot = read_report([text]).snapshot
    machine, system = snapshot.machine, snapshot.machine.system
    assert (system.os_id, system.os_version, system.architecture) == ("debian", "12", "x86_64")
    assert (system.libc, system.compilers) == ("glibc-2.36", {"gcc": "12.2.0"})
    assert (machine.python.version, machine.torch.version) == ("3.11.10", "2.7.1+cu126")
    assert (snapshot.engine.name, snapshot.engine.version) == ("vllm", "0.10.0")
    assert machine.gpu.topology == (("X", "NV12"), ("NV12", "X"))
    assert [(d.cpu_affinity, d.numa_node) for d in machine.gpu.devices] == [
        ("0-23", 0),
        ("24-47", 1),
    ]
    assert (machine.gpu.driver_version, machine.gpu.visible) == ("560.35.03", (1, 0))
    assert [(nic.name, nic.gpu_paths) for nic in machine.nics] == [("mlx5_7", ("PXB", "SYS"))]
    assert (machine.cpu.model, machine.cpu.logical_cores) == ("Example Core 9000", 48)
    assert [node.cpus for node in machine.numa] == ["0-23", "24-47"]
    assert (machine.package("mkl").origin, machine.package("numpy").origin) == ("conda", None)
    assert snapshot.command.env == {"NCCL_DEBUG": "WARN", "CUDA_VISIBLE_DEVICES": "1,0"}
    assert snapshot.report.read == ("vLLM collect_env",)
    assert snapshot.failure is None
    assert {"command.argv", "failure"} <= snapshot.unavailable.keys()
    assert not machine.packages_complete


@pytest.mark.parametrize(
    ("printed", "version", "commit"),
    [
        ("0.5.4@4db5176d9758b720b05460c50ace3c01026eb158", "0.5.4", "4db5176d9758"),
        ("0.9.2.dev7+gabc1234 (git sha: abc1234)", "0.9.2.dev7+gabc1234", "abc1234"),
        ("0.6.3.post1", "0.6.3.post1", ""),
        ("N/A (dev)", None, ""),
    ],
)
def test_each_spelling_of_vllms_version(printed, version, commit):
    engine = read_report([FLAT.replace("0.10.0", printed)]).snapshot.engine
    assert (engine.version, (engine.commit or "")[:12]) == (version, commit)


def test_a_fact_that_was_not_collected_has_its_reason():
    machine = machine_of(FLAT.replace("560.35.03", "Could not collect"))
    assert machine.gpu.driver_version is None
    assert "Could not collect" in machine.unavailable["gpu.driver_version"]


def test_lscpu_in_another_language():
    chinese = FLAT.replace("Model name: ", "型号名称：").replace("\nCPU(s): ", "\nCPU: ")
    machine = machine_of(chinese.replace("NUMA node0 CPU(s):", "NUMA 节点0 CPU："))
    assert (machine.cpu.model, machine.cpu.logical_cores) == ("Example Core 9000", 48)
    assert machine.numa[0].cpus == "0-23"
    assert machine.package("transformers").version == "4.53.3"


def test_a_warning_in_the_middle_does_not_split_the_block():
    warning = "WARNING 08-02 09:00:00 [x.py:1] No module named 'foo'\n"
    recording = read_report([FLAT.replace("\nCPU:\n", f"\n{warning}CPU:\n")])
    assert recording.snapshot.engine.version == "0.10.0"
    assert recording.snapshot.machine.cpu.model == "Example Core 9000"
    assert (recording.snapshot.report.left_out, recording.log) == ((), "")


def test_no_cut_gives_a_wrong_version():
    whole = versions(FLAT)
    for end in range(FLAT.index("[pip3]"), FLAT.index("vLLM Build")):
        found = versions(FLAT[:end])
        assert all(whole[name] in (found[name], "2.7.1") for name in found), FLAT[end - 40 : end]


def test_a_cut_list_of_gpus_is_not_taken_for_all_of_them():
    machine = machine_of(FLAT[: FLAT.index("GPU 1:")])
    assert machine.gpu.visible is None
    assert "gpu.devices" in machine.inferred


def test_a_cut_matrix_is_not_read():
    assert machine_of(FLAT[: FLAT.index("GPU1\tNV12")]).gpu.topology == ()


def test_of_two_environments_the_first_is_read():
    snapshot = read_report([FLAT + "\n" + FLAT.replace("0.10.0", "0.9.0") + LOG]).snapshot
    assert snapshot.engine.version == "0.10.0"
    assert "second environment" in snapshot.report.left_out[0]
    assert snapshot.failure.exception == "KeyError"


def test_prose_does_not_outrank_the_script():
    text = f"OS: Windows 11\nvLLM version: 0.2.0\nPython: 3.8\n\nOn the server:\n\n{FLAT}"
    snapshot = read_report([text]).snapshot
    assert (snapshot.engine.version, snapshot.machine.python.version) == ("0.10.0", "3.11.10")


def test_versions_typed_by_hand_are_marked():
    text = "- **vLLM version**: v0.8.5\n- Python: 3.10\n- GPU: 4x H20\n- transformers: 4.51.3\n"
    snapshot = read_report([text]).snapshot
    assert (snapshot.engine.version, snapshot.machine.python.version) == ("0.8.5", "3.10")
    assert [device.name for device in snapshot.machine.gpu.devices] == ["H20"] * 4
    assert snapshot.machine.package("transformers").version == "4.51.3"
    assert "typed" in snapshot.inferred["engine.version"]
    assert "typed" in snapshot.machine.inferred["python.version"]


def test_sglang_check_env():
    text = (
        "Python: 3.10.14 (main) [GCC 9.4.0]\nCUDA available: True\nGPU 0,1: NVIDIA L40S\n"
        "GPU 0,1 Compute Capability: 8.9\nNVCC: Cuda compilation tools, release 12.4, V12.4.131\n"
        "CUDA Driver Version: 550.54.15\nPyTorch: 2.5.1+cu124\nsglang: 0.4.2\nvllm: 0.6.4.post1\n"
        "decord: Module Not Found\nhf_transfer: 0.1.9\n"
        f"NVIDIA Topology: \n{MATRIX}\nulimit soft: 1024\n"
    )
    snapshot = read_report([text]).snapshot
    assert (snapshot.engine.name, snapshot.engine.version) == ("sglang", "0.4.2")
    assert [device.compute_capability for device in snapshot.machine.gpu.devices] == ["8.9"] * 2
    assert snapshot.machine.cuda.toolkit_version == "12.4.131"
    assert versions(text).keys() == {"sglang", "vllm", "hf-transfer", "torch"}


def test_nvidia_smi():
    table = """\
| NVIDIA-SMI 550.90.07      Driver Version: 550.90.07      CUDA Version: 12.4     |
|   0  NVIDIA A10G             On  |   00000000:00:1E.0 Off |                    0 |
|  0%   30C    P8    16W /  300W   |       1MiB /  23028MiB |      0%      Default |
"""
    gpu = machine_of(table + "\n" + LOG).gpu
    assert (gpu.driver_version, gpu.driver_cuda_version) == ("550.90.07", "12.4")
    assert [(d.name, d.memory_bytes) for d in gpu.devices] == [("NVIDIA A10G", 23028 * 2**20)]


@pytest.mark.parametrize(
    "text",
    [
        "Flask_Cors==5.0.0\nvllm==0.8.1\n",
        "Package    Version Editable project location\n---------- ------- ----\n"
        "Flask_Cors 5.0.0\nvllm       0.8.1   /src/vllm\n",
        "# packages in environment at /opt/conda:\n#\n# Name  Version  Build  Channel\n"
        "flask-cors  5.0.0  pyhd8ed1ab_0  conda-forge\nvllm  0.8.1  pypi_0  pypi\n",
        "dependencies:\n  - flask-cors=5.0.0=pyhd8_0\n  - pip:\n    - vllm==0.8.1\n",
        "Name: flask-cors\nVersion: 5.0.0\n---\nName: vllm\nVersion: 0.8.1\nSummary: x\n",
        " + flask-cors==5.0.0\n + vllm==0.8.1\n",
        "flask-cors==5.0.0\nvllm @ https://wheels.vllm.ai/a/vllm-0.8.1-cp38-abi3-any.whl\n",
    ],
    ids=["freeze", "list", "conda", "conda-export", "show", "uv", "wheel-url"],
)
def test_lists_of_packages(text):
    assert versions(text) == {"flask-cors": "5.0.0", "vllm": "0.8.1"}
    assert read_report([text]).snapshot.engine.version == "0.8.1"


def test_a_package_without_a_version_is_named_and_not_guessed():
    machine = machine_of("vllm==0.8.1\n-e git+https://example.org/a/b.git@0123abc#egg=plug_in\n")
    assert machine.package("plug-in") is None
    assert "plug-in (commit 0123abc)" in machine.inferred["packages"]


def test_pythons_version_above_a_list_is_no_package():
    machine = machine_of("Python 3.11.9\nPackage Version\n------- -----\nnumpy   1.24.0\n")
    assert (machine.python.version, len(machine.packages)) == ("3.11.9", 1)


def test_what_only_looks_like_a_list_is_none():
    assert versions(f"pip install ray==2.1\nx == 1\nStep 2.1\nFigure 3.2\n\n{LOG}") == {
        "vllm": "0.10.0"
    }


@pytest.mark.parametrize(("chosen", "visible"), [("", ()), ("1,7,0", (1,)), ("GPU-12ab", None)])
def test_visible_gpus_follow_cudas_rules(chosen, visible):
    assert machine_of(FLAT.replace("=1,0", f"={chosen}")).gpu.visible == visible


def test_an_environment_that_was_trimmed_until_it_looks_typed_is_still_read():
    text = (
        "PyTorch: 2.9.1\nsglang: 0.5.6\ntriton: 3.5.1\nHypervisor vendor: KVM\nulimit soft: 1024\n"
    )
    snapshot = read_report([text]).snapshot
    assert (snapshot.engine.version, snapshot.machine.torch.version) == ("0.5.6", "2.9.1")
    assert snapshot.machine.package("triton")


def devices_of(text):
    return [device.name for device in read_report([text]).snapshot.machine.gpu.devices]


def test_a_numbered_list_gives_the_gpus_of_its_first_machine():
    rows = "0, NVIDIA L4, 23034 MiB\n1: NVIDIA A40 46068MiB\n\n0, NVIDIA T4\n2, NVIDIA T4\n"
    assert devices_of(f"vllm==0.9.1\n\n{rows}") == ["NVIDIA L4", "NVIDIA A40"]


def test_gpus_that_a_tool_lists_without_names_get_the_one_that_the_reporter_gives():
    listed = "ROCM available: True\nGPU 0,1:\nsglang: 0.5.6\n"
    assert devices_of(f"[Bug] NaN on MI355X\n\n{listed}") == ["MI355X"] * 2


def test_a_gpu_that_the_tool_did_not_see_is_named_but_not_visible():
    listed = (
        "Is debug build: False\nGPU models and configuration: No CUDA\nLibc version: glibc-2.35\n"
    )
    gpu = read_report([f"I use an A40.\n\n{listed}"]).snapshot.machine.gpu
    assert (gpu.devices[0].name, gpu.visible) == ("A40", ())


def test_of_two_environments_the_one_that_is_said_to_work_is_left_out():
    one = "```\nIs debug build: False\nvLLM Version: {}\n```\n"
    text = "[Bug]: Regression from 0.8.4 to 0.8.5\n\n" + one.format("0.8.4") + one.format("0.8.5")
    assert read_report([text]).snapshot.engine.version == "0.8.5"
