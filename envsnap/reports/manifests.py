"""Finds the command in a Compose file or a Kubernetes manifest, or in a pasted part of one."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from envsnap.engines import shell
from envsnap.engines.config import load_yaml
from envsnap.reports.paste import Line
from envsnap.reports.typed import Typed, unwrapped

_KEY = re.compile(
    r"(\s{0,60}(?:- )?)(image|entrypoint|command|args|env|environment|shm_size):(?:\s|$)"
)
_REACH = 80  # How many lines apart the keys of one container may stand.
_MAX_CONTAINERS = 20


def find_manifests(lines: Sequence[Line], skipped: Sequence[bool]) -> Iterator[Typed]:
    for keys, places in _containers(lines, skipped)[:_MAX_CONTAINERS]:
        if typed := _command(keys):
            typed.places, typed.source = places, "command, in a manifest"
            yield typed


def _containers(
    lines: Sequence[Line], skipped: Sequence[bool]
) -> list[tuple[dict[str, str], list[int]]]:
    """The YAML of each container's keys, and its lines."""
    containers: list[tuple[dict[str, str], list[int]]] = []
    end = 0
    for at, line in enumerate(lines):
        found = None if skipped[at] or at < end else _KEY.match(line.text)
        if not found:
            continue
        if not containers or found[2] in containers[-1][0] or at - end > _REACH:
            containers.append(({}, []))
        depth, end = len(found[1]), at + 1
        while end < min(at + 300, len(lines)) and not skipped[end] and _belongs(lines[end], depth):
            end += 1
        rows = [" " * depth + line.text[depth:], *(row.text for row in lines[at + 1 : end])]
        containers[-1][0][found[2]] = textwrap.dedent("\n".join(rows))
        containers[-1][1].extend(range(at, end))
    return containers


def _belongs(line: Line, depth: int) -> bool:
    text = line.text.lstrip()
    indent = len(line.text) - len(text)
    return not text or indent > depth or (indent == depth and text.startswith(("-", "]")))


def _command(keys: dict[str, str]) -> Typed | None:
    """The same container as a `docker run` line, so that one reader serves both."""
    values = {}
    for name, text in keys.items():
        document = load_yaml(text, as_strings=True)
        values[name] = document.get(name) if isinstance(document, dict) else None
    words = [
        word for name in ("entrypoint", "command", "args") for word in _words(values.get(name))
    ]
    if not words:
        return None
    options = [
        f"--env={setting}" for setting in _settings(values.get("env") or values.get("environment"))
    ]
    if isinstance(size := values.get("shm_size"), str):
        options.append(f"--shm-size={size}")
    image = values.get("image")
    if not isinstance(image, str) or image.startswith("-"):
        return (
            unwrapped(words, {})
            if "args" in keys or not keys.get("command", "").strip().endswith(words[-1])
            else None
        )
    return unwrapped(["docker", "run", *options, image, *words], {})


def _words(value: object) -> list[str]:
    if isinstance(value, str):
        flat = value.replace("\\\n", " ").replace("\n", " ").replace(" \\ ", " ")
        return [word.text for word in next(shell.commands(flat), [])]
    return [word for word in value if isinstance(word, str)] if isinstance(value, list) else []


def _settings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (f"{name}={text}" for name, text in value.items() if isinstance(text, str))
    for item in value if isinstance(value, list) else ():
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict) and isinstance(item.get("value"), str):
            yield f"{item.get('name')}={item['value']}"
