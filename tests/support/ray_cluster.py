"""Two real Ray nodes: `ray_cluster.py COMMAND...` runs the command on their head.

Ray probes outside addresses and binds all interfaces, so it runs only in namespaces of its own,
with nothing but loopback. When the command ends, so does all in them.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

UNSHARE = ("unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc")
_OPTIONS = "--block --disable-usage-stats --num-cpus=1 --object-store-memory=100000000"


def start_node(ray, options, env):
    log = Path(tempfile.mkstemp(dir=os.environ["HOME"])[1])
    with log.open("w") as output:
        command = [ray, "start", *_OPTIONS.split(), *options.split()]
        node = subprocess.Popen(command, env=os.environ | env, stdout=output, stderr=output)
    while "runtime started" not in log.read_text():
        assert node.poll() is None, log.read_text()
        time.sleep(0.2)


def main(command):
    """RAY is the program. The second node has ODD_PATH as its PYTHONPATH, and an NCCL setting."""
    assert os.getpid() == 1 and "lo" in dict(socket.if_nameindex()).values()
    assert not Path("/proc/net/route").read_text().splitlines()[1:]
    ray, odd = os.environ.pop("RAY"), os.environ.pop("ODD_PATH")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # Without this file Ray asks a cloud's metadata service, even with usage stats off.
    Path(os.environ["HOME"], "ray_bootstrap_config.yaml").write_text("{}")
    subprocess.run([ray, "get-auth-token", "--generate"], check=True, capture_output=True)
    start_node(ray, "--head --include-dashboard=false --node-ip-address=127.0.0.1", {})
    second = "--address=127.0.0.1:6379 --node-ip-address=127.0.0.2"
    start_node(ray, second, {"PYTHONPATH": odd, "NCCL_IB_DISABLE": "1"})
    return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
