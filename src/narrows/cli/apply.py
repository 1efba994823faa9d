"""`narrows apply`."""

import argparse
import os
import sys
from typing import Any

from narrows.cli import output
from narrows.wire.link import Link, find_config

_QUESTIONS = {"start": "Install, start or contact these?", "sign": "Apply these changes?"}
_COLOURS = {"widens": "yellow", "narrows": "green", "changes": "bold"}


def add_apply(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--yes", "-y", action="store_true", help="agree without being asked")
    output.add_json(parser)
    parser.set_defaults(run=_run)


def _run(options: argparse.Namespace) -> None:
    apply(options.config, yes=options.yes, json=options.json)


def apply(config: str | None, *, yes: bool, json: bool = False, quiet: bool = False) -> int:
    """Returns the version of the bundle in force. With `quiet`, only warnings are shown."""
    environ = {name: value for name, value in os.environ.items() if (name + value).isprintable()}
    link = Link(config, "apply.apply", config=find_config(config), environ=environ)
    told: set[str] = set()
    while question := _next_question(link):
        for change in () if quiet and yes else question["changes"]:
            if json:
                output.emit({"step": question["step"], **change})
            else:
                _show(change)
        _warn(question["warnings"], told)
        output.confirm(_QUESTIONS[question["step"]], yes=yes)
        link.send(True)
    applied = link.result()
    _warn(applied["warnings"], told)
    version = int(applied["version"])
    if json:
        output.emit(applied)
    elif not quiet:
        done = "Applied" if applied["signed"] else "Nothing has changed"
        output.say(f"{done}: bundle {version} is in force.")
    return version


def _next_question(link: Link) -> Any:
    with output.progress("Checking the config and its servers"):
        return next(iter(link), None)


def _show(change: dict[str, Any]) -> None:
    output.say(f"{change['direction']:8}{change['subject']}", _COLOURS[change["direction"]])
    for line in change["details"]:
        output.say(f"{'':10}{line}")


def _warn(warnings: list[str], told: set[str]) -> None:
    for warning in warnings:
        if warning not in told:
            output.say(f"warning: {warning}", "yellow", to=sys.stderr)
    told.update(warnings)
