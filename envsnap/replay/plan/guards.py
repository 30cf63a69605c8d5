"""The guards that only `--allow` lifts."""

from collections.abc import Iterable

from msgspec.structs import replace

from envsnap.replay.errors import Refused
from envsnap.replay.options import Guard
from envsnap.replay.row import Row

GIVES_UP: dict[Guard, str] = {
    "network": "the run can reach the network",
    "source-builds": "sdists and git sources are built, in a container",
    "index": "a package index or URL that the bundle names is used",
    "image": "an image that the bundle names is used",
    "hub-token": "your token downloads the model; the run never sees it",
    "root": "the run is root inside its container",
    "no-sandbox": "the run may have all your rights on this machine",
}


def with_allowed(rows: Iterable[Row], allow: frozenset[Guard], *, own: bool) -> tuple[Row, ...]:
    """The rows, each still needing only what is not allowed. `own`: the user captured it."""
    lifted = allow | {"no-sandbox"} if own else allow
    return (
        *(replace(row, needs=None, attention=True) if row.needs in lifted else row for row in rows),
        *(Row(f"allow.{g}", None, "allowed", GIVES_UP[g], attention=True) for g in sorted(allow)),
    )


def enforce(rows: Iterable[Row]) -> None:
    if blocked := [row for row in rows if row.needs]:
        flags = " ".join(f"--allow {guard}" for guard in sorted({str(r.needs) for r in blocked}))
        raise Refused(
            f"this replay needs {flags}: {blocked[0].why or blocked[0].field}",
            "Add that only if you trust the reporter. --yes does not imply it.",
        )
