"""Writing an export into a folder. No engine or cluster is needed for that."""

import os
import shutil
import tempfile
from pathlib import Path

import yaml

from envsnap.replay.cache import digest
from envsnap.replay.errors import Refused
from envsnap.replay.export import container, slurm
from envsnap.replay.export.readme import readme
from envsnap.replay.options import ReplayOptions
from envsnap.replay.runtimes import layout, recipe
from envsnap.replay.runtimes.interface import Sandbox
from envsnap.replay.runtimes.kubernetes import manifests
from envsnap.replay.runtimes.stage import executable_names, mount_points, stage_files, write_files


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Quoted always, since Kubernetes reads more plain words as numbers than PyYAML does.
        plain = text.replace("/", "").replace("-", "").isalpha() and len(text) > 1
        style = "|" if "\n" in text else None if plain else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def export_files(sandbox: Sandbox, runtime: str, options: ReplayOptions) -> dict[str, bytes]:
    name = f"envsnap-{digest(repr(sandbox.job))[:12]}"
    texts = {"README.md": readme(sandbox, runtime, name)}
    if runtime == "kubernetes":
        job, *needed = manifests.objects(sandbox, options, name, token=None, plain=True)
        texts["job.yaml"] = yaml.dump_all([*needed, job], Dumper=_Dumper, sort_keys=False)
        return {path: text.encode() for path, text in texts.items()}
    own = recipe.own_mounts(sandbox)
    links = {path: point for path, point in mount_points(sandbox).items() if path in own}
    links |= recipe.model_links(sandbox)
    places = recipe.presumed_layout(sandbox)
    if runtime == "apptainer":
        texts["prepare.sh"] = slurm.prepare_script(sandbox, options)
        texts["replay.sbatch"] = slurm.batch_script(sandbox, places)
        texts["hosts"] = layout.HOSTS
    else:
        texts["Containerfile"] = container.containerfile(sandbox, options, places)
        texts["run.sh"] = container.run_script(sandbox, options, places, runtime)
    stage = stage_files(
        sandbox, links=links, fixed=places.fixed, own_cgroup=runtime != "apptainer", plain=True
    )
    files = {path: os.fsencode(text) for path, text in texts.items()}
    files |= {f"run/{path}": content for path, content in stage.items()}
    return files | {f"build/{path}": data for path, data in recipe.build_files(sandbox).items()}


def export(sandbox: Sandbox, runtime_name: str, options: ReplayOptions, folder: Path) -> None:
    """`folder` must be new or empty. If this fails, it is left as it was."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise Refused(f"{folder} exists and is not an empty folder", "Name a new one.")
    files = export_files(sandbox, runtime_name, options)
    executable = {"run.sh", "prepare.sh", *(f"run/{name}" for name in executable_names(sandbox))}
    folder.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(prefix=".partial-", dir=folder))
    try:
        write_files(files, executable, partial)
        for entry in list(partial.iterdir()):
            entry.rename(folder / entry.name)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
