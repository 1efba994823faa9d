"""`narrows review`: what a sandbox left that the host would run, or that both sides changed."""

import argparse
import os
from pathlib import Path

from narrows.cli.output import add_json, emit, report, say, subcommand, table
from narrows.contract.refusal import Refused
from narrows.sandbox.workspace import recover, review, state_dir
from narrows.sandbox.workspace.held import Shelf
from narrows.wire.home import SANDBOX_SOCKET, home
from narrows.wire.link import find_config
from narrows.wire.visible import visible


def add_review(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    parser.set_defaults(run=_list)
    group = parser.add_subparsers(metavar="ACTION")
    show = subcommand(group, "show", "Show what accepting would change", _show)
    show.add_argument("ids", nargs="*", metavar="ID", help="default: all")
    accept = subcommand(group, "accept", "Make a held change in the real folder", _accept)
    accept.add_argument("ids", nargs="+", metavar="ID")
    discard = subcommand(group, "discard", "Throw a held change away", _discard)
    which = discard.add_mutually_exclusive_group(required=True)
    which.add_argument("ids", nargs="*", default=[], metavar="ID")
    which.add_argument("--all", action="store_true")


def _chosen(options: argparse.Namespace) -> tuple[Shelf, list[review.Item]]:
    if os.path.exists(SANDBOX_SOCKET):
        reason = "A sandbox cannot review its own changes."
        raise Refused("review.inside", reason, "Run `narrows review` in another terminal.")
    config = Path(find_config(options.config))
    state = state_dir(Path(home()), config.parent)
    if not (state.exists() or config.exists()):
        remedy = "Run this in the project's folder, or name its narrows.toml with --config."
        raise Refused("review.project", f"There is no {config}.", remedy)
    os.makedirs(home(), mode=0o700, exist_ok=True)
    recover(state)
    shelf = Shelf(state)
    items = {item.id: item for item in review.pending(shelf)}
    asked = dict.fromkeys(getattr(options, "ids", None) or items)
    if unknown := [name for name in asked if name not in items]:
        raise Refused(
            "review.unknown",
            f"Nothing is held under the id {unknown[0]}. An id changes when either side does.",
            "Run `narrows review` for the current ids, and look again.",
        )
    return shelf, [items[name] for name in asked]


def _name(item: review.Item) -> str:
    return item.name.removeprefix(f"{os.getcwd()}/")


def _summary(item: review.Item) -> dict[str, object]:
    return {"id": item.id, "name": item.name, "reason": item.reason, "changes": len(item.changes)}


def _list(options: argparse.Namespace) -> None:
    shelf, items = _chosen(options)
    if options.json:
        for item in items:
            emit(_summary(item))
    elif items:
        table(("ID", "CHANGE", "HELD BECAUSE"), ((i.id, _name(i), i.reason) for i in items))
        say("\nNext: `narrows review show ID`, then `accept ID` or `discard ID`.")
    else:
        say("Nothing is held for review.")
    for kept in sorted(shelf.folder.parent.glob("kept/*")):
        report(options, {"kept": str(kept)}, f"Work that could not be carried over is in {kept}.")


def _show(options: argparse.Namespace) -> None:
    shelf, items = _chosen(options)
    for item in items:
        lines = review.difference(shelf, item)
        if options.json:
            emit(_summary(item) | {"difference": list(lines)})
            continue
        # A line break in a file's name must not start a line of its own.
        print(visible(f"{item.id}  {_name(item)}: {item.reason}"))
        for line in lines:
            print("   ", "\t".join(map(visible, line.split("\t"))))


def _accept(options: argparse.Namespace) -> None:
    shelf, items = _chosen(options)
    for item in items:
        notes = review.accept(shelf, item)
        sentence = " ".join([f"Accepted {_name(item)}.", *notes])
        report(options, {"accepted": item.id, "notes": notes}, sentence)


def _discard(options: argparse.Namespace) -> None:
    shelf, items = _chosen(options)
    for item in items:
        review.discard(shelf, item)
        report(options, {"discarded": item.id}, f"Discarded {_name(item)}.")
