from argparse import ArgumentParser, Namespace

from narrows.cli.output import report, subcommand
from narrows.wire.link import ask


def add_component(parser: ArgumentParser) -> None:
    group = parser.add_subparsers(required=True, metavar="{invite,list,remove}")
    job = "Print an invitation: at control for a broker, at a broker for a gateway"
    invite = subcommand(group, "invite", job, _invite)
    invite.add_argument("--uses", type=int, default=1, help="how many may join by it (1)")
    invite.add_argument("--minutes", type=float, default=60, help="how long it lasts (60)")
    job = "the broker is one customer's, and may name only this tenant; repeat it for more"
    invite.add_argument("--tenant", action="append", default=[], metavar="NAME", help=job)
    subcommand(group, "list", "List those that have joined", _list)
    subcommand(group, "remove", "Shut one out", _remove).add_argument("id")


def _invite(options: Namespace) -> None:
    text = ask(
        options.config,
        "component.invite",
        uses=options.uses,
        seconds=options.minutes * 60,
        tenants=options.tenant,
    )
    report(options, {"invitation": text}, text)


def _list(options: Namespace) -> None:
    for component in ask(options.config, "component.listing"):
        report(options, component, component["id"])


def _remove(options: Namespace) -> None:
    ask(options.config, "component.remove", id=options.id)
    report(options, {"removed": options.id}, f"Removed {options.id}.")
