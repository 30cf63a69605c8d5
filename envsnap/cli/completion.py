"""`envsnap completion`"""

import argparse

import shtab

from envsnap.cli.main import COMMANDS, build_parser


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)


def run(arguments: argparse.Namespace) -> int:
    print(shtab.complete(build_parser(list(COMMANDS)), arguments.shell))
    return 0
