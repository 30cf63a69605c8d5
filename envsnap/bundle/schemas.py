"""JSON Schemas of a bundle's two documents: `python -m envsnap.bundle.schemas FOLDER`."""

import json
import sys
from pathlib import Path

import msgspec

from envsnap.bundle.manifest import Manifest
from envsnap.model.snapshot import Snapshot

_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def schemas() -> dict[str, str]:
    """The text of each schema, by its file's name."""
    return {
        f"{record.__name__.lower()}.schema.json": _text(msgspec.json.schema(record))
        for record in (Manifest, Snapshot)
    }


def _text(schema: dict[str, object]) -> str:
    return json.dumps(_DIALECT | schema, indent=2) + "\n"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for name, text in schemas().items():
        (folder / name).write_text(text)
