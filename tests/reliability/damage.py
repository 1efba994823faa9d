"""Flips one bit at a time in a store that refuses three calls, each for a reason of its own."""

import random
from collections import Counter
from contextlib import suppress

from narrows.app.kernel import Kernel
from narrows.contract.refusal import Refused
from tests.point.shop import PING, SEND, start
from tests.world import TENANT, World

CALLS = {"notes.ping": {}, "pay.send": {"to": "v-1", "amount": "5 USD"}}


async def damage(base, times):
    """Each byte of the rows that matter most is hit, and then `times` bytes anywhere."""
    (home := base / "damaged").mkdir()
    async with Kernel(home) as kernel:
        world = World(kernel, base)
        spent = await start(world, PING + SEND + 'budget.spend = "5 USD"')
        revoked = await world.task()
        await world.call(spent, "pay.send", **CALLS["pay.send"])
        await world.broker.revoke(TENANT, "task", revoked.id)
        await world.broker.revoke(TENANT, "server", "notes")
        signed = await kernel.control.bundle(TENANT, 1)
    whole = {file: file.read_bytes() for file in home.rglob("*") if file.is_file()}
    pages = whole[store := home / "narrows.db"]

    rows = [b"server:notes", b"revoked{", b"spend:USD\x01\xf4", signed[-8:].encode()]
    places = [pages.index(row) + n for row in rows for n in range(len(row))]
    chance, seen = random.Random(1), Counter()
    for place in places + chance.sample(range(len(pages)), times):
        for file, content in whole.items():
            file.write_bytes(content)
        flipped = bytearray(pages)
        flipped[place] ^= 1 << chance.randrange(8)
        store.write_bytes(flipped)
        seen["flips"] += 1
        seen["noticed"] += "store.unavailable" in await _refusals(home, (spent, revoked))
    return seen


async def _refusals(home, tasks):
    with suppress(Refused):
        async with Kernel(home) as kernel:
            world = World(kernel, home.parent)
            return [
                (await world.refused(task, action, **arguments)).code
                for task in tasks
                for action, arguments in CALLS.items()
            ]
    return ["store.unavailable"]
