"""The `narrows` command. Only the module of the command that was typed is imported.

A command NAME is set up by `add_NAME(parser)` in its module, which sets the default `run`.
"""

import argparse
import io
import os
import sys
from importlib import import_module

from narrows import __version__
from narrows.contract.refusal import Refused

COMMANDS = {
    "demo": ("demo", "Watch the kernel stop a fraudulent payment"),
    "init": ("init", "Write narrows.toml from your MCP clients, and point them at narrows"),
    "apply": ("apply", "Check narrows.toml, show what it widens, and sign it"),
    "run": ("run", "Run an agent in a sandbox whose only way out is the kernel"),
    "mcp": ("mcp", "The MCP gateway, on standard input and output"),
    "serve": ("serve", "The gateway, the console and the APIs, over HTTP"),
    "console": ("console", "Open the console in a browser"),
    "task": ("task", "Start, list, renew or end tasks"),
    "pending": ("approvals", "List the calls that wait for approval"),
    "approve": ("approvals", "Approve a call"),
    "reject": ("approvals", "Reject a call"),
    "enrol": ("approvals", "Give a person a way to approve"),
    "review": ("review", "List, show, accept or discard what a sandbox left for review"),
    "revoke": ("revoke", "Revoke a task, grant, agent, server, key or policy"),
    "stop": ("revoke", "Refuse every call, at once"),
    "resume": ("revoke", "Lift a stop"),
    "log": ("log", "Read, verify or export the log"),
    "explain": ("log", "Tell the story of one decision"),
    "check": ("check", "Decide a call without making it"),
    "reach": ("check", "Show the worst that a task can do with no approval"),
    "label": ("label", "List or clear the classes that stay on folders and memory"),
    "eval": ("eval", "Measure the kernel: AgentDojo, recorded calls, revocation"),
    "secret": ("secret", "Set, list or remove upstream credentials"),
    "resource": ("resource", "Give your own API a credential for checking artifacts"),
    "login": ("login", "Sign in to a hosted MCP server"),
    "agent": ("agent", "List agents, or make a join token for one"),
    "doctor": ("doctor", "Report what is exposed, and how to mend it"),
    "policy": ("policy", "Run your own policy cases"),
    "model": ("model", "Verify a model's files, or write their bill of materials"),
    "key": ("key", "List or rotate signing keys"),
    "component": ("component", "Admit a gateway or a broker to the fleet"),
    "conformance": ("conformance", "Hold enforcement points to the kernel contract"),
    "status": ("status", "Show the kernel's state"),
    "shutdown": ("status", "End the local kernel"),
    "hook": ("hook", "Answer a coding agent's pre-tool hook"),
    "completion": ("completion", "Print a script that completes these commands in your shell"),
}


def main(words: list[str] | None = None) -> int:
    """0 is success, 1 a refusal or a failed check, and 2 a mistake on the command line."""
    words = sys.argv[1:] if words is None else words
    if isinstance(sys.stdout, io.TextIOWrapper):  # a locale may lack some of a user's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = _parse(words)
        return int(options.run(options) or 0)
    except Refused as refusal:
        from narrows.cli.output import complain

        complain(refusal)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `narrows log | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _parse(words: list[str]) -> argparse.Namespace:
    width = max(map(len, COMMANDS)) + 2
    listing = "\n".join(f"  {name:{width}}{job}" for name, (_, job) in COMMANDS.items())
    top = argparse.ArgumentParser(
        prog="narrows",
        usage="narrows COMMAND [--config FILE] ...",
        description=f"Bounds what an AI agent can do.\n\ncommands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"narrows {__version__}")
    add_config(top)
    top.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    at = next((n for n, word in enumerate(words) if word in COMMANDS), len(words))
    first = top.parse_args(words[: at + 1] or ["--help"])
    defaults = argparse.Namespace(config=getattr(first, "config", None), json=False)
    return command_parser(first.command).parse_args(words[at + 1 :], defaults)


def command_parser(name: str) -> argparse.ArgumentParser:
    module, job = COMMANDS[name]
    parser = argparse.ArgumentParser(prog=f"narrows {name}", description=f"{job}.")
    add_config(parser)
    getattr(import_module(f"narrows.cli.{module}"), f"add_{name}")(parser)
    return parser


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        metavar="FILE",
        default=argparse.SUPPRESS,
        help="default: the nearest narrows.toml",
    )
