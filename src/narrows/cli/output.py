"""What commands print and ask. Nothing reaches a terminal that could act on it."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from narrows.cli.main import add_config
from narrows.contract.refusal import Refused
from narrows.wire.visible import visible

_COLOURS = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", default=argparse.SUPPRESS, help="print one object a line"
    )


def subcommand(
    group: Any, name: str, job: str, run: Callable[[argparse.Namespace], int | None]
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = group.add_parser(name, help=job, description=f"{job}.")
    parser.set_defaults(run=run)
    add_config(parser)
    add_json(parser)
    return parser


def say(text: str = "", colour: str = "", *, to: TextIO | None = None) -> None:
    to, text = to or sys.stdout, visible(text, lines=True)
    if colour and to.isatty() and not os.environ.get("NO_COLOR"):
        text = f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"
    print(text, file=to, flush=True)


def emit(item: object) -> None:
    print(json.dumps(item), flush=True)


def report(options: argparse.Namespace, item: object, sentence: str) -> None:
    if options.json:
        emit(item)
    else:
        say(sentence)


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(head), *([visible(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


@contextmanager
def progress(doing: str) -> Iterator[None]:
    """On a terminal, counts the seconds of work that prints nothing, and then leaves no trace."""
    if not sys.stderr.isatty():
        yield
        return
    from threading import Event, Thread

    def count() -> None:
        seconds, line = 0, ""
        while not done.wait(1):
            line = f"{doing}... {(seconds := seconds + 1)} s"
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=sys.stderr, flush=True)

    done, counter = Event(), Thread(target=count, daemon=True)
    counter.start()
    try:
        yield
    finally:
        done.set()
        counter.join()


def complain(refusal: Refused) -> None:
    say(f"narrows: {refusal.reason}", "red", to=sys.stderr)
    if refusal.remedy:
        say(refusal.remedy, to=sys.stderr)


def confirm(question: str, *, yes: bool) -> None:
    """Returns only if the person, or `--yes`, agrees."""
    if yes:
        return
    if not sys.stdin.isatty():
        reason = f"There is no terminal to ask: {question}"
        raise Refused("confirm.needed", reason, "Add --yes to agree.")
    say(f"{question} [y/N]", "bold", to=sys.stderr)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Refused("confirm.declined", "Nothing was changed.")
