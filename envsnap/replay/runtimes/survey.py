"""What an image holds, as far as a replay needs to know. The image answers, so trust it little."""

from collections.abc import Sequence

from envsnap.model.record import Record

_SCRIPT = """
{ command -v cc || command -v gcc || command -v clang; } >/dev/null || echo no-compiler
number=0
for folder; do
  if [ -L "$folder" ] || [ -n "$(ls -A "$folder" 2>/dev/null)" ]; then echo "occupied-$number"; fi
  number=$((number + 1))
done
echo surveyed
"""
MOST_BYTES = 2**16


class Survey(Record, frozen=True):
    has_compiler: bool = True
    occupied: frozenset[str] = frozenset()  # Folders that an empty one must not cover.


def survey_command(folders: Sequence[str]) -> list[str]:
    return ["/bin/sh", "-c", _SCRIPT, "survey", *folders]


def read_survey(output: bytes, folders: Sequence[str]) -> Survey | None:
    """None if the script did not run."""
    words = set(output.decode(errors="replace").split())
    if "surveyed" not in words:
        return None
    occupied = (folder for number, folder in enumerate(folders) if f"occupied-{number}" in words)
    return Survey("no-compiler" not in words, frozenset(occupied))
