"""Stacks of threads: reading faulthandler's dumps, and folding equal stacks."""

import re
from collections.abc import Iterable, Sequence

from envsnap.failure.lines import read_lines
from envsnap.failure.sites import own_frames, site
from envsnap.model.failure import Frame, Stack, Thread
from envsnap.model.record import Record

DUMP_LINE = re.compile(
    r"(?P<thread>(?:Current t|T)hread 0x[0-9a-f]{1,16}|Stack)(?: \[(?P<name>.{1,80})\])?"
    r" \(most recent call first\)"
    r'|File "(?P<file>[^"]{1,1000})", line (?P<line>\d{1,9}|\?{3}) in ?(?P<function>\S{0,500})'
)


class FoldedStack(Record, frozen=True):
    """Processes whose main threads stand at the same place."""

    stacks: tuple[Stack, ...]
    odd: bool = False  # These ranks are somewhere else than most.


def dumped_threads(lines: Iterable[str]) -> list[tuple[Thread, bool]]:
    """The threads of a dump as printed, each with whether it took the signal."""
    threads: list[tuple[str | None, bool, list[Frame]]] = []
    for line in lines:
        found = DUMP_LINE.match(line.strip())
        if found and found["thread"]:
            threads.append((found["name"], not found["thread"].startswith("Thread"), []))
        elif found and threads:
            number = int(found["line"]) if found["line"].isdigit() else None
            threads[-1][2].append(Frame(found["file"], found["function"] or "<module>", number))
    return [(Thread(name, tuple(frames[::-1])), current) for name, current, frames in threads]


def parse_faulthandler(text: str) -> tuple[Thread, ...]:
    """The threads of one process's dump. The main thread, which is printed last, comes first."""
    dumped = dumped_threads(line.text for line in read_lines(text))
    return tuple(thread for thread, _ in reversed(dumped))


def fold_stacks(stacks: Sequence[Stack]) -> tuple[FoldedStack, ...]:
    """Equal stacks grouped, with the ranks that differ from the majority first."""
    groups: dict[object, list[Stack]] = {}
    for stack in stacks:
        frames = stack.threads[0].frames if stack.threads else ()
        place = tuple((site(frame), frame.line) for frame in own_frames(frames))
        key = (stack.rank is None, stack.state == "stopped", stack.unavailable, place)
        groups.setdefault(key, []).append(stack)

    def is_ranked(group: list[Stack]) -> bool:
        return group[0].rank is not None and bool(group[0].threads)

    most = max((len(group) for group in groups.values() if is_ranked(group)), default=0)
    folded = (
        FoldedStack(
            tuple(group), group[0].state == "stopped" or (is_ranked(group) and len(group) < most)
        )
        for group in groups.values()
    )
    return tuple(sorted(folded, key=lambda group: not group.odd))
