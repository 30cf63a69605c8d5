"""Scripts for a cluster with apptainer: one for the login node, and a Slurm batch script."""

import math
import shlex

from envsnap.replay.export.shell import command_lines
from envsnap.replay.options import ReplayOptions
from envsnap.replay.runtimes import layout, recipe
from envsnap.replay.runtimes.apptainer import CONTAINED, OFFLINE, source_of
from envsnap.replay.runtimes.devices import is_amd
from envsnap.replay.runtimes.engine import bind_option
from envsnap.replay.runtimes.images import Image, choose_image
from envsnap.replay.runtimes.interface import Sandbox
from envsnap.replay.runtimes.stage import agent_command, file_names, mount_points

_BUILT = {layout.PYTHON: "built/python", layout.VENV: "built/venv", recipe.MODEL: "built/model"}
# Variables such as APPTAINER_BIND would open the sandbox.
_CLEAN = 'env -i PATH="$PATH" HOME="$HOME"'


def _unpack(image: Image, folder: str) -> str:
    source = shlex.quote(source_of(image))
    return f"[ -d {folder} ] || apptainer build --sandbox --fix-perms {folder} {source}"


def prepare_script(sandbox: Sandbox, options: ReplayOptions) -> str:
    system = choose_image(sandbox, options, layered=False)
    tools = Image(recipe.builder_image(sandbox, options), own=options.base_image is not None)
    same = tools.reference == system.reference
    writable = {**_BUILT, "/tmp": "built/tmp"}
    words = [*CONTAINED, bind_option("build", recipe.BUILD)]
    words += [bind_option(folder, inside, writable=True) for inside, folder in writable.items()]
    words += ["built/system" if same else "built/tools", "python3", f"{recipe.BUILD}/build.py"]
    return f"""\
#!/bin/sh
# Run this where there is a network. It puts all that the replay needs into built/.
set -eu
cd "$(dirname "$0")"
mkdir -p {" ".join(writable.values())}
{_unpack(system, "built/system")}
{"" if same else _unpack(tools, "built/tools")}
{_CLEAN} apptainer{command_lines(words)} \\
  environment model ${{WEIGHTS:+weights}}
"""


def batch_script(sandbox: Sandbox, places: layout.Layout) -> str:
    """Slurm reads only the comments before the first command, and those hold only numbers."""
    limits, gpus = sandbox.limits, sandbox.gpu_count
    asks = ["--job-name=envsnap-replay", "--nodes=1", "--ntasks=1"]
    asks += [f"--time={math.ceil(sandbox.job.timeout / 60) + 5}"]
    asks += [f"--mem={math.ceil(limits.memory_bytes / 2**20)}M"]
    asks += [f"--cpus-per-task={math.ceil(limits.cpus or 4 * max(gpus, 1))}"]
    asks += [f"--gres=gpu:{gpus}"] if gpus else []
    points, names = mount_points(sandbox), file_names(sandbox)
    read_only = {
        **_BUILT,
        layout.STAGE: "run",
        "/etc/hosts": "hosts",
        "/sys/fs/cgroup": "built/none",
    }
    read_only |= {path: f"run/{names[path]}" for path in places.fixed if path in names}
    for path, source in recipe.own_mounts(sandbox).items():
        read_only[path if path in places.fixed else points[path]] = str(source.resolve())
    words = [*CONTAINED, *(() if sandbox.network else OFFLINE)]
    words += ["--rocm" if is_amd(sandbox) else "--nv"] if gpus else []
    words += [bind_option(source, inside) for inside, source in read_only.items()]
    scratch = "".join(
        f' \\\n  --bind="$scratch/{number}":{shlex.quote(folder)}'
        for number, folder in enumerate(places.writable)
    )
    visible = "ROCR_VISIBLE_DEVICES" if is_amd(sandbox) else "CUDA_VISIBLE_DEVICES"
    directives = "\n".join(f"#SBATCH {ask}" for ask in asks)
    return f"""\
#!/bin/sh
{directives}
set -eu
cd "${{SLURM_SUBMIT_DIR:-$(dirname "$0")}}"
[ -d built/system ] || {{ echo "Run prepare.sh first, and submit from its folder." >&2; exit 125; }}
scratch=$(mktemp -d built/scratch.XXXXXX)
trap 'chmod -R u+rwX "$scratch"; rm -rf "$scratch"' EXIT
trap 'exit 143' INT TERM
mkdir -p built/none {" ".join(f'"$scratch/{n}"' for n in range(len(places.writable)))}

{_CLEAN} APPTAINERENV_{visible}="${{{visible}:-}}" \\
  apptainer{command_lines(words)}{scratch}{command_lines(["built/system", *agent_command(sandbox)])}
"""
