"""What portable/agent_build.py needs to build an environment on another machine."""

import json
import os
import re
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from envsnap.replay.environment.child import Caps
from envsnap.replay.environment.pages import local_path
from envsnap.replay.environment.requirements import install_options, requirements_text
from envsnap.replay.environment.settings import read_settings, without_login
from envsnap.replay.environment.spec import EnvironmentSpec
from envsnap.replay.model.hub import folder_name
from envsnap.replay.options import ReplayOptions
from envsnap.replay.runtimes import layout
from envsnap.replay.runtimes.images import hub_image
from envsnap.replay.runtimes.interface import Sandbox
from envsnap.replay.runtimes.stage import portable_source

BUILD = f"{layout.OWN}/build"
MODEL = f"{layout.MOUNTS}/model"
_CERTIFICATE = re.compile(
    rb"-----BEGIN CERTIFICATE-----[\w\s+/=]{1,65536}-----END CERTIFICATE-----"
)


def builder_image(sandbox: Sandbox, options: ReplayOptions) -> str:
    """It needs only a `python3` with the venv module; for source builds, a compiler and git too."""
    if options.base_image:
        return options.base_image
    return f"{hub_image('library/python')}:3.12{'' if builds_source(sandbox.spec) else '-slim'}"


def builds_source(spec: EnvironmentSpec | None) -> bool:
    return spec is not None and any(pin.build for pin in spec.pins)


def model_folder(sandbox: Sandbox) -> str | None:
    """Where the engine looks for a hub model's files."""
    model = sandbox.model
    return f"{layout.HUB}/{folder_name(model.id)}/snapshots/{model.revision}" if model else None


def own_mounts(sandbox: Sandbox) -> dict[str, Path]:
    """The mounts that no download can stand in for: the maintainer's own files."""
    folder = model_folder(sandbox)
    mounts = sandbox.mounts.items()
    return {path: file for path, file in mounts if not (folder and layout.is_below(path, folder))}


def model_links(sandbox: Sandbox) -> dict[str, str]:
    folder = model_folder(sandbox)
    return {folder: MODEL} if folder else {}


def presumed_layout(sandbox: Sandbox) -> layout.Layout:
    """For an image that cannot be looked into. A recorded one brought its working directory."""
    job = replace(sandbox.job, home_on_read_only_mount=False)
    brought = sandbox.spec is None and not layout.is_below(job.cwd, job.home)
    occupied = {"/opt", *(layout.lineage(job.cwd) if brought else ())}
    places = layout.plan_layout(replace(sandbox, job=job), occupied.__contains__)
    return replace(places, writable=tuple(sorted({*places.writable, layout.HUB})))


def download_settings() -> dict[str, str]:
    """The maintainer's mirrors and proxies, less their logins. Loopback means nothing elsewhere."""
    settings = read_settings(Caps())
    names = ("HF_ENDPOINT", "https_proxy", "http_proxy", "HTTPS_PROXY", "HTTP_PROXY")
    chosen = {name: os.environ.get(name) for name in names}
    chosen["https_proxy"] = chosen["https_proxy"] or settings.proxy
    chosen["PIP_INDEX_URL"] = settings.default_index if settings.customised else None
    found = {name: without_login(url) for name, url in chosen.items() if url and "://" in url}
    local = ("localhost", "127.0.0.1", "::1")
    return {
        name: url
        for name, url in found.items()
        if not (name.lower().endswith("proxy") and urlsplit(url).hostname in local)
    }


def build_files(sandbox: Sandbox) -> dict[str, bytes]:
    files = {"build.py": portable_source("agent_build")}
    recipe = {"env": download_settings(), "python": None, **_model(sandbox)}
    if spec := sandbox.spec:
        patches = {path: f"patches/{number}" for number, path in enumerate(spec.patches)}
        recipe |= {
            "python": spec.python,
            "python_at": layout.PYTHON,
            "venv_at": layout.VENV,
            "tools": [f"{tool}=={version(tool)}" for tool in ("uv", "py-rattler")],
            "conda": _conda(spec),
            "venv_options": ["--system-site-packages"] if spec.conda else [],
            "install_options": install_options(spec),
            "patches": patches,
        }
        files["requirements.txt"] = requirements_text(spec).encode()
        files |= {name: spec.patches[path] for path, name in patches.items()}
        local = (local_path(pin.archive.url) for pin in spec.pins if pin.archive)
        files |= {f"wheels/{path.name}": path.read_bytes() for path in local if path}
    if (ca_file := read_settings(Caps()).ca_file) and os.path.isfile(ca_file):
        # Such a file can hold a private key too.
        files["certificates.pem"] = b"\n".join(_CERTIFICATE.findall(Path(ca_file).read_bytes()))
    return files | {"build.json": json.dumps(recipe, indent=1).encode()}


def _conda(spec: EnvironmentSpec) -> list[str]:
    """A channel, and then what to install from it."""
    if spec.python_from != "conda-forge":
        return []
    minor = int(spec.python.split(".")[1])
    python = f"python =={spec.python} {f'*_cp3{minor}' if minor >= 13 else '*_cpython'}"
    exact = [f"{package.name} =={package.version} {package.build}" for package in spec.conda]
    channel = without_login(os.environ.get("ENVSNAP_CONDA_CHANNEL") or "conda-forge")
    return [channel, *(exact or [python])]


def _model(sandbox: Sandbox) -> dict[str, object]:
    model, folder = sandbox.model, model_folder(sandbox)
    if not (model and folder):
        return {"model_at": MODEL, "small_files": [], "weight_files": []}
    cached = [path for path in sandbox.mounts if layout.is_below(path, folder)]
    return {
        "model": f"{model.id}/resolve/{quote(model.revision or 'main', safe='')}",
        "model_at": MODEL,
        "small_files": [*model.small_files, *(os.path.relpath(path, folder) for path in cached)],
        "weight_files": model.weight_files,
    }
