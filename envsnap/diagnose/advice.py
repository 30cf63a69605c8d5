"""Advice, and how it is put into the words of the engine, release and hardware that ran."""

import re
import shlex
from typing import NamedTuple


class Try(NamedTuple):
    """A setting to suggest, unless the run had it already or its engine has no such setting."""

    setting: str  # A flag with any value, NAME=value, or a `{purpose}` of `engines.settings`.
    why: str
    may_cure: bool = True  # If not, it only shows more, and a search for a cure skips it.


# Sentences, in which `{memory}` and such stand for a setting. None is left out.
Advice = str | tuple[str | Try | None, ...]

BLOCKING = Try("{blocking}", "so that the traceback shows the call that failed", may_cure=False)
NO_GRAPHS = Try("{no_graphs}", "which is slower, but records no graphs for a fault to hide in")
NO_CUSTOM_ALL_REDUCE = Try("--disable-custom-all-reduce", "which leaves that traffic to NCCL")
NO_P2P = Try("NCCL_P2P_DISABLE=1", "which sends the traffic between GPUs through the host")

_PURPOSE = re.compile(r"\{([a-z_]+)\}")


def steps(advice: Advice) -> list[str | Try]:
    """Its sentences and settings, in order."""
    return [advice] if isinstance(advice, str) else [step for step in advice if step]


def worded(text: str, spellings: dict[str, str]) -> str:
    """`text` with each purpose replaced by its spelling. Other braces are left alone."""
    return _PURPOSE.sub(lambda found: spellings.get(found[1], found[0]), text)


def names_a_flag(advice: Advice) -> bool:
    """Whether it takes for granted that an engine ran."""
    texts = (step if isinstance(step, str) else step.setting for step in steps(advice))
    return any(re.search(r"\{(?!blocking|smi|visible|compiler|caches)|(?:^| )--", t) for t in texts)


def as_option(setting: str) -> str:
    """A flag or a NAME=value as the options of a replay that tries it."""
    if setting.startswith("--"):
        return shlex.join(f"--arg={word}" for word in setting.split())
    return f"--env {setting}"
