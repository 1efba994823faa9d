"""`narrows policy test`: the config against an operator's own cases. It needs no kernel."""

import asyncio
import sys
from argparse import ArgumentParser, Namespace

from msgspec import structs

from narrows.cli.output import emit, say, subcommand
from narrows.verify import policy_cases
from narrows.wire.link import find_config
from narrows.wire.visible import visible


def add_policy(parser: ArgumentParser) -> None:
    group = parser.add_subparsers(required=True, metavar="ACTION")
    test = subcommand(group, "test", "Decide the cases in some TOML files", _test)
    test.add_argument("files", nargs="+", metavar="FILE")


def _test(options: Namespace) -> int:
    bundle, warnings = policy_cases.compiled(find_config(options.config))
    for warning in warnings:
        say(warning, "yellow", to=sys.stderr)
    results = [
        each for file in options.files for each in asyncio.run(policy_cases.run(bundle, file))
    ]
    for each in results:
        if options.json:
            emit(structs.asdict(each))
        elif each.passed:
            say(f"ok    {visible(each.name)}", "green")
        else:
            say(f"FAIL  {visible(each.name)} ({visible(each.file)})", "red")
            got = f"{each.outcome} {each.code}".strip()
            say(visible(f"      expected {each.expected}, got {got}. {each.reason}").rstrip())
    failed = sum(not each.passed for each in results)
    if not options.json:
        say(f"{len(results) - failed} passed, {failed} failed.", "bold")
    return 1 if failed else 0
