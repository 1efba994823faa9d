"""`narrows completion`: a script for the shell, made from the commands' own parsers."""

from argparse import ArgumentParser, Namespace, _SubParsersAction
from collections.abc import Iterator

import shtab

from narrows.cli.main import COMMANDS, command_parser


def add_completion(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"])
    parser.set_defaults(run=_completion)


def _completion(options: Namespace) -> None:
    top = ArgumentParser(prog="narrows")
    top.add_argument("--version", action="store_true", help="show the version")
    group = top.add_subparsers()
    for name, (_, job) in COMMANDS.items():
        group.add_parser(name, help=job, parents=[command_parser(name)], add_help=False)
    for parser in parsers(top):
        for action in parser._actions:
            if action.metavar in ("FILE", "FOLDER", "PATH"):
                vars(action)["complete"] = shtab.FILE
    print(shtab.complete(top, options.shell))


def parsers(parser: ArgumentParser) -> Iterator[ArgumentParser]:
    """This one, and those of its subcommands at every depth."""
    yield parser
    for action in parser._actions:
        if isinstance(action, _SubParsersAction):
            for each in action.choices.values():
                yield from parsers(each)
