"""The box that the command runs in: what contains it, what limits it and what it may do."""

import re

import msgspec

from envsnap.model.box import Box, CacheDir, Container, Space
from envsnap.probes.cgroup import read_cgroup
from envsnap.probes.part import Part, why_not
from envsnap.probes.scene import Scene

_MARKERS = {
    "/run/.containerenv": "podman",
    "/.singularity.d": "apptainer",
    "/.dockerenv": "docker",
}
FILES = (
    *_MARKERS,
    *("/proc/self/limits", "/proc/self/status", "/proc/sys/crypto/fips_enabled"),
    *("/proc/sys/kernel/osrelease", "/var/run/secrets/kubernetes.io"),
)
_ULIMITS = {
    "Max open files": "nofile",
    "Max processes": "nproc",
    "Max locked memory": "memlock",
    "Max stack size": "stack",
    "Max address space": "as",
    "Max data size": "data",
    "Max file size": "fsize",
    "Max cpu time": "cpu",
    "Max core file size": "core",
}
_OFFICIAL_IMAGE = "docker.io/vllm/vllm-openai"
_TRUE = ("1", "true", "yes", "on")


def box_part(scene: Scene) -> Part:
    facts, env, tree = scene.facts, scene.env, scene.tree
    if "env" not in facts:
        return Part(unavailable={"box": why_not(facts, "env")})
    part = Part()
    status = scene.process_tree.fields(f"{scene.process}/status", ":")
    kernel = tree.text("/proc/sys/kernel/osrelease") or scene.subject("kernel").get("kernel", "")
    caches = {key[6:]: value for key, value in sorted(facts.items()) if key.startswith("cache.")}
    pod = "KUBERNETES_SERVICE_HOST" in env or tree.exists("/var/run/secrets/kubernetes.io")
    box = part.fields["box"] = Box(
        container=_container(scene, pod, part),
        kubernetes=pod,
        slurm="SLURM_JOB_ID" in env,
        wsl="microsoft" in kernel.lower(),
        cgroup=read_cgroup(scene.process_tree, scene.process),
        shm=msgspec.convert(facts["shm"], Space) if "shm" in facts else None,
        disk=msgspec.convert(facts["disk"], Space) if "disk" in facts else None,
        ulimits=_ulimits(scene.process_tree.text(f"{scene.process}/limits")),
        uid=facts["uid"],
        home=facts["home"],
        home_writable=facts.get("home_writable"),
        fips=tree.number("/proc/sys/crypto/fips_enabled") == 1,
        md5_refused=scene.subject("python").get("md5_refused"),
        seccomp=status["Seccomp"] != "0" if "Seccomp" in status else None,
        caches=msgspec.convert(caches, dict[str, CacheDir]),
        offline=any(
            env.get(name, "").lower() in _TRUE
            for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
        ),
        proxies=tuple(
            sorted(n for n in env if env[n] and re.fullmatch("(?i)(https?|all|no)_proxy", n))
        ),
    )
    for name in ("shm", "disk", "home_writable"):
        if name not in facts:
            part.unavailable[f"box.{name}"] = why_not(facts, name)
    if box.cgroup is None:
        part.unavailable["box.cgroup"] = "its control groups are not mounted where they can be read"
    return part


def _ulimits(table: str) -> dict[str, int]:
    rows = re.findall(r"(?m)^(Max [a-z ]+?) +(\d+|unlimited) ", table)
    limits = {name: -1 if soft == "unlimited" else int(soft) for name, soft in rows}
    return {short: limits[name] for name, short in _ULIMITS.items() if name in limits}


def _container(scene: Scene, pod: bool, part: Part) -> Container | None:
    env = scene.env
    runtime = next((name for path, name in _MARKERS.items() if scene.tree.exists(path)), None)
    runtime = runtime or ("kubernetes" if pod else env.get("container"))
    image = scene.tree.fields("/run/.containerenv", "=").get("image", "").strip('"') or None
    if env.get("VLLM_USAGE_SOURCE") != "production-docker-image":
        return Container(runtime, image) if runtime else None
    if image is None and (image := _official_image(scene)):
        part.inferred["box.container.image"] = (
            "from the variables of vLLM's image, which an image built on top of it inherits"
        )
    return Container(runtime, image)


def _official_image(scene: Scene) -> str | None:
    """Newer images name themselves, by a tag or a whole reference. Older ones have a version."""
    tag = scene.env.get("VLLM_IMAGE_TAG", "")
    if tag.startswith(("vllm/", "docker.io/vllm/")):
        return f"docker.io/{tag.removeprefix('docker.io/')}"
    if "/" in tag:
        return None  # Someone's own build of vLLM's Dockerfile.
    if re.fullmatch(r"(v\d|nightly-)[\w.-]*", tag):
        return f"{_OFFICIAL_IMAGE}:{tag}"
    copies = scene.subject("python").get("packages", ())
    version = next((copy["version"] for copy in copies if copy["name"] == "vllm"), "")
    release = re.fullmatch(r"(\d+(?:\.\d+)+(?:\.post\d+)?)(?:\+cu\d+)?", version)
    return f"{_OFFICIAL_IMAGE}:v{release[1]}" if release else None
