from argparse import ArgumentParser, Namespace

from narrows.cli.link import ask
from narrows.cli.output import add_json, emit, say
from narrows.contract.visible import visible

COLOURS = {"allow": "green", "escalate": "yellow", "deny": "red"}


def add_check(parser: ArgumentParser) -> None:
    parser.add_argument("tool", help="SERVER.TOOL, or the name that clients see")
    parser.add_argument("arguments", nargs="?", default="{}", metavar="JSON")
    parser.add_argument("--grant", default="default", metavar="NAME")
    parser.add_argument("--principal", metavar="PERSON")
    parser.add_argument("--task", metavar="ID", help="as this task, with the classes that it holds")
    add_json(parser)
    parser.set_defaults(run=_check)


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
