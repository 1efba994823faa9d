import os
from argparse import ArgumentParser, Namespace

from narrows.cli.approvals import ask_passphrase
from narrows.cli.output import confirm, emit, report, say, subcommand, table
from narrows.wire.link import ask
from narrows.wire.visible import visible


def add_label(parser: ArgumentParser) -> None:
    group = parser.add_subparsers(required=True, metavar="ACTION")
    subcommand(group, "list", "List the classes on each folder and memory", _list)
    clear = subcommand(group, "clear", "State that one no longer holds data of a class", _clear)
    clear.add_argument("store", metavar="STORE", help="a folder, or a server that has a memory")
    clear.add_argument("name", metavar="CLASS")
    clear.add_argument("--yes", action="store_true", help="do not ask")


def _list(options: Namespace) -> None:
    labels = ask(options.config, "label.listed")
    if options.json:
        for label in labels:
            emit(label)
    elif labels:
        rows = ([each["store"], each["class"], each["owner"] or "-"] for each in labels)
        table(["STORE", "CLASS", "OWNER"], rows)
    else:
        say("No folder or memory has a label.")


def _clear(options: Namespace) -> None:
    store, name, proof = options.store, options.name, None
    if os.path.isabs(store) or all(
        x["store"] != store for x in ask(options.config, "label.listed")
    ):
        store = os.path.realpath(store)
    which, what = {"store": store, "name": name}, visible(f"{name} from {store}")
    if key := ask(options.config, "label.signer", **which):
        import msgspec

        from narrows.broker.approvals.ceremony import Ceremony
        from narrows.broker.approvals.terminal import TerminalKey

        passphrase = ask_passphrase(
            f"Clear {what}? Passphrase, if {visible(key['person'])} approves: "
        )
        unlocked = TerminalKey.unlock(key["locked"], passphrase)
        ceremony = msgspec.convert(ask(options.config, "label.begin", **which), Ceremony)
        proof = msgspec.to_builtins(unlocked.prove(ceremony))
    else:
        confirm(f"Clear {what}? Any such data still there can then leave.", yes=options.yes)
    ask(options.config, "label.clear", proof=proof, **which)
    report(options, {"store": store, "cleared": name}, f"Cleared {what}.")
