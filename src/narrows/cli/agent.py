"""`narrows agent`: the workloads that have an identity, and the ways to give one its own."""

import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial

from narrows.cli.output import emit, report, subcommand, table
from narrows.contract.refusal import Refused
from narrows.wire.link import ask


def add_agent(parser: ArgumentParser) -> None:
    group = parser.add_subparsers(required=True, metavar="{list,join,leave,svid,key}")
    subcommand(group, "list", "List agents and other workloads, with their SPIFFE IDs", _list)
    join = subcommand(group, "join", "Print a token with which a workload attests, once", _join)
    join.add_argument("--minutes", type=_minutes, default=60, help="to use it in; default: 60")
    leave = subcommand(group, "leave", "End all of a workload's join tokens", _leave)
    svid = subcommand(group, "svid", "Print a workload's JWT-SVID", _svid)
    svid.add_argument("--audience", default="", help="default: the URL of `narrows serve`")
    for each in (join, leave, svid):
        each.add_argument("name", type=_workload, metavar="NAME", help="an agent, or KIND/NAME")
    key = subcommand(group, "key", "Make a private key for an agent, and print its `key`", _key)
    key.add_argument("file", metavar="FILE")


def _list(options: Namespace) -> None:
    found = ask(options.config, "agent.listing")
    if options.json:
        for each in found:
            emit(each)
        return
    table(
        ["WORKLOAD", "OWNER", "TIER", "GRANTS", "SPIFFE ID"],
        [
            [
                each["workload"] + " (revoked)" * each["revoked"],
                each.get("owner", ""),
                each.get("tier", ""),
                ", ".join(each.get("grants", ())),
                each["spiffe_id"],
            ]
            for each in found
        ],
    )


def _join(options: Namespace) -> None:
    token = ask(options.config, "agent.join", workload=options.name, seconds=options.minutes * 60)
    report(options, {"workload": options.name, "join_token": token}, token)


def _leave(options: Namespace) -> None:
    ended = ask(options.config, "agent.leave", workload=options.name)
    report(options, {"ended": ended}, f"Join tokens ended: {ended}.")


def _svid(options: Namespace) -> None:
    issued = ask(options.config, "agent.svid", workload=options.name, audience=options.audience)
    report(options, issued, issued["svid"])


def _key(options: Namespace) -> None:
    from joserfc.jwk import ECKey

    key = ECKey.generate_key("P-256")
    try:
        with open(options.file, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(key.as_pem(private=True))
    except OSError as error:
        reason = f"{options.file} cannot be made: {error.strerror}."
        raise Refused("agent.key", reason, "Name a new file.") from None
    report(options, {"key": key.thumbprint()}, f'key = "{key.thumbprint()}"')


def _workload(name: str) -> str:
    return name if "/" in name else f"agent/{name}"


def _minutes(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 43_200):
        raise ArgumentTypeError("write a whole number from 1 to 43200")
    return int(text)
