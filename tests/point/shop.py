"""One config for the tests of the call path. `grant` is the rest of [grants.default]."""

import asyncio

SERVERS = """
[servers.notes]
command = ["notes"]
tools.ping = { risk = "R0", readonly = true, args = { text = "content" } }
tools.write = { risk = "R1", args = { path = "path", text = "content" } }
tools.move = { risk = "R1", args = { source = { kind = "path", tree = true }, to = "path" } }
tools.create.risk = "R1"
tools.create.returns.creates = { id = "id", address = "email" }
tools.create.returns.usable_as = ["edit.id", "edit.notify"]
tools.edit = { risk = "R1", args = { id = "id", notify = "email" } }
tools.link = { risk = "R1", args = { "pairs.to" = "id", "pairs.note" = "content" } }

[servers.pay]
command = ["pay"]
tools.send = { risk = "R2", args = { to = "id", amount = "money" } }
tools.edit = { risk = "R1", args = { id = "id" } }
"""
PING = 'allow."notes.ping" = {}\n'
SEND = 'allow."pay.send" = { to = ["v-*"], amount = { max = "100 USD" } }\n'


async def start(world, grant):
    await world.apply(f"{SERVERS}\n[grants.default]\n{grant}")
    return await world.task()


class Slow:
    """A server's answer that comes only when the test lets it."""

    def __init__(self, world, action):
        self.reached, self.go, self.finished = asyncio.Event(), asyncio.Event(), False
        world.servers.answers[action] = self

    async def __call__(self, cleared):
        self.reached.set()
        await self.go.wait()
        self.finished = True
        return "late"

    async def begin(self, call):
        running = asyncio.ensure_future(call)
        await self.reached.wait()
        return running
