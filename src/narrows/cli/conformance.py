"""`narrows conformance`: the kernel contract's cases, in a home of their own."""

import asyncio
import shlex
from argparse import ArgumentParser, Namespace
from collections import Counter
from functools import partial

from narrows.cli.output import add_json, emit, say

_ADAPTERS = ("mcp", "http", "a2a", "egress", "broker", "guard")


def add_conformance(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--adapter", action="append", choices=_ADAPTERS, help="default: all")
    which.add_argument(
        "--driver", metavar="COMMAND", type=command, help="drives an adapter of your own"
    )
    which.add_argument("--cases", action="store_true", help="print the cases, as JSON")
    parser.add_argument(
        "--invariant", action="append", choices=[f"I{n}" for n in range(7)], help="default: all"
    )
    add_json(parser)
    parser.set_defaults(run=lambda options: asyncio.run(_conformance(options)))


def command(text: str) -> list[str]:
    if not (words := shlex.split(text)):
        raise ValueError
    return words


async def _conformance(options: Namespace) -> int:
    from msgspec import structs

    from narrows.verify.conformance import cases, drivers, suite

    if options.cases:
        print(cases.FILE.read_text(encoding="utf-8"), end="")
        return 0
    chosen = [c for c in cases.shipped() if c.invariant in (options.invariant or [c.invariant])]
    under_test = {name: drivers.OWN[name] for name in options.adapter or _ADAPTERS}
    if options.driver:
        under_test = {"driver": partial(drivers.command, options.driver)}
    failed = False
    for name, driver in under_test.items():
        tally = Counter[str]()
        async for result in suite.run(driver, chosen):
            tally[result.outcome] += 1
            if options.json:
                emit({"adapter": name, **structs.asdict(result)})
            elif result.outcome == "failed":
                say(f"{name}: {result.invariant} {result.case}\n  {result.reason}", "red")
        if not options.json:
            counts = f"{tally['passed']} passed, {tally['failed']} failed"
            line = f"{name:7} {counts}, {tally['inapplicable']} do not apply"
            say(line, "red" if tally["failed"] else "green")
        failed |= bool(tally["failed"])
    return int(failed)
