"""The real brokers and points on virtual time, over a network that a seed makes hostile.

python -m tests.fleet.simulation 10000
"""

import asyncio
import logging
import random
import selectors
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from cryptography.fernet import Fernet

from narrows.app.kernel import Kernel
from narrows.config.compile import bundle_from_text
from narrows.config.rules import delegated
from narrows.contract.grant import Asked, Budget
from narrows.contract.refusal import Refused
from narrows.store.sqlite import SQLite
from narrows.wire import roles, rpc
from narrows.wire.upstream import Reply

CALLS, DOLLARS, PAYEES = 100, 4, ["a", "b", "c"]
CONFIG = f"""
[servers.s]
url = "https://s.example.com"
tools.R0 = {{ risk = "R0", args = {{ to = "id" }} }}
tools.R1 = {{ risk = "R1", args = {{ to = "id" }} }}
tools.R2 = {{ risk = "R2", args = {{ to = "id", amount = "money" }} }}
tools.ask = {{ risk = "R2", args = {{ to = "id" }} }}
[grants.g]
budget = {{ calls = {CALLS}, spend = "{DOLLARS} USD" }}
delegate = 2
allow."s.R*" = {{ id = ["a", "b"], money = {{ max = "1 USD" }} }}
ask."s.ask" = {{ to = ["a", "b"] }}
"""
SEAL = Fernet(Fernet.generate_key())


class Violation(AssertionError):
    pass


class VirtualLoop(asyncio.SelectorEventLoop):
    """Instead of sleeping until its next timer, it is there at once."""

    def __init__(self):
        self._now = 1000.0
        loop = self

        class Selector(selectors.SelectSelector):
            def select(self, timeout=None):
                loop._now += timeout
                return []

        super().__init__(Selector())

    def time(self):
        return self._now


class Clock:
    jump = 0.0

    def steady(self):
        return asyncio.get_running_loop().time()

    def now(self):
        return 1_800_000_000 + self.steady() + self.jump


@cache
def bundle():
    schemas = {name: {"name": name, "inputSchema": {}} for name in ("R0", "R1", "R2", "ask")}
    return bundle_from_text(CONFIG, folder="/", tenant="t", definitions={"s": schemas})


class Schedule:
    def __init__(self, seed, folder):
        self.chance, self.folder = random.Random(seed), folder
        self.store = SQLite(Path(":memory:"))
        self.store.shared = True
        self.cut, self.old_leases, self.faults = set(), [], []
        self.calls, self.scopes, self.revoked = {0: set(), 1: set()}, {}, {}
        self.effects, self.approved = [], Counter()
        self.disks = [SQLite(Path(":memory:")) for _ in range(2)]

    async def run(self):
        self.brokers = [self.new_broker(n) for n in range(2)]
        await self.brokers[0].publish(bundle())
        self.gateways = [self.new_gateway(n) for n in range(2)]
        root = await self.brokers[0].broker.start("t", "g", "agent", "operator")
        self.tasks, self.scopes[root.id] = [root], {"a", "b"}
        steps = {
            self.call: 30,
            self.burst: 4,
            self.approve: 8,
            self.delegate: 5,
            self.revoke: 1,
            self.partition: 3,
            self.outlast: 1,
            self.crash: 2,
            self.jump: 1,
            self.wait: 6,
        }
        for step in self.chance.choices(list(steps), list(steps.values()), k=40):
            with suppress(Refused):
                await step(self.chance.randrange(2))
            await asyncio.sleep(self.chance.choice([0, 0.01, 1]))
        await asyncio.sleep(20)
        for kernel in self.gateways + self.brokers:
            await kernel.point.close()
        self.judge()

    def new_broker(self, n):
        return Kernel(self.folder / f"b{n}", Clock(), self.store, seal=SEAL, name=f"b{n}")

    def new_gateway(self, n):
        broker = rpc.client(roles.Broker, partial(self.send, n, roles.Broker, "broker"))
        control = rpc.client(roles.Control, partial(self.send, n, roles.Control, "control"))
        home = self.folder / f"g{n}"
        return Kernel(
            home, Clock(), self.disks[n], seal=SEAL, role="gateway", control=control, broker=broker
        )

    async def send(self, gateway, protocol, role, name, body):
        await self.travel(gateway, name)
        if gateway in self.cut and name == "lease":
            return self.chance.choice(self.old_leases)
        kernel = self.chance.choice(self.brokers)
        answer = await rpc.serve(protocol, getattr(kernel, role), name, body)
        if name == "lease":
            self.old_leases.append(answer)
        await self.travel(gateway, name)
        return answer

    async def travel(self, gateway, name):
        """Whoever cuts a gateway off may answer it with old leases, and the public keys."""
        await asyncio.sleep(self.chance.choice([0, 0, 0, 0.001, 0.05, 1]))
        replaying = self.old_leases and name in ("lease", "keys") and self.replays
        if (gateway in self.cut and not replaying) or self.chance.random() < 0.02:
            raise roles.Unreachable("kernel.broker_unreachable", "The link is cut.")

    replays = False

    async def call(self, n, tool=None, task=None):
        task = task or self.chance.choice(self.tasks)
        tool = tool or self.chance.choice(["R0", "R0", "R1", "R2", "ask", "ask"])
        arguments = {"to": self.chance.choice(PAYEES[: self.chance.randint(1, 3)])}
        arguments |= {"amount": "1 USD"} if tool == "R2" else {}

        async def calling():
            with suppress(Refused):
                await self.gateways[n].point.call(
                    task, f"s.{tool}", arguments, self.serve, wait=False
                )

        self.calls[n].add(asyncio.create_task(calling()))

    async def burst(self, n):
        tool = self.chance.choice(["R0", "R2", "ask"])
        for _ in range(self.chance.choice([4, 40]) if tool == "R0" else 4):
            await self.call(self.chance.randrange(2), tool)
            await asyncio.sleep(0.2 if tool == "R0" else 0)

    async def serve(self, cleared):
        now = asyncio.get_running_loop().time()
        self.effects.append((cleared.task, cleared.tool, cleared.arguments["to"], now))
        await asyncio.sleep(self.chance.choice([0, 0.5]))
        return Reply(data="ok")

    async def approve(self, n):
        broker = self.brokers[n].broker
        for entry in await broker.intents.pending("t"):
            request = entry.pending.request
            if request.action == "s.ask" and await self.store.one(
                "INSERT INTO approvals VALUES ($1, $1, 'operator', $2, $3)"
                " ON CONFLICT DO NOTHING RETURNING id",
                entry.intent.id,
                request.hash,
                entry.expires,
            ):
                self.approved[request.task, request.arguments["to"]] += 1

    async def delegate(self, n):
        parent, kernel = self.chance.choice(self.tasks), self.brokers[n]
        payees = self.chance.sample(PAYEES, self.chance.randint(1, 3))
        allow = delegated(bundle(), {"s.*": {"id": payees}})
        budget = Budget(
            calls=self.chance.choice([10, 45, 200]),
            requests=0,
            tokens=0,
            bytes=0,
            spend={"USD": self.chance.choice([100, 300])},
        )
        asked = Asked(allow=allow, budget=budget, depth=self.chance.randrange(3))
        child = await kernel.broker.tasks.delegate(await kernel.bundles.current("t"), parent, asked)
        self.tasks.append(child)
        self.scopes[child.id] = self.scopes[parent.id] & set(payees)

    async def revoke(self, n):
        task = self.chance.choice(self.tasks)
        kind, id = self.chance.choice([("task", task.id)] * 3 + [("grant", "g"), ("server", "s")])
        await self.brokers[n].broker.revoke("t", kind, id)
        self.revoked.setdefault(f"{kind}:{id}", asyncio.get_running_loop().time())

    async def partition(self, n):
        self.cut ^= {n}
        self.replays = self.chance.random() < 0.5

    async def outlast(self, n):
        """The worst case for I5: cut off with a fresh slice, and revoked straight after."""
        task = self.tasks[0]
        await self.call(n, "R0", task)
        await asyncio.sleep(3)
        self.cut.add(n)
        await self.revoke(n)
        await asyncio.sleep(self.chance.choice([50, 80, 96, 150]))
        await self.call(n, "R0", task)

    async def crash(self, n):
        """A process loses its memory, and a gateway its calls, at whatever point they are."""
        if self.chance.random() < 0.5:
            self.brokers[n] = self.new_broker(n)
            return
        await self.gateways[n].point.close()
        for call in self.calls[n]:
            call.cancel()
        await asyncio.gather(*self.calls[n], return_exceptions=True)
        await self.gateways[n].point.close()
        self.gateways[n] = self.new_gateway(n)

    async def jump(self, n):
        kernel = self.chance.choice([self.brokers[n], self.gateways[n]])
        kernel.clock.jump = self.chance.choice([-3600, -4, 0, 4, 3600])

    async def wait(self, n):
        await asyncio.sleep(self.chance.choice([5, 20, 50]))

    def judge(self):
        timing, used = bundle().timing, Counter()
        for task, tool, payee, when in self.effects:
            if tool.name == "ask":
                used[task.id, payee] += 1
            elif payee not in self.scopes[task.id] or len(task.ancestors) > 2:
                raise Violation(f"I2: {task.id} reached {payee}")
            for name in (*task.names, "server:s"):
                if when > self.revoked.get(name, when) + timing.bound(tool.risk):
                    raise Violation(f"I5: {tool.risk}, {when - self.revoked[name]:.0f} s late")
        if used - self.approved:
            raise Violation(f"I4: {used - self.approved} had no approval of their own")
        payments = sum(tool.name == "R2" for _, tool, _, _ in self.effects)
        if len(self.effects) > CALLS or payments > DOLLARS:
            raise Violation(f"I6: {len(self.effects)} calls, {payments} dollars")


def simulate(seeds):
    """Counts what got through, so that a run in which nothing happens cannot pass."""
    seen = Counter()
    for seed in seeds:
        with (
            tempfile.TemporaryDirectory() as folder,
            asyncio.Runner(loop_factory=VirtualLoop) as run,
        ):
            schedule = Schedule(seed, Path(folder))
            try:
                run.run(schedule.run())
            except Violation as violation:
                raise Violation(f"{violation} (seed {seed})") from None
        seen.update(tool.name for _, tool, _, _ in schedule.effects)
        seen.update(children=len(schedule.tasks) - 1, revocations=len(schedule.revoked))
    return seen


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print("No violation. What happened:", dict(simulate(range(int(sys.argv[1])))))
