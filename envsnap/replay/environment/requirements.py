"""A spec as an installer's input, for where envsnap itself does not install: an export, a Job."""

import re
from urllib.parse import quote

from envsnap.replay.environment.child import Caps
from envsnap.replay.environment.settings import read_settings, without_login
from envsnap.replay.environment.spec import EnvironmentSpec, Pin
from envsnap.replay.environment.wheels import is_name, parse_version
from envsnap.replay.errors import Refused

_ADDRESS = re.compile(r"https?://[\w.:/+%~@=!\[\]-]{1,2048}", re.ASCII)


def _address(pin: Pin) -> str | None:
    if pin.build and pin.commit:
        return f"{pin.url}@{pin.commit}"
    if pin.index_url and pin.archive:
        return pin.archive.url
    return pin.url


def requirement(pin: Pin) -> str:
    """One line. A build from another index is named by its file, so no index can shadow another."""
    address = _address(pin)
    if address and address.startswith("file:") and pin.archive:
        address = None  # It is in one of the maintainer's folders.
    if not (
        is_name(pin.name)
        and (_ADDRESS.fullmatch(address) if address else parse_version(pin.version))
    ):
        raise Refused(f"{pin.name} {pin.version} cannot be written as a requirement")
    if address is None:
        return f"{pin.name}==={pin.version}"
    folder = f"#subdirectory={quote(pin.subdirectory)}" if pin.subdirectory else ""
    return f"{pin.name} @ {'git+' if pin.build and pin.commit else ''}{address}{folder}"


def requirements_text(spec: EnvironmentSpec) -> str:
    """A requirements file. It lacks `spec.patches` and `spec.conda`."""
    return "".join(f"{requirement(pin)}\n" for pin in spec.pins)


def index_arguments(spec: EnvironmentSpec, *, folders: bool = True) -> list[str]:
    """uv's options for the maintainer's own indexes, without logins, and their `folders`."""
    settings = read_settings(Caps())
    used = {pin.archive.index for pin in spec.pins if pin.archive}
    chosen = [("--default-index", settings.default_index)] if settings.customised else []
    chosen += [("--index", u) for u in settings.extra_indexes if without_login(u) in used]
    chosen += [("--find-links", u) for u in settings.find_links if without_login(u) in used]
    arguments = [
        f"{option}={without_login(url)}"
        for option, url in chosen
        if url and (folders or not url.startswith("file:"))
    ]
    if any(argument.startswith("--index=") for argument in arguments):
        arguments.append("--index-strategy=unsafe-first-match")  # Every version is pinned.
    return arguments


def install_options(spec: EnvironmentSpec, *, folders: bool = False) -> list[str]:
    """What `uv pip install` needs besides the requirements and a target."""
    builds = [f"--no-binary={pin.name}" for pin in spec.pins if pin.build]
    return ["--no-deps", "--only-binary=:all:", *builds, *index_arguments(spec, folders=folders)]


def install_arguments(spec: EnvironmentSpec, *, folders: bool = False) -> list[str]:
    """The options and the requirements: what follows `uv pip install --target DIR`."""
    return [*install_options(spec, folders=folders), "--", *map(requirement, spec.pins)]
