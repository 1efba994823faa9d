"""`narrows resource`: the credential with which an API's Guard asks the kernel."""

import argparse

from narrows.cli.output import report, subcommand
from narrows.wire import link


def add_resource(parser: argparse.ArgumentParser) -> None:
    group = parser.add_subparsers(required=True, metavar="ACTION")
    for name, job, run in (
        ("add", "Print a new credential, as the environment that Guard reads", _add),
        ("remove", "End all of a server's credentials", _remove),
    ):
        subcommand(group, name, job, run).add_argument("server", metavar="SERVER")


def _add(options: argparse.Namespace) -> None:
    made = link.ask(options.config, "resource.add", server=options.server)
    lines = f"NARROWS_ISSUER={made['issuer']}\nNARROWS_RESOURCE_CREDENTIAL={made['credential']}"
    report(options, made, lines)


def _remove(options: argparse.Namespace) -> None:
    removed = link.ask(options.config, "resource.remove", server=options.server)
    report(options, {"removed": removed}, f"Credentials ended: {removed}.")
