"""The network of a server while `apply` asks for its tools. No task or signed bundle has it yet.

So a kernel of its own, which knows only that server's rules, decides each of its connections.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import tomlkit
from msgspec.structs import replace

from narrows.app.exits import Exits
from narrows.app.kernel import Kernel
from narrows.app.premises import read_premises
from narrows.audit.record import Record
from narrows.config.compile import bundle_from_text
from narrows.contract.bundle import OPERATOR, Bundle
from narrows.contract.lease import STOP


@asynccontextmanager
async def trial_exits(kernel: Kernel, bundle: Bundle, name: str) -> AsyncIterator[Exits | None]:
    """None if it has folders, as their labels are not known there, or if it is revoked (I5)."""
    server = bundle.servers[name]
    denied = await kernel.broker.revocations.denied(bundle.tenant, kernel.clock.now())
    if server.read or server.write or denied & {STOP, f"server:{name}"}:
        yield None
        return

    table = {"command": [name], "network": list(server.network), "tools": {"start": {}}}
    config = {
        "servers": {name: table},
        "grants": {"default": {"allow": {f"{name}.start": {}}}},
        "network": {"private": list(bundle.network.private)},
    }
    rules = bundle_from_text(tomlkit.dumps(config), folder=bundle.folder, tenant=bundle.tenant)
    records: list[Record] = []
    with TemporaryDirectory(prefix="trial-", dir=kernel.home) as home:
        async with Kernel(Path(home), premises=read_premises({}, fleet=False)) as own:
            own.log.listeners.append(records.append)
            await own.publish(rules)
            task = await own.broker.start(bundle.tenant, "default", "apply", OPERATOR)
            exits = Exits(own, rules, task, name)
            try:
                yield exits
            finally:
                await exits.close()
    for record in records:
        if record.kind == "decision":
            await kernel.log.write(replace(record, task="", links=(), bundle=0))
