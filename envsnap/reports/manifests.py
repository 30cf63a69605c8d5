"""Finds commands that are data: in a Compose file, a Dockerfile, a pod, or a program's list."""

import ast
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, takewhile

from envsnap.engines import shell
from envsnap.engines.config import load_yaml
from envsnap.engines.literals import literal, parsed
from envsnap.reports.commands import ShellCommand, unwrapped
from envsnap.reports.paste import Lines, PastedLine
from envsnap.reports.shell_variables import MAX_CHARACTERS

IN_MANIFEST = "command, in a manifest"
_KEY = re.compile(
    r"(\s{0,60}(?:- )?)(image|entrypoint|command|args|env|environment|shm_size):(?:\s|$)"
)
_DESCRIBED_IMAGE = re.compile(r" {0,60}Image: {2,20}\w\S{0,400}$")
_SERVER = r"sglang\.launch_server|vllm\.entrypoints\.(?:openai\.)?api_server"
_LISTED = re.compile(
    rf"""["'](?:(?P<module>{_SERVER})|vllm["'], ?["']serve)["'](?=,)"""
    rf"|(?m:^(?P<dash> *- )(?P<item>{_SERVER})$)"
)
_REACH = 80  # How many lines apart the keys of one container may stand.
_MAX_CONTAINERS = 20


def find_manifests(lines: Lines, skipped: Sequence[bool]) -> Iterator[ShellCommand]:
    """The command of each container that the lines describe."""
    taken: set[int] = set()
    for keys, places in _containers(lines, skipped)[:_MAX_CONTAINERS]:
        if typed := _command(keys):
            taken.update(places)
            yield replace(typed, at=places[0], places=places, source=IN_MANIFEST)
    images = (at for at, line in enumerate(lines) if _DESCRIBED_IMAGE.match(line.text))
    for at in islice(images, _MAX_CONTAINERS):
        if typed := _described(lines[at : at + 300]):
            yield replace(typed, at=at, source=IN_MANIFEST)
    free = (at for at in range(len(lines)) if not skipped[at] and at not in taken)
    for at in islice((at for at in free if _LISTED.search(lines[at].text)), _MAX_CONTAINERS):
        text = "\n".join(line.text[:4000] for line in lines[at : at + 200])
        if typed := _listed(text[:MAX_CHARACTERS]):
            yield replace(typed, at=at, source="command, in a list", in_prose=True)


def _listed(text: str) -> ShellCommand | None:
    """A server's words in a list that is not whole: of YAML, or of Python with its variables."""
    start = _LISTED.search(text)
    if start is None:  # It stands too far along its line.
        return None
    rest = re.sub(r"(?m)(?:^|\s)#.*", "", text[start.end() :])
    if start["dash"]:
        rows = takewhile(
            lambda row: row.startswith("- "), filter(None, map(str.strip, rest.split("\n")))
        )
        words = [re.sub(r"""^(["'])(.*)\1$""", r"\2", row[2:].strip()) for row in rows]
    else:
        ends = (found.start() for found in islice(re.finditer(r"\]|\n\s*\n", rest), 20))
        tree = next(filter(None, (parsed(f"[0{rest[:end]}]") for end in ends)), None)
        listed = (
            next((n.elts for n in ast.walk(tree) if isinstance(n, ast.List)), []) if tree else []
        )
        words = [_word(item) for item in listed[1:]]
    module = start["module"] or start["item"]
    program = ["python", "-m", module] if module else ["vllm", "serve"]
    return unwrapped([*program, *words], {}) if words else None


def _word(item: ast.expr) -> str:
    """A list's item as a command's word. What is no literal becomes a variable."""
    if (value := literal(item)) is not ...:
        return str(value)
    nodes = list(ast.walk(item))
    # A constant inside it may be a secret, which redaction would take for a variable's name.
    is_plain = len(nodes) < 20 and not any(isinstance(node, ast.Constant) for node in nodes)
    return f"${{{ast.unparse(item) if is_plain else '...'}}}"


def _described(lines: Lines) -> ShellCommand | None:
    """A container as `kubectl describe` prints it, from its image on: one word to a line."""
    margin = lines[0].text.partition("Image:")[0]
    sections: dict[str, list[str]] = {}
    rows: list[str] = []
    for line in takewhile(lambda line: line.text.startswith(margin), lines[1:]):
        text = line.text.removeprefix(margin)
        if text.startswith(" "):
            rows.append(text.strip())
        else:
            rows = sections.setdefault(text.partition(":")[0], [])
    words = [*sections.get("Command", ()), *sections.get("Args", ())]
    if words[1:2] == ["-c"]:  # The script's own lines.
        words[2:] = ["\n".join(words[2:])]
    pairs = (re.match(r"(\w+): +([^<\s].*)", row) for row in sections.get("Environment", ()))
    options = [f"--env={pair[1]}={pair[2]}" for pair in pairs if pair]
    image = lines[0].text.split()[-1]
    return unwrapped(["docker", "run", *options, image, *words], {}) if words else None


def _containers(lines: Lines, skipped: Sequence[bool]) -> list[tuple[dict[str, str], list[int]]]:
    """The YAML of each container's keys, and its lines."""
    containers: list[tuple[dict[str, str], list[int]]] = []
    end = 0
    for at, line in enumerate(lines):
        found = None if skipped[at] or at < end else _KEY.match(_as_yaml(line.text))
        if not found:
            continue
        if not containers or found[2] in containers[-1][0] or at - end > _REACH:
            containers.append(({}, []))
        depth, end = len(found[1]), at + 1
        while end < min(at + 300, len(lines)) and not skipped[end] and _belongs(lines[end], depth):
            end += 1
        first = " " * depth + _as_yaml(line.text)[depth:]
        rows = [first, *(row.text for row in lines[at + 1 : end])]
        containers[-1][0][found[2]] = textwrap.dedent("\n".join(rows))
        containers[-1][1].extend(range(at, end))
    return containers


def _as_yaml(text: str) -> str:
    """A Dockerfile's `CMD [...]` means what Compose's `command: [...]` does."""
    found = re.match(r"(CMD|ENTRYPOINT) ", text)
    key = "command" if found and found[1] == "CMD" else "entrypoint"
    return f"{key}: {text[found.end() :]}" if found else text


def _belongs(line: PastedLine, depth: int) -> bool:
    text = line.text.lstrip()
    indent = len(line.text) - len(text)
    return not text or indent > depth or (indent == depth and text.startswith(("-", "]")))


def _command(keys: dict[str, str]) -> ShellCommand | None:
    """The same container as a `docker run` line, so that one reader serves both."""
    loaded = {name: load_yaml(text, as_strings=True) for name, text in keys.items()}
    values = {name: one.get(name) for name, one in loaded.items() if isinstance(one, dict)}
    words = [word for key in ("entrypoint", "command", "args") for word in _words(values.get(key))]
    if not words:
        return None
    settings = list(_settings(values.get("env") or values.get("environment")))
    image, size = values.get("image"), values.get("shm_size")
    if not isinstance(image, str) or image.startswith("-"):
        return unwrapped(words, dict(filter(None, map(shell.assignment, settings))))
    options = [f"--env={setting}" for setting in settings]
    options += [f"--shm-size={size}"] if isinstance(size, str) else []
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
