"""All that a bundle shares, with nothing shortened or hidden: the preview before an upload."""

from collections.abc import Iterator

import msgspec

from envsnap.model.snapshot import Recording
from envsnap.text import human_size, inert, one_line

UPLOAD_WARNING = (
    "Redaction is best effort, so read this through. GitHub uploads a file as soon as it is "
    "dropped.\nTo remove more: envsnap redact BUNDLE --also TEXT -o NEW"
)


def everything(recording: Recording) -> Iterator[str]:
    """Lines: each fact of the snapshot, then each file in full."""
    yield "== snapshot.json"
    for field, value in _flattened("", msgspec.to_builtins(recording.snapshot)):
        yield from _indented(f"{field} = {value}")
    for name, content in recording.members.items():
        yield ""
        yield f"== {one_line(_spelt_out(name), 10_000)} ({human_size(len(content))})"
        yield from _indented(content.decode(errors="backslashreplace").removesuffix("\n"))


def _flattened(field: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(f"{field}.{key}" if field else key, item)
    elif isinstance(value, list | tuple):
        if any(isinstance(item, dict | list | tuple) for item in value):
            for index, item in enumerate(value):
                yield from _flattened(f"{field}.{index}", item)
        elif value:
            yield field, " ".join(map(str, value))
    elif value is not None:
        yield field, value


def _indented(text: str) -> Iterator[str]:
    return (f"  {row}" for row in _spelt_out(text).split("\n"))


def _spelt_out(text: str) -> str:
    """`inert` drops escape sequences, and they can hold text that is shared too."""
    return inert(text.replace("\x1b", "\\x1b"))
