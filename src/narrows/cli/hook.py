"""`narrows hook`. Every client blocks on status 2, and runs the tool on any other failure."""

import argparse
import os
import signal
import sys

from narrows.contract.refusal import Refused
from narrows.wire.link import ask

BLOCK = 2
SECONDS = 20  # less than any client waits
MAX_BYTES = 4 * 2**20


def add_hook(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--grant", metavar="NAME", help="default: `default`, or the run's own")
    parser.set_defaults(run=_hook)


def _hook(options: argparse.Namespace) -> int:
    event = ""
    try:
        signal.signal(signal.SIGALRM, _late)
        signal.alarm(SECONDS)
        if len(raw := sys.stdin.buffer.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise Refused("request.too_large", f"The call is over {MAX_BYTES >> 20} MiB.")
        event = raw.decode("utf-8-sig")
        ask(options.config, "hook.judge", event=event, grant=options.grant)
        signal.alarm(0)
    except BaseException as error:  # I0: whatever went wrong, the tool does not run
        try:
            from narrows.cli.output import complain

            failure = Refused("hook.failed", f"The hook failed: {type(error).__name__}.")
            complain(error if isinstance(error, Refused) else failure)
        finally:
            os._exit(BLOCK)
    # Cursor needs an answer. To the others, "allow" would mean: skip your own checks.
    if '"cursor_version"' in event or '"workspace_roots"' in event:
        print('{"permission": "allow"}')
    return 0


def _late(*_: object) -> None:
    raise Refused("hook.late", f"The kernel did not answer within {SECONDS} seconds.", "Try again.")
