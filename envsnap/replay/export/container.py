"""A Containerfile, and a script that builds and runs it with podman or docker."""

import json
import re

from msgspec.structs import replace

from envsnap.replay.cache import digest
from envsnap.replay.errors import Refused
from envsnap.replay.export.shell import command_lines
from envsnap.replay.options import ReplayOptions
from envsnap.replay.runtimes import layout, recipe
from envsnap.replay.runtimes.devices import is_amd
from envsnap.replay.runtimes.docker import Docker
from envsnap.replay.runtimes.engine import Engine
from envsnap.replay.runtimes.images import Image, choose_image, template_path
from envsnap.replay.runtimes.interface import Sandbox
from envsnap.replay.runtimes.podman import Podman
from envsnap.replay.runtimes.stage import agent_command, file_names, mount_points


def _reference(image: str) -> str:
    if not re.fullmatch(r"\w[\w./:@-]*", image, re.ASCII):
        raise Refused(f"{image!r} cannot be named in a Containerfile")
    return image


def _system(image: Image) -> str:
    start = f"FROM {_reference(image.reference)}"
    if image.template is None:
        return start
    steps = template_path(image.template).read_text().partition("FROM ${BASE}")[2].rstrip()
    return start + (steps.replace("COMPILER=no", "COMPILER=yes") if image.compiler else steps)


def containerfile(sandbox: Sandbox, options: ReplayOptions, places: layout.Layout) -> str:
    """The only recorded text in it is paths that `places` has found to be plain."""
    build = f"{recipe.BUILD}/build.py"
    lines, made = [], []
    if sandbox.spec or sandbox.model:
        lines += [f"FROM {_reference(recipe.builder_image(sandbox, options))} AS build"]
        lines += [f"COPY build {recipe.BUILD}"]
    if sandbox.spec:
        lines += [f"RUN python3 {build} environment"]
        made += [layout.PYTHON, layout.VENV]
    if sandbox.model:
        lines += ["ARG WEIGHTS=", f"RUN python3 {build} model ${{WEIGHTS:+weights}}"]
        made += [recipe.MODEL]
    lines += ["", _system(choose_image(sandbox, options))]
    lines += [f"COPY --from=build {folder} {folder}" for folder in made]
    lines += [f"COPY run {layout.STAGE}"]
    names = file_names(sandbox)
    lines += [
        f"COPY {_listed(f'run/{names[path]}', path)}" for path in places.fixed if path in names
    ]
    lines += [
        f"USER {layout.NOBODY}:{layout.NOBODY}",
        f"ENTRYPOINT {_listed(*agent_command(sandbox))}",
    ]
    return "\n".join([*lines, "CMD []", ""]).lstrip()


def _listed(*words: str) -> str:
    return json.dumps(words, ensure_ascii=False)


def run_script(
    sandbox: Sandbox, options: ReplayOptions, places: layout.Layout, engine_name: str
) -> str:
    # As root would start it, which suits whoever runs the script.
    engine = (Docker if engine_name == "docker" else Podman)(options, starter=0)
    points = mount_points(sandbox)
    mounts = {
        path if path in places.fixed else points[path]: source.resolve()
        for path, source in recipe.own_mounts(sandbox).items()
    }
    words = engine.isolation(replace(sandbox, gpus=()))
    words += engine.folders(sandbox, places.writable, mounts)
    tag = (
        f"localhost/envsnap-export:{digest(repr(sandbox.job), sandbox.spec and sandbox.spec.pins)}"
    )
    return f"""\
#!/bin/sh
# Builds the image and runs the recorded command in it. README.md says more.
set -eu
cd "$(dirname "$0")"
{engine.name} build --network=host --build-arg "WEIGHTS=${{WEIGHTS:-}}" \\
  --file Containerfile --tag {tag} . >&2

if [ "${{1:-}}" = --shell ]; then
  set -- --interactive --tty {tag} --shell
else
  set -- {tag}
fi
{_gpu_lines(sandbox, engine)}
exec {engine.name} run --rm{command_lines(words)} \\
  "$@"
"""


def _gpu_lines(sandbox: Sandbox, engine: Engine) -> str:
    gpus = sandbox.gpus or tuple(map(str, range(sandbox.gpu_count)))
    if not gpus:
        return ""
    if is_amd(sandbox):
        device, words = "/dev/kfd", ["--device=/dev/kfd", "--device=/dev/dri", "--group-add=video"]
    else:
        device, words = "/dev/nvidiactl", engine.gpu_options(replace(sandbox, gpus=gpus))
    return f"""\
if [ -e {device} ]; then
  set --{command_lines(words, "    ")} "$@"
else
  echo "No GPU here: a failure that needs one will not show." >&2
fi
"""
