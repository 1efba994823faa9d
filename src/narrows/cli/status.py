import os
from argparse import ArgumentParser, Namespace

from narrows.cli.output import add_json, emit, report, say
from narrows.wire.home import LOCK, home
from narrows.wire.link import ask, connect


def add_status(parser: ArgumentParser) -> None:
    add_json(parser)
    parser.set_defaults(run=_status)


def add_shutdown(parser: ArgumentParser) -> None:
    add_json(parser)
    parser.set_defaults(run=_shutdown)


def _status(options: Namespace) -> None:
    status = ask(options.config, "kernel.status")
    if options.json:
        emit(status)
        return
    if status["stopped"]:
        say("STOPPED: every call is refused until `narrows resume`.", "red")
    lines = {
        "kernel": f"{status['version']}, process {status['pid']}, in {status['home']}",
        "project": status["project"],
        "bundle": status["bundle"] or status["trouble"],
    }
    if status["bundle"]:
        bounds = status["revocation_seconds"].items()
        lines |= {
            "unapplied": ", ".join(status["unapplied"]),
            "servers": ", ".join(status["servers"]),
            "grants": ", ".join(status["grants"]),
            "tasks": f"{status['tasks']}, with {status['pending']} calls waiting for approval",
            "keys": ", ".join(f"{purpose} {id}" for purpose, id in status["keys"].items()),
            "revocation": "within " + ", ".join(f"{n:g} s ({risk})" for risk, n in bounds),
        }
    for name, value in (lines | {"revoked": ", ".join(status["revoked"])}).items():
        if value:
            say(f"{name:12}{value}")


def _shutdown(options: Namespace) -> None:
    import fcntl

    if connection := connect():
        connection.close()
        ask(options.config, "kernel.shutdown")
        with open(os.path.join(home(), LOCK)) as lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
    report(options, {"running": False}, "The kernel is not running.")
