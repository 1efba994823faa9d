"""Whether a task's 100,000th call costs what its first did.

Each round reads a class, makes a target, writes to it in a labelled folder, and is refused a call
to a destination. Times are CPU time of the whole call path, with a server that answers at once.
"""

import argparse
import asyncio
import time
from contextlib import suppress
from itertools import count
from statistics import median
from tempfile import TemporaryDirectory

from narrows.config.compile import bundle_from_text
from narrows.contract.refusal import Escalated
from narrows.verify.replay import TENANT, scratch_kernel
from narrows.wire.upstream import Reply

CONFIG = """
[servers.notes]
command = ["notes"]
write = ["."]
tools.read = { risk = "R1", readonly = true, returns = { class = "finance" } }
tools.create = { risk = "R1", returns = { creates = { id = "id" } } }
tools.edit = { risk = "R1", args = { id = "id" } }

[servers.search]
url = "https://search.example.com"
tools.find = { risk = "R0", readonly = true, args = { text = "content" } }

[grants.default]
budget.calls = 1_000_000_000
allow."*" = {}
"""
WINDOW = 500  # rounds


async def main(calls):
    ids = count()

    async def answer(cleared):
        return Reply(data={"id": f"n-{next(ids)}"})

    with TemporaryDirectory() as folder:
        async with scratch_kernel() as kernel:
            await kernel.publish(bundle_from_text(CONFIG, folder=folder, tenant=TENANT))
            task = await kernel.broker.start(TENANT, "default", "agent", "operator")

            async def call(action, **arguments):
                return await kernel.point.call(task, action, arguments, answer, wait=False)

            spent = []
            for _ in range(calls // 4):
                began = time.process_time()
                await call("notes.read")
                await call("notes.edit", id=(await call("notes.create")).data["id"])
                with suppress(Escalated):
                    await call("search.find", text="figures")
                    raise SystemExit("finance reached the search server")
                spent.append((time.process_time() - began) / 4 * 1e6)
                await asyncio.sleep(0)
    for name, window in (("first", spent[:WINDOW]), ("last", spent[-WINDOW:])):
        print(f"{name} {4 * len(window):,} of {calls:,} calls: {median(window):.0f} µs a call")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    asyncio.run(main(parser.parse_args().calls))
