"""What a probe gives: some fields of a Machine, and the reasons for those it could not give."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from envsnap.model.machine import Machine
from envsnap.portable.facts.shipping import Facts


@dataclass(frozen=True)
class Part:
    fields: dict[str, Any] = field(default_factory=dict)
    unavailable: dict[str, str] = field(default_factory=dict)
    inferred: dict[str, str] = field(default_factory=dict)
    other: dict[str, str] = field(default_factory=dict)


def combine(parts: Iterable[Part]) -> Machine:
    whole = Part()
    for part in parts:
        whole.fields.update(part.fields)
        whole.unavailable.update(part.unavailable)
        whole.inferred.update(part.inferred)
        whole.other.update(part.other)
    return Machine(
        **whole.fields, unavailable=whole.unavailable, inferred=whole.inferred, other=whole.other
    )


def why_not(facts: Facts, key: str, otherwise: str = "it was not asked") -> str:
    """Why `facts` lacks `key`: its own failure, or that of the child that was to say it."""
    return str(facts.get(f"!{key}") or facts.get("!") or otherwise)
