"""Measures narrows beside its peers. With no ROW, all of them, and it rewrites the page."""

import argparse
import sys
import time
import traceback
from importlib import import_module

from benchmarks import page
from benchmarks.bench import Bench

ROWS = {
    "stdio": "stdio.small",
    "large": "stdio.large",
    "http": "served.latency",
    "throughput": "served.throughput",
    "postgres": "fleet.latency",
    "gateways": "fleet.gateways",
    "crowded": "fleet.crowded",
    "model": "proxies.model",
    "download": "proxies.download",
    "decide": "in_process.decide",
    "guard": "in_process.guard",
    "start": "commands.start",
    "commands": "commands.commands",
    "run": "commands.run",
    "size": "commands.size",
    "growth": "growth.calls",
    "messages": "served.messages",
    "history": "growth.history",
}


def main() -> int:
    """1 if a row could not be measured. A missed target is a result, not a failure."""
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--publish", action="store_true", help="put these rows on the page")
    options, failed = parser.parse_args(), False
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}: choose from {', '.join(ROWS)}")

    for name in options.rows or ROWS:
        module, function = ROWS[name].split(".")
        began, figures = time.monotonic(), []
        with Bench() as bench:
            try:
                for figure in getattr(import_module(f"benchmarks.{module}"), function)(bench):
                    figures.append(figure)
                    print("{:62}{:>14}  {:26}{:>14}{:>8}  {:7}{}".format(*figure.cells()))
            except Exception:
                failed, figures = True, []
                for log in (bench.folder / "errors", *bench.folder.glob("*/home/kernel.log")):
                    print(log.read_text()[-1500:], file=sys.stderr)
                traceback.print_exc()
        print(f"-- {name} took {time.monotonic() - began:.0f} s", flush=True)
        if options.publish or not options.rows:
            page.publish(name, figures, list(ROWS))
    return failed


if __name__ == "__main__":
    sys.exit(main())
