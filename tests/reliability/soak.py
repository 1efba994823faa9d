"""The long forms of the tests beside it. `scripts/soak NAME [COUNT]` prints what it measures."""

import argparse
import asyncio
import json
import tempfile
from pathlib import Path

from tests.reliability.crashes import crash
from tests.reliability.damage import damage
from tests.reliability.disk import fill
from tests.reliability.load import many, noisy, sizes
from tests.reliability.rig import Bank

SOAKS = {  # each with its usual count
    "crashes": (lambda bank, count: [crash(bank, count)], 1000),
    "disk": (lambda bank, count: [fill(bank.folder.parent, count)], 20),
    "damage": (lambda bank, count: [asyncio.run(damage(bank.folder.parent, count))], 1000),
    "calls": (many, 1_000_000),
    "sizes": (sizes, 32),
    "noisy": (noisy, 500),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("scripts/soak")
    parser.add_argument("name", choices=SOAKS)
    parser.add_argument("count", type=int, nargs="?")
    options = parser.parse_args()
    run, count = SOAKS[options.name]
    with tempfile.TemporaryDirectory() as base, Bank(Path(base)) as bank:
        for figures in run(bank, options.count or count):
            print(json.dumps(figures), flush=True)
