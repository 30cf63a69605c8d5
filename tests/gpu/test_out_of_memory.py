import json

import pytest

from tests.support.cli import envsnap, shown

pytestmark = pytest.mark.gpu

TOO_MUCH = """\
import time, torch
torch.ones(8, device="cuda").sum().item()
time.sleep(5)  # Long enough for the loaded libraries to be seen.
torch.empty(2**42, dtype=torch.uint8, device="cuda")
"""


def test_a_real_cuda_out_of_memory_is_captured_and_reproduced(torch_python, tmp_path, warm_cache):
    (tmp_path / "allocate.py").write_text(TOO_MUCH)
    bundle = tmp_path / "oom.zst"
    envsnap("capture", "-o", bundle, "--", torch_python, "allocate.py", cwd=tmp_path, expect=1)

    facts = shown(bundle)
    assert facts["failure"]["exception"] == "OutOfMemoryError"
    assert "gpu-out-of-memory" in [finding["id"] for finding in facts["findings"]]
    assert any("libcuda.so" in path for path in facts["cuda"]["loaded_libraries"])

    replayed = envsnap("replay", bundle, "--runtime", "venv", "--yes", "--json", expect=0)
    assert json.loads(replayed.stdout)["verdict"] == "reproduced"
