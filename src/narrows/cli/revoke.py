import os
from argparse import ArgumentParser, Namespace

from narrows.cli.output import add_json, confirm, report
from narrows.contract.refusal import Refused
from narrows.wire.home import STOPPED, home
from narrows.wire.link import ask, connect


def add_revoke(parser: ArgumentParser) -> None:
    parser.add_argument("kind", choices=["task", "grant", "agent", "server", "key", "policy"])
    parser.add_argument("id", help="for a policy: the bundle's version, or `current`")
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--lift", action="store_true", help="let a grant, agent or server back in")
    how.add_argument("--compromised", action="store_true", help="also undo a task's effects")
    add_json(parser)
    parser.set_defaults(run=_revoke)


def add_stop(parser: ArgumentParser) -> None:
    add_json(parser)
    parser.set_defaults(run=_stop)


def add_resume(parser: ArgumentParser) -> None:
    parser.add_argument("--yes", action="store_true", help="do not ask")
    add_json(parser)
    parser.set_defaults(run=_resume)


def _revoke(options: Namespace) -> None:
    kind, id = options.kind, options.id
    if options.lift:
        ask(options.config, "revoke.lift", kind=kind, id=id)
        sentence = f"The {kind} {id} is no longer revoked. Tasks that were revoked with it stay so."
        report(options, {"lifted": kind, "id": id}, sentence)
        return
    if options.compromised and kind != "task":
        raise Refused("revoke.kind", "Only a task can be revoked as compromised.")
    revoked = ask(options.config, "revoke.add", kind=kind, id=id)
    report(options, revoked, f"Revoked the {kind} {revoked['id']}.")
    for each in ask(options.config, "revoke.undo", id=id) if options.compromised else ():
        state = "Undone" if each["state"] == "undone" else f"For a person ({each['state']})"
        report(options, each, f"{state}: {each['action']}, {each['effect']}. {each['detail']}")


def _stop(options: Namespace) -> None:
    try:
        ask(options.config, "kernel.stop")
    except Refused as refusal:
        if refusal.code not in ("store.unavailable", "kernel.start") or connect():
            raise
        # No kernel can start now. The one that next does finds the mark, which needs no block.
        open(os.path.join(home(), STOPPED), "a").close()
    sentence = "Stopped: every call in every project is refused until `narrows resume`."
    report(options, {"stopped": True}, sentence)


def _resume(options: Namespace) -> None:
    if not ask(options.config, "kernel.stopped"):
        report(options, {"stopped": False}, "narrows is not stopped.")
        return
    confirm("Let agents make calls again?", yes=options.yes)
    ask(options.config, "kernel.resume")
    report(options, {"stopped": False}, "Resumed. What was revoked stays revoked.")
