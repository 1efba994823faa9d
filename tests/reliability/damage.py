"""Flips one bit at a time in a store that holds revocations and a spent budget."""

import random
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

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
    pages, tasks = (home / "narrows.db").read_bytes(), (spent, revoked)
    whole = ["revoked.server", "budget.spend", "revoked.task", "revoked.task"]
    assert await _refusals(home, pages, tasks) == whole

    rows = [b"server:notes", b"revoked{", b"spend:USD\x01\xf4", signed[-8:].encode()]
    places = [pages.index(row) + n for row in rows for n in range(len(row))]
    chance, seen = random.Random(1), Counter()
    for place in places + chance.sample(range(len(pages)), times):
        flipped = bytearray(pages)
        flipped[place] ^= 1 << chance.randrange(8)
        seen["flips"] += 1
        seen["noticed"] += await _refusals(home, flipped, tasks) != whole
    assert await _refusals(home, pages, tasks) == whole
    return seen


async def _refusals(home, pages, tasks):
    with TemporaryDirectory(dir=home.parent) as folder, suppress(Refused):
        copy = shutil.copytree(home, Path(folder, "home"))
        (copy / "narrows.db").write_bytes(pages)
        async with Kernel(copy) as kernel:
            world = World(kernel, home.parent)
            return [
                (await world.refused(task, action, **arguments)).code
                for task in tasks
                for action, arguments in CALLS.items()
            ]
    return ["store.unavailable"]
