import getpass
import sys
from argparse import ArgumentParser, Namespace

from narrows.cli.output import report, subcommand
from narrows.contract.refusal import Refused
from narrows.wire.link import ask


def add_secret(parser: ArgumentParser) -> None:
    group = parser.add_subparsers(required=True, metavar="{set,list,remove}")
    subcommand(group, "set", "Store one, from a prompt or standard input", _set).add_argument(
        "name"
    )
    subcommand(group, "list", "List their names", _list)
    subcommand(group, "remove", "Remove one", _remove).add_argument("name")


def _set(options: Namespace) -> None:
    value = getpass.getpass("Value: ") if sys.stdin.isatty() else sys.stdin.read().rstrip("\r\n")
    if not value:
        raise Refused("secret.empty", "The value is empty.", "Type it, or pipe it in.")
    ask(options.config, "secret.set", name=options.name, value=value)
    report(options, {"set": options.name}, f"Stored {options.name}.")


def _list(options: Namespace) -> None:
    for name in ask(options.config, "secret.listing"):
        report(options, {"name": name}, name)


def _remove(options: Namespace) -> None:
    ask(options.config, "secret.remove", name=options.name)
    report(options, {"removed": options.name}, f"Removed {options.name}.")
