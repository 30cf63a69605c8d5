"""How each file of a bundle is read, and whether it is still of use after redaction."""

import ast
import json
import re
import warnings

from envsnap.redact.page import Style

# Their keys are words of every kind, "password" and people's names among them.
_VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "merges.txt", "added_tokens.json")
_CONTROL = re.compile(rb"[\x01-\x06\x0e-\x1a]")


def style_of(name: str, content: bytes) -> Style | None:
    """None for a binary file, in which nothing can be found or replaced."""
    if name.startswith("logs/"):
        return "output"
    if b"\0" in content or (_CONTROL.search(content) and not _is_utf8(content)):
        return None
    if name.rpartition("/")[2] in _VOCABULARIES:
        return "names"
    return "code" if _is_python(name, content) else "facts"


def is_broken(name: str, before: bytes, after: bytes) -> bool:
    return before != after and not _parses(name, after) and _parses(name, before)


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content


def _is_python(name: str, content: bytes) -> bool:
    return name.endswith(".py") or bool(re.match(rb"#![^\n]{0,200}python", content))


def _parses(name: str, content: bytes) -> bool:
    try:
        if _is_python(name, content):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                ast.parse(content)
        elif name.endswith(".json"):
            json.loads(content)
        elif name.endswith((".yaml", ".yml")):
            import yaml

            list(yaml.parse(content, yaml.SafeLoader))
    except Exception:  # Each parser has errors of its own, and all mean the same here.
        return False
    return True
