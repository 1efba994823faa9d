"""`narrows serve`: has the local kernel serve this project for as long as the command runs."""

import os
import re
import signal
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from narrows.cli.output import add_json, report
from narrows.contract.refusal import Refused
from narrows.wire.link import Link


def add_serve(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--listen", type=_address, default="localhost:8420", metavar="HOST:PORT",
        help="default: %(default)s; port 0 takes any that is free")  # fmt: skip
    add("--url", default="", help="the address that clients use, such as https://HOST")
    add("--tls-cert", type=os.path.abspath, metavar="FILE", help="the certificate chain, as PEM")
    add("--tls-key", type=os.path.abspath, metavar="FILE", help="its private key, as PEM")
    add("--behind-proxy", action="store_true", help="a proxy in front of narrows ends TLS")
    add("--workload-socket", type=os.path.abspath, metavar="PATH",
        help="a Unix socket at which agents are attested by their user id")  # fmt: skip
    add("--role", choices=["control", "broker", "gateway"], help="play one role of a fleet")
    add("--peer", action="append", default=[], metavar="URL",
        help="of a broker, for a gateway; of control, for a broker. Give each replica")  # fmt: skip
    add("--peer-listen", type=_address, default="localhost:8421", metavar="HOST:PORT",
        help="where control answers brokers, or a broker gateways (%(default)s)")  # fmt: skip
    add_json(parser)
    parser.set_defaults(run=_serve)


def listening(options: Namespace) -> dict[str, Any]:
    return {
        "host": options.listen[0],
        "port": options.listen[1],
        "url": options.url,
        "certificate": options.tls_cert or "",
        "key": options.tls_key or "",
        "proxied": options.behind_proxy,
        "workload_socket": options.workload_socket or "",
    }


def _serve(options: Namespace) -> None:
    if options.role and options.workload_socket:
        remedy = "Attest a fleet's agents by a join token, or by their cluster's token."
        raise Refused("serve.listen", "--workload-socket does not go with --role.", remedy)
    if options.role:
        from narrows.cli.role import serve_role

        serve_role(options, listening(options))
        return
    link = Link(options.config, "serve.serve", **listening(options))

    def stop(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second signal does not wait
        link.send("stop")

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    for served in link:
        way = served["provider"] or "a passkey (`narrows enrol --passkey` makes one)"
        lines = f"Serving at {served['url']}\n  MCP      {served['mcp']}"
        lines += f"\n  Console  {served['console']}\nPeople sign in with {way}."
        report(options, served, lines)


def _address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([\da-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", text, re.ASCII)
    if not found or int(found[3]) > 65535:
        raise ArgumentTypeError("write HOST:PORT, such as 127.0.0.1:8420 or [::1]:8420")
    return found[1] or found[2], int(found[3])
