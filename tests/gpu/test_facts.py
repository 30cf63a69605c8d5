import json
import os
import re
import subprocess

import pytest

from envsnap.probes.gpu import GpuSampler, probe_gpu
from envsnap.probes.machine import probe_machine
from envsnap.probes.target import Target
from envsnap.text import strip_escapes

pytestmark = pytest.mark.gpu

ASK_TORCH = """
import json, torch
cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
print(json.dumps({
    "build": [torch.__version__, torch.version.cuda, sorted(torch.cuda.get_arch_list())],
    "uuids": [str(card.uuid) for card in cards],
}))
"""


def test_devices_agree_with_nvidia_smi(smi):
    query = "name,uuid,driver_version,memory.total,compute_cap,pcie.link.gen.max"
    rows = smi(f"--query-gpu={query}", "--format=csv,noheader,nounits").splitlines()
    gpu, _ = probe_gpu(os.environ)
    for device, row in zip(gpu.devices, rows, strict=True):
        name, uuid, driver, mebibytes, capability, generation = row.split(", ")
        assert (device.name, device.uuid, gpu.driver_version) == (name, uuid, driver)
        assert device.compute_capability == capability
        if mebibytes.isdigit():
            assert device.memory_bytes >> 20 == pytest.approx(int(mebibytes), abs=1)
        if generation.isdigit():
            assert device.pcie_generation == int(generation)


def test_topology_agrees_with_nvidia_smi(smi):
    gpu, _ = probe_gpu(os.environ)
    rows = re.findall(r"(?m)^GPU\d+\t(.*)", strip_escapes(smi("topo", "-m")))
    if not (rows and gpu.topology):
        pytest.skip("this driver does not tell the topology")
    assert gpu.topology == tuple(tuple(row.split()[: len(rows)]) for row in rows)


@pytest.mark.parametrize("setting", [None, "0", ""])
def test_build_and_visible_devices_agree_with_torch(torch_python, setting):
    env = os.environ | ({} if setting is None else {"CUDA_VISIBLE_DEVICES": setting})
    real = json.loads(subprocess.check_output([torch_python, "-c", ASK_TORCH], env=env))
    machine = probe_machine(Target(torch_python, env, "/"))
    torch, gpu = machine.torch, machine.gpu
    assert len(gpu.visible) == len(real["uuids"])
    if gpu.visible:  # Without a GPU, torch lists no architectures.
        assert [torch.version, torch.cuda, sorted(torch.architectures)] == real["build"]
    if not any(device.mig_enabled for device in gpu.devices):
        assert [gpu.devices[index].uuid[4:] for index in gpu.visible] == real["uuids"]


def test_r14_sampling_holds_no_gpu_memory(smi):
    before = smi("--query-compute-apps=pid", "--format=csv,noheader")
    sampler = GpuSampler()
    memory, _ = sampler.sample()
    during = smi("--query-compute-apps=pid", "--format=csv,noheader")
    sampler.close()
    assert memory
    assert set(during.split()) <= set(before.split())
