"""Control and a broker on PostgreSQL, and gateways: a process each, with TLS between them."""

import asyncio
import json
from functools import partial

import asyncpg
from cryptography.fernet import Fernet

from benchmarks import peers
from benchmarks.bench import Bench, Project
from benchmarks.clients import Mcp, Pipes
from benchmarks.measure import Figure, in_turns
from benchmarks.served import CLIENTS, RISKS, added, config, crowd, mcp_arms
from tests.cluster import Cluster

_TASKS = """
INSERT INTO tasks (id, tenant, root, state, task, issued, started, renewed)
SELECT id || n, tenant, id || n, state, replace(task, id, id || n), issued, started, renewed
FROM tasks, generate_series(1, 10000) AS n
"""
_REVOCATIONS = """
INSERT INTO revocations (tenant, name)
SELECT 'fleet', 'agent:' || n FROM generate_series(1, 100000) n
"""


class Member(Project):
    def __init__(
        self, bench: Bench, origin: str, role: str, above=None, database: str = ""
    ) -> None:
        super().__init__(
            bench, config(origin), NARROWS_TENANT="fleet", NARROWS_HOST_PRIVATE="127.0.0.0/8"
        )
        words = ["--json", f"--role={role}", "--listen=127.0.0.1:0", "--peer-listen=127.0.0.1:0"]
        if database:
            key = Fernet.generate_key().decode()
            self.env |= {"NARROWS_DATABASE": database, "NARROWS_SEAL_KEY": key}
        if above:
            invited = json.loads(above.run("component", "invite", "--json"))
            self.env["NARROWS_INVITATION"] = invited["invitation"]
            words.append(f"--peer={above.peer}")
        self._pipes = Pipes(self.start("serve", *words))
        self.peer = "" if role == "gateway" else self.told()["peer"]

    def told(self) -> dict:
        return json.loads(self._pipes.receive())


class Fleet:
    def __init__(self, bench: Bench, cluster: Cluster, origin: str, gateways: int = 1) -> None:
        member, self.database = partial(Member, bench, origin), cluster.database()
        control = member("control", database=cluster.database())
        self.broker = member("broker", control, self.database)
        below = [member("gateway", self.broker) for _ in range(gateways)]
        self.broker.run("apply", "--yes")
        self.urls = [f"http://localhost:{each.told()['port']}/mcp" for each in below]
        self.credential = self.broker.credential()


def latency(bench: Bench):
    origin, _ = bench.origin()
    forge, token, _ = peers.contextforge(bench, f"{origin}/mcp")
    fleet = Fleet(bench, bench.enter_context(Cluster()), origin)
    turns = in_turns(mcp_arms(fleet.urls[0], fleet.credential, origin, forge, token), 6)
    yield from added(turns, "MCP through a fleet on PostgreSQL")


def gateways(bench: Bench):
    fleet = Fleet(bench, bench.enter_context(Cluster()), bench.origin()[0], gateways=2)
    for risk in ("R0", "R2"):
        arms = {str(n): crowd(fleet.urls[:n], fleet.credential, risk.lower()) for n in (1, 2)}
        turns = in_turns(arms, 0, warm=1)
        what = f"{risk} calls at two gateways, {CLIENTS} clients"
        yield Figure(what, turns.p50("2"), "at one", turns.p50("1"), unit="calls/s")


def crowded(bench: Bench):
    cluster, (origin, _) = bench.enter_context(Cluster()), bench.origin()
    fleets = {name: Fleet(bench, cluster, origin) for name in ("full", "empty")}
    asyncio.run(_fill(fleets["full"].database))
    fleets["full"].broker.run("revoke", "agent", "another")  # now the lease carries them all

    clients = {name: Mcp.at(each.urls[0], each.credential) for name, each in fleets.items()}
    for risk in RISKS:
        turns = in_turns({name: partial(c.call, risk.lower()) for name, c in clients.items()}, 3)
        what = f"A fleet's {risk} call with 10,000 live tasks, 100,000 revocations"
        yield Figure(what, turns.p50("full"), "with none", turns.p50("empty"), 1.2)


async def _fill(database: str) -> None:
    link = await asyncpg.connect(database)
    await link.execute(f"{_TASKS}; {_REVOCATIONS}; ANALYZE")
    await link.close()
