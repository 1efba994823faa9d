import json
import time
from argparse import ArgumentParser, Namespace
from itertools import groupby
from typing import Any

from narrows.cli.check import COLOURS
from narrows.cli.evidence import add_evidence
from narrows.cli.output import add_json, emit, say
from narrows.wire.link import ask
from narrows.wire.visible import visible


def add_log(parser: ArgumentParser) -> None:
    parser.add_argument("--task", default="", metavar="ID")
    parser.add_argument("--refused", action="store_true", help="only denials and escalations")
    parser.add_argument("--search", default="", metavar="TEXT")
    parser.add_argument("-n", "--limit", type=int, default=1000, help="the newest N (1000)")
    parser.add_argument("--suggest", action="store_true", help="turn refusals into config lines")
    add_json(parser)
    parser.set_defaults(run=_log)
    add_evidence(parser.add_subparsers(metavar="{verify,export,evidence,queries}"))


def add_explain(parser: ArgumentParser) -> None:
    parser.add_argument("id", help="of a record or a request, or an id that a call named or made")
    add_json(parser)
    parser.set_defaults(run=_explain)


def _log(options: Namespace) -> None:
    if options.suggest:
        _suggest(options)
        return
    records = ask(
        options.config,
        "log.search",
        task=options.task,
        refused=options.refused,
        text=options.search,
        limit=options.limit,
    )
    for record in records:
        if options.json:
            emit(record)
        elif record.get("outcome") != "done":
            say(f"{_headline(record)}  {'  '.join(_particulars(record))}".rstrip(), _colour(record))
    if not records and not options.json:
        say("No records.")


def _explain(options: Namespace) -> None:
    for record in ask(options.config, "log.explain", id=options.id):
        if options.json:
            emit(record)
            continue
        say(_headline(record), _colour(record) or "bold")
        lines = _particulars(record)
        if "agent" in record:
            lines.insert(0, f"task {record['task']}: {record['agent']} for {record['principal']}")
        if "request" in record:
            lines.append(f"request {record['request']}")
        for line in lines:
            say(f"    {visible(line)}")


def _suggest(options: Namespace) -> None:
    suggestions = ask(options.config, "log.suggest", task=options.task)
    if options.json:
        for suggestion in suggestions:
            emit(suggestion)
        return
    if not suggestions:
        say("# No call has been refused, since the last `apply`, for want of a grant.")
        return
    say(
        "# The agent chose these values. Merge those that you want into narrows.toml, and apply it."
    )
    for name, group in groupby(suggestions, key=lambda suggestion: suggestion["table"]):
        say(f"\n[{name}]")
        for suggestion in group:
            say(f"{visible(suggestion['line'])}  # refused in {suggestion['refusals'][-1]}")


def _headline(record: dict[str, Any]) -> str:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record["time"]))
    what = record["outcome"] if record["kind"] in ("decision", "outcome") else record["kind"]
    if record["kind"] == "approval":
        what = record["outcome"]
    about = record.get("action") or record.get("task", "")
    return visible(f"{when}  {record['id']}  {what:8}  {about}".rstrip())


def _particulars(record: dict[str, Any]) -> list[str]:
    found = [f"{name}={visible(text, exact=True)}" for name, _, text in record.get("targets", ())]
    if "reason" in record or "code" in record:
        found.append(f"[{record.get('code', '')}] {record.get('reason', '')}".rstrip())
    for name, value in record.get("detail", {}).items():
        if value and (name != "grant" or record["kind"] != "decision"):
            found.append(f"{name}={value if isinstance(value, str) else json.dumps(value)}")
    return [visible(each) for each in found]


def _colour(record: dict[str, Any]) -> str:
    return COLOURS.get(record.get("outcome", ""), "")
