from argparse import ArgumentParser, Namespace

from narrows.cli.output import add_json, emit, say
from narrows.wire.link import ask
from narrows.wire.visible import visible

COLOURS = {"allow": "green", "escalate": "yellow", "deny": "red"}


def add_check(parser: ArgumentParser) -> None:
    parser.add_argument("tool", help="SERVER.TOOL, or the name that clients see")
    parser.add_argument("arguments", nargs="?", default="{}", metavar="JSON")
    parser.add_argument("--grant", default="default", metavar="NAME")
    parser.add_argument("--principal", metavar="PERSON")
    parser.add_argument("--task", metavar="ID", help="as this task, with the classes that it holds")
    add_json(parser)
    parser.set_defaults(run=_check)


def add_reach(parser: ArgumentParser) -> None:
    parser.add_argument("--grant", metavar="NAME", help="default: every grant")
    add_json(parser)
    parser.set_defaults(run=_reach)


def _reach(options: Namespace) -> None:
    for grant, rows in ask(options.config, "check.reach", grant=options.grant).items():
        if options.json:
            for row in rows:
                emit(row)
            continue
        say(f"With no approval, a task of the grant {grant} can:", "bold")
        for kind, title in (("effect", "change"), ("read", "read"), ("flow", "send")):
            say(f"  {title}")
            for text in [row["text"] for row in rows if row["kind"] == kind] or ["nothing"]:
                say(f"    {visible(text)}")


def _check(options: Namespace) -> int:
    decision = ask(
        options.config,
        "check.call",
        tool=options.tool,
        arguments=options.arguments,
        grant=options.grant,
        task_id=options.task,
        principal=options.principal,
    )
    outcome = decision["outcome"]
    if options.json:
        emit(decision)
    else:
        say(
            f"{outcome} {decision['action']} ({decision['risk'] or decision['code']})",
            COLOURS[outcome],
        )
        for argument, _, text in decision["targets"]:
            say(f"  {visible(argument)} = {visible(text, exact=True)}")
        if decision["reason"]:
            say(f"  {visible(decision['reason'])}")
    return 0 if outcome == "allow" else 1
