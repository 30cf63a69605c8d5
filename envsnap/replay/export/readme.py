"""The README of an export. It holds no recorded text: that stays in the job's own files."""

from envsnap.replay.runtimes.interface import Sandbox
from envsnap.replay.runtimes.kubernetes.runtime import NETWORK_SHORTFALL

_START = """\
# A replay

These files rebuild a recorded environment and run the recorded command in it, without envsnap.
The packages, the command and its files are a stranger's, so keep the isolation that is set up here.

"""
_CONTAINER = """\
    sh run.sh            # build the image, and run the command
    sh run.sh --shell    # a shell in the same place

The build needs a network. The run has {network}, no capabilities and {user}.
"""
_APPTAINER = """\
    sh prepare.sh          # on the login node, which has a network
    sbatch replay.sbatch   # from this folder; `sh replay.sbatch` runs it here

Add your partition and account to the `sbatch` line. The run has {network}, and your user's id.
Slurm keeps its limits on memory, time and GPUs; nothing limits its use of this folder's disk.
"""
_KUBERNETES = """\
    kubectl create --filename job.yaml
    kubectl logs --follow job/{name} --container run   # once the pod's first steps are done
    kubectl delete --filename job.yaml

The run has no capabilities, no service-account token and {user}.
Mind that {shortfall}.

The command, its variables and its requests are in the ConfigMap entry that ends in `job.json`.
"""
_FILES = """
| Path | What it is |
|---|---|
| `run/job.json` | the command, its variables, its requests, and where each recorded file goes |
| `run/files/` | the recorded files |
| `run/portable/` | the program that starts the command, and stops a server that came up healthy |
| `build/` | the script that installs Python, and the exact packages in `requirements.txt` |
"""
_WEIGHTS = """
Only the model's small files are fetched, unless {how}.
"""
_END = """
The exit status is the command's, or else the check's. It is 124 after a hang or the time limit,
and 125 if the command could not be started. Compare the output with the report yourself.
"""


def readme(sandbox: Sandbox, runtime: str, name: str) -> str:
    template = {"apptainer": _APPTAINER, "kubernetes": _KUBERNETES}.get(runtime, _CONTAINER)
    text = template.format(
        name=name,
        network="a network too" if sandbox.network else "no network",
        user="the user root" if sandbox.root else "no root",
        shortfall=NETWORK_SHORTFALL,
    )
    how = "WEIGHTS=1 is set"
    if runtime == "kubernetes":
        how = "you add `weights` to the command of the `model` step"
    else:
        text += _FILES
    has_weights = sandbox.model and sandbox.model.weight_files
    return _START + text + (_WEIGHTS.format(how=how) if has_weights else "") + _END
