"""`envsnap show`"""

import argparse
import sys

from envsnap.cli.output import print_json
from envsnap.render.document import document
from envsnap.render.markdown import markdown
from envsnap.render.terminal import print_recording
from envsnap.sources.load import load
from envsnap.text import inert


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="B", help="a bundle, a link, a pasted report, or -")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="every fact, for scripts")
    form.add_argument("--markdown", action="store_true", help="the text to paste into an issue")
    form.add_argument("--log", action="store_true", help="the command's output")


def run(arguments: argparse.Namespace) -> int:
    recording = load(arguments.source).recording
    if arguments.json:
        print_json(document(recording))
    elif arguments.markdown:
        sys.stdout.write(markdown(recording))
    elif arguments.log:
        sys.stdout.write(inert(recording.log))
    else:
        print_recording(recording)
    return 0
