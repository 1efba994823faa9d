"""`narrows eval NAME` is set up by `add_NAME(parser)` in its module, as a command is."""

from argparse import ArgumentParser
from importlib import import_module

from narrows.cli.main import add_config
from narrows.cli.output import add_json

# Every module here is imported for any of them, so each leaves heavy imports to its `run`.
EVALUATIONS = {
    "agentdojo": ("eval_calls", "Run AgentDojo with a model that obeys every attacker"),
    "replay": ("eval_calls", "Try a config on recorded tool calls, before you apply it"),
    "revocation": ("eval_revocation", "Measure how long a revocation takes to land"),
}


def add_eval(parser: ArgumentParser) -> None:
    group = parser.add_subparsers(required=True, metavar="WHAT")
    for name, (module, job) in EVALUATIONS.items():
        one = group.add_parser(name, help=job, description=f"{job}.")
        add_config(one)
        add_json(one)
        getattr(import_module(f"narrows.cli.{module}"), f"add_{name}")(one)
