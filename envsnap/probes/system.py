"""The operating system and its compilers."""

from envsnap.model.software import System
from envsnap.probes.part import Part, why_not
from envsnap.probes.scene import Scene

FILES = ("/etc/os-release", "/usr/lib/os-release")
_COMPILERS = ("gcc", "g++", "clang", "cmake", "ninja")


def system_part(scene: Scene) -> Part:
    found = next(filter(None, (scene.tree.fields(path, "=") for path in FILES)), {})
    release = {name: value.strip("\"'") for name, value in found.items()}
    kernel, tools = scene.subject("kernel"), scene.subject("tools")
    system = System(
        os=release.get("PRETTY_NAME") or release.get("NAME") or kernel.get("os"),
        os_id=release.get("ID"),
        os_version=release.get("VERSION_ID"),
        kernel=kernel.get("kernel"),
        architecture=kernel.get("architecture"),
        libc=kernel.get("libc") or None,
        compilers={program: tools[program] for program in _COMPILERS if program in tools},
    )
    unavailable = {f"system.compilers.{p}": tools[f"!{p}"] for p in _COMPILERS if f"!{p}" in tools}
    if "!" in tools:
        unavailable["system.compilers"] = tools["!"]
    if system.os is None:
        unavailable["system.os"] = why_not(scene.facts, "files", "there is no /etc/os-release")
    if system.libc is None:
        unavailable["system.libc"] = why_not(kernel, "libc", "only a running glibc tells it")
    return Part({"system": system}, unavailable)
