"""The subcommands of `narrows log` that check the log, export it, and read it back from control."""

import getpass
import json
import sys
import time
from argparse import Namespace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from narrows.cli.output import emit, progress, report, subcommand, table
from narrows.contract.refusal import Refused
from narrows.wire.home import home
from narrows.wire.link import Link, ask


def add_evidence(group: Any) -> None:
    verify = subcommand(group, "verify", "Check the log, or an exported file", _verify)
    verify.add_argument("file", nargs="?", metavar="FILE", help="needs no kernel")
    verify.add_argument(
        "--root",
        action="append",
        metavar="ID",
        help="the root to trust for FILE (default: those of exports made here)",
    )
    export = subcommand(group, "export", "Print the log's allowed fields, signed", _export)
    export.add_argument("--fields", default="", metavar="A,B", help="only these of them")
    evidence = subcommand(group, "evidence", "Print what all points have given control", _evidence)
    evidence.add_argument("--why", required=True, metavar="TEXT", help="control records this")
    evidence.add_argument("--since", type=datetime.fromisoformat, metavar="DATE")
    subcommand(group, "queries", "List who has read the evidence, and why", _queries)


def _verify(options: Namespace) -> None:
    if options.file is not None:
        _verify_file(options)
        return
    if options.root:
        raise Refused("log.file", "--root is for an exported file.", "Name the file.")
    with progress("Checking the log"):
        chains = ask(options.config, "log.verify")
    found = {
        name: sum(chain[name] for chain in chains) for name in ("records", "signed", "removed")
    }
    sentence = "The log is whole: {records} records, {signed} of them under a signed checkpoint."
    report(options, {"ok": True, **found}, sentence.format(**found) + _removed(found["removed"]))


def _verify_file(options: Namespace) -> None:
    from narrows.audit.exported import MAX_LINE, verify_export

    roots = options.root or [file.name for file in Path(home(), "roots").glob("k*")]
    try:
        with open(options.file, "rb") as file, progress("Checking the file"):
            signed = verify_export(iter(partial(file.readline, MAX_LINE), b""), roots)
    except OSError as error:
        raise Refused("log.file", f"{options.file} cannot be read: {error.strerror}.") from None
    found = {name: getattr(signed, name) for name in ("tenant", "time", "records", "removed")}
    sentence = f"The file is whole: {signed.records} records of {signed.tenant}"
    sentence += f", signed at {_when(signed.time)}.{_removed(signed.removed)}"
    report(options, {"ok": True, **found}, sentence)


def _export(options: Namespace) -> None:
    _print(Link(options.config, "log.export", fields=options.fields.replace(",", " ").split()))


def _evidence(options: Namespace) -> None:
    since = options.since.timestamp() if options.since else 0
    _print(
        Link(options.config, "log.evidence", who=getpass.getuser(), why=options.why, since=since)
    )


def _queries(options: Namespace) -> None:
    asked = ask(options.config, "log.queries")
    if options.json:
        for each in asked:
            emit(each)
        return
    rows = ((_when(a["time"]), a["query"]["who"], a["batches"], a["query"]["why"]) for a in asked)
    table(("TIME", "WHO", "BATCHES", "WHY"), rows)


def _print(link: Link) -> None:
    for lines in link:
        sys.stdout.writelines(f"{json.dumps(line)}\n" for line in lines)
    sys.stdout.flush()


def _removed(count: int) -> str:
    return f" Retention has removed {count} older ones." if count else ""


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
