import time
from argparse import ArgumentParser, Namespace

from narrows.cli.output import emit, report, say, subcommand, table
from narrows.wire.link import ask


def add_task(parser: ArgumentParser) -> None:
    group = parser.add_subparsers(required=True, metavar="{start,list,renew,end}")
    start = subcommand(group, "start", "Start a task, and print its credential", _start)
    start.add_argument("--grant", default="default", metavar="NAME")
    start.add_argument("--agent", default="local", metavar="NAME")
    start.add_argument("--principal", metavar="PERSON", help="whom it acts for")
    listing = subcommand(group, "list", "List tasks, with what they have used", _list)
    listing.add_argument("--all", action="store_true", help="ended ones too")
    for each in (
        subcommand(group, "renew", "Refill a task's budget; it keeps its classes", _renew),
        subcommand(group, "end", "End a task and its descendants", _end),
    ):
        each.add_argument("id", nargs="?", help="default: the task that `mcp` clients share")
        each.add_argument("--grant", default="default", metavar="NAME", help="that task's grant")


def _start(options: Namespace) -> None:
    task = ask(
        options.config,
        "task.start",
        grant=options.grant,
        agent=options.agent,
        principal=options.principal,
    )
    report(
        options, task, f"Started {task['id']}. Its credential, shown once:\n{task['credential']}"
    )


def _list(options: Namespace) -> None:
    tasks = ask(options.config, "task.listing", closed=options.all)
    if options.json:
        for task in tasks:
            emit(task)
    elif not tasks:
        say("No tasks.")
    else:
        table(
            ["TASK", "GRANT", "AGENT", "STATE", "CALLS", "MINUTES LEFT", "HOLDS"],
            [
                [
                    task["id"],
                    task["grant"],
                    task["agent"],
                    task["state"] + (", shared" if task["shared"] else ""),
                    f"{task['used'].get('calls', 0)}/{task['budget'].get('calls', 0)}",
                    round(max(0, task["expires"] - time.time()) / 60),
                    ", ".join(task["classes"]),
                ]
                for task in tasks
            ],
        )


def _renew(options: Namespace) -> None:
    id = ask(options.config, "task.renew", id=options.id, grant=options.grant)
    report(options, {"renewed": id}, f"Renewed {id}.")


def _end(options: Namespace) -> None:
    id = ask(options.config, "task.end", id=options.id, grant=options.grant)
    report(options, {"ended": id}, f"Ended {id}.")
