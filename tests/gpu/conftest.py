"""Checks for a machine with an NVIDIA GPU: `make test-gpu`. They skip elsewhere, in CI too."""

import os
import shutil
import subprocess

import pytest

from tests.support.kept import kept
from tests.support.vllm import install, require_disk


def nvidia_smi(*arguments):
    return subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True).stdout


@pytest.fixture(scope="session")
def smi():
    if not (shutil.which("nvidia-smi") and "GPU 0" in nvidia_smi("-L")):
        pytest.skip("needs an NVIDIA GPU")
    return nvidia_smi


@pytest.fixture(scope="session")
def torch_python(smi):
    """A Python whose torch fits the driver: ENVSNAP_TEST_TORCH_PYTHON, or else one made here."""

    def build(folder):
        require_disk(10)
        major = int(smi("--query-gpu=driver_version", "--format=csv,noheader").split(".")[0])
        install(folder, "torch==2.14.0" if major >= 580 else "torch==2.8.0")

    return os.environ.get("ENVSNAP_TEST_TORCH_PYTHON") or str(kept("torch", build) / "bin/python")
