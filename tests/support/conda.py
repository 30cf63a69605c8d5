"""Programs from conda-forge that Debian lacks, installed once into a kept folder."""

import subprocess
import sys

from tests.support.kept import kept

# In a child, since rattler's threads can crash an interpreter that is shutting down.
_INSTALL = """
import asyncio, os, sys, tempfile
from rattler import Gateway, VirtualPackage, install, solve

async def main(prefix, *specs):
    with tempfile.TemporaryDirectory(dir=os.path.dirname(prefix)) as cache:
        gateway, here = Gateway(cache_dir=cache), VirtualPackage.detect()
        records = await solve(["conda-forge"], specs, gateway, virtual_packages=here)
        await install(records, prefix, cache_dir=cache, show_progress=False)
    os._exit(0)

asyncio.run(main(*sys.argv[1:]))
"""


def conda_programs(name, *specs):
    """The folder that holds the programs of these packages."""

    def build(folder):
        subprocess.run([sys.executable, "-c", _INSTALL, folder, *specs], check=True, umask=0o022)

    return kept(name, build) / "bin"
