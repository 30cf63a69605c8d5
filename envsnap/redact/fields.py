"""Every string of a snapshot, with how it is to be read. New fields are covered by default."""

import functools
import typing
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from envsnap.model.failure import Failure, Thread
from envsnap.model.machine import Machine
from envsnap.redact.page import Style
from envsnap.redact.words import word_set

_NAMES = word_set("""
    name version commit revision digest build exception function signal os os_id flags env_names
    architectures architecture requires changed_files package exposed_secrets
    """)
_LEADS: dict[tuple[type, str], str] = {(Machine, "name"): "hostname"}
_REASONS = ("unavailable", "inferred")
_APART = ("argv", "member", "redactions")  # The redactor sets these itself.


class Field(NamedTuple):
    style: Style
    name: str  # What tells a secret, or a version from an address.
    text: str


def mapped(
    value: Any, change: Callable[[Field], str], style: Style = "facts", name: str = ""
) -> Any:
    """`value` with `change` applied to each of its strings."""
    if isinstance(value, str):
        return change(Field(style, name, value))
    if isinstance(value, tuple | list):
        return tuple([mapped(item, change, style, name) for item in value])
    if isinstance(value, dict):
        return {
            mapped(key, change, "facts" if "/" in key else "names"): mapped(
                item, change, style, "" if name in _REASONS else key
            )
            for key, item in value.items()
        }
    if isinstance(value, Struct):
        changes = {
            field: mapped(item, change, style, _LEADS.get((type(value), field), field))
            for field, style in _styles(type(value))
            if (item := getattr(value, field))
        }
        return replace(value, **changes)
    return value


@functools.cache
def _styles(record: type[Struct]) -> list[tuple[str, Style]]:
    return [
        (field, _style(record, field))
        for field in record.__struct_fields__
        if field not in _APART and not _is_choice(record.__annotations__.get(field))
    ]


def _style(record: type[Struct], field: str) -> Style:
    if record in (Machine, Thread) and field == "name":
        return "facts"
    if field in _NAMES or field.endswith("_version"):
        return "names"
    return "output" if record is Failure else "facts"


def _is_choice(annotation: object) -> bool:
    return any(
        typing.get_origin(kind) is Literal for kind in (annotation, *typing.get_args(annotation))
    )
