"""`python -m fuzz NAME SECONDS`, after `pip install atheris`.

An input that crashes, takes over ten seconds or exhausts memory is kept in the folder that is
printed first. `python -m fuzz NAME --input FILE` runs that input alone.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["envsnap"]):
    from fuzz.targets import TARGETS

_LIMITS = ("-timeout=10", "-rss_limit_mb=1500", "-max_len=16384")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("name", choices=TARGETS)
    parser.add_argument("seconds", type=int, nargs="?", default=600)
    parser.add_argument("--input", type=Path, help="run this one input")
    arguments = parser.parse_args()
    run, seeds = TARGETS[arguments.name]
    if arguments.input:
        run(arguments.input.read_bytes())
        return

    folder = Path(tempfile.mkdtemp(prefix=f"envsnap-fuzz-{arguments.name}-"))
    print(f"Findings go to {folder}", file=sys.stderr)
    (corpus := folder / "corpus").mkdir()
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = (f"-max_total_time={arguments.seconds}", f"-artifact_prefix={folder}/", *_LIMITS)
    atheris.Setup([sys.argv[0], *options, "-print_final_stats=1", str(corpus)], run)
    atheris.Fuzz()


main()
