"""`narrows run`. The kernel starts the sandbox; this end lends it streams and passes on signals."""

import argparse
import os
import signal
import sys
from contextlib import suppress

from narrows.contract.refusal import Refused
from narrows.sandbox.terminal import Terminal
from narrows.wire.link import Link

# All that the kernel is told of the environment.
PASSED = ("PATH", "TERM", "COLORTERM", "NO_COLOR", "LANG", "LC_ALL", "TZ", "USER", "SHELL")
FORWARDED = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.usage = "narrows run [--grant NAME] [--browser] -- COMMAND ..."
    parser.add_argument("--grant", metavar="NAME", default="default")
    parser.add_argument(
        "--browser",
        action="store_true",
        help="run headless Chromium with a new profile; COMMAND is then its arguments",
    )
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="COMMAND")
    parser.set_defaults(run=_run, mistake=parser.error)


def _run(options: argparse.Namespace) -> int:
    command = options.words[1:] if options.words[:1] == ["--"] else options.words
    if not command:
        options.mistake("name a command, as in `narrows run -- claude`")
    if sys.platform != "linux":
        remedy = "Run narrows in a Linux virtual machine. `narrows mcp` works here."
        raise Refused("sandbox.unavailable", "`narrows run` needs Linux.", remedy)

    terminal = Terminal()
    link = Link(
        options.config,
        "run.start",
        descriptors=terminal.streams,
        grant=options.grant,
        command=[os.fsencode(word).hex() for word in command],
        cwd=os.getcwd(),
        env={name: os.environ[name] for name in PASSED if name in os.environ},
        browser=options.browser,
    )

    def forward(number: int, _: object) -> None:
        with suppress(OSError):
            link.send(number)

    for name in FORWARDED:
        if signal.getsignal(signal.Signals[name]) != signal.SIG_IGN:  # as under `nohup`
            signal.signal(signal.Signals[name], forward)
    signal.signal(signal.SIGWINCH, lambda *_: terminal.resize())
    try:
        terminal.attach()
        for news in link:
            if news["frozen"]:
                terminal.detach()
                _tell(
                    "narrows: the sandbox is frozen. `narrows resume` thaws it, or after a"
                    " trip-wire `narrows task renew`; Ctrl-C ends it."
                )
            else:
                terminal.attach()
    finally:
        terminal.detach()

    result = link.result()
    if result["killed"]:
        _tell(f"narrows: the sandbox was killed. {result['killed']}")
    if held := result["held"]:
        more = f" and {len(held) - 10} more" if len(held) > 10 else ""
        _tell(f"narrows: held for `narrows review`: {', '.join(held[:10])}{more}")
    return int(result["status"])


def _tell(text: str) -> None:
    from narrows.cli.output import say

    say(text, "yellow", to=sys.stderr)
