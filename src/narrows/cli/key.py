"""`narrows key`: the kernel's signing keys."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from narrows.cli.output import emit, report, subcommand, table
from narrows.contract.refusal import Refused
from narrows.wire.link import ask

_NEXT = {
    "root": "Give every holder its id as a pin, and then revoke the old root.",
    "bundle": "Run `narrows apply`; the old key retires a day after that.",
    "broker": "The old key retires once nothing that it signed can be live.",
    "svid": "The old key retires once nothing that it signed can be live.",
    "log": "The old key keeps verifying what it signed.",
}


def add_key(parser: ArgumentParser) -> None:
    group = parser.add_subparsers(required=True, metavar="ACTION")
    subcommand(group, "list", "List the signing keys, and the roots that vouch for them", _list)
    rotate = subcommand(group, "rotate", "Sign with a new key from now on", _rotate)
    rotate.add_argument("line", choices=_NEXT)
    rotate.add_argument("--uri", default="", help="of a key in an HSM or a KMS, as hsm:2?label=a")
    rotate.add_argument("--public", metavar="FILE", help="that key's public half, as PEM")


def _list(options: Namespace) -> None:
    keys = ask(options.config, "key.listed")
    if options.json:
        for key in keys:
            emit(key)
        return
    table(
        ("LINE", "ID", "STATE", "KEPT", "CREATED", "RETIRES"),
        (
            (k["line"], k["id"], k["state"], k["kept"], _when(k["created"]), _when(k["retires"]))
            for k in keys
        ),
    )


def _rotate(options: Namespace) -> None:
    line, public = options.line, ""
    if options.public:
        if options.uri in ("", "store"):
            raise Refused("key.uri", "--public does nothing by itself.", "Add --uri URI.")
        try:
            public = Path(options.public).read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise Refused("key.uri", f"{options.public} cannot be read: {error}.") from None
    id = ask(options.config, "key.rotate", line=line, uri=options.uri, public=public)
    report(options, {"line": line, "id": id}, f"The new {line} key is {id}. {_NEXT[line]}")


def _when(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds)) if seconds else ""
