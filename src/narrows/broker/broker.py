"""The broker, as points and operators see it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress

from cryptography.fernet import Fernet
from msgspec import structs

from narrows.audit.log import Log
from narrows.audit.record import Record
from narrows.broker import ledger, words
from narrows.broker.artifacts import Artifacts
from narrows.broker.authorizer import Authorizer
from narrows.broker.handles import Handles
from narrows.broker.identity.credentials import Credentials
from narrows.broker.intents import Intents
from narrows.broker.labels import Labels
from narrows.broker.records import Sources
from narrows.broker.revocations import Revocations
from narrows.broker.secrets import Secrets
from narrows.broker.settlement import Settlement
from narrows.broker.statements import Statements, changed
from narrows.broker.tasks import State, Tasks, lock
from narrows.broker.tripwire import Tripwire
from narrows.contract.bundle import Sandbox
from narrows.contract.canonical import Json, Object
from narrows.contract.lease import Lease, Revocable, Timing
from narrows.contract.published import Vouched
from narrows.contract.refusal import Refused
from narrows.contract.task import Authority, Task
from narrows.store.database import Store
from narrows.store.keyring import Keyring
from narrows.wire.bundles import Bundles
from narrows.wire.clock import Clock
from narrows.wire.credentials import Audience, Presented, Terms
from narrows.wire.roles import Hidden, Intent, Outcome, Proposal, Ruling, Settled
from narrows.wire.upstream import Reply

_DAY = 86_400  # how far back a clock may be set without an artifact counting twice


class Broker:
    def __init__(
        self, store: Store, seal: Fernet, bundles: Bundles, sources: Sources, log: Log, clock: Clock
    ) -> None:
        self.store, self._versions, self.log, self.clock = store, bundles, log, clock
        self.bundles = Statements(bundles, clock)
        self.keyring = Keyring(store, seal, "broker", clock)
        self._news = asyncio.Event()
        self.svid_keys = Keyring(store, seal, "svid", clock)
        self.credentials = Credentials(store, self.bundles, clock)
        self.secrets = Secrets(store, seal)
        self.revocations = revocations = Revocations(store)
        self.labels = labels = Labels(store)
        self.tasks = tasks = Tasks(store, revocations, labels, clock)
        self.intents = intents = Intents(store, clock)
        self.handles = Handles(store)
        self.artifacts = Artifacts(store, self.keyring, revocations, clock)
        self.authorizer = Authorizer(
            store,
            clock,
            tasks,
            revocations,
            labels,
            intents,
            self.artifacts,
            sources,
            self.bundles,
        )
        self._settlement = Settlement(store, clock, tasks, labels, intents, self.handles)
        self._tripwire = Tripwire(self)
        # I5: each is awaited with a tenant, or "*", whose lease has changed.
        self.on_change: list[Callable[[str], Awaitable[None]]] = []

    # What a point asks.

    async def keys(self, tenant: str) -> list[Object]:
        return await self.keyring.public(tenant)

    async def published(self, tenant: str, nonce: str) -> list[Vouched]:
        return await self.keyring.published(tenant, nonce)

    async def lease(self, tenant: str, nonce: str) -> str:
        now, statement = self.clock.steady(), await self.bundles.recent(tenant)
        lease = Lease(
            tenant=tenant,
            nonce=nonce,
            bundle=statement.bundle.version,
            timing=statement.bundle.timing,
            age=max(0, now - statement.asked),
            denied=await self.revocations.denied(tenant, self.clock.now()),
        )
        return await self.keyring.sign(tenant, "narrows-lease+jws", lease)

    async def news(self, tenant: str, epoch: int, seconds: float) -> int:
        with suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, 60)):
                while True:
                    woken = self._news
                    query = "SELECT epoch FROM epochs WHERE tenant IN ($1, '*')"
                    if (now := sum(n for (n,) in await self.store.all(query, tenant))) != epoch:
                        return int(now)
                    await woken.wait()
        return epoch

    async def authenticate(self, credential: str) -> Task:
        presented = Presented(credential=credential, audience="model", tenant=None)
        return (await self.credentials.authenticate(presented)).task

    async def identify(self, presented: Presented) -> Terms:
        return await self.credentials.authenticate(presented)

    async def credential(
        self, task: Task, audiences: frozenset[Audience], key: str, seconds: float, vetted: bool
    ) -> str:
        return await self.credentials.issue(
            task, audiences, key=key, seconds=seconds, vetted=vetted
        )

    async def authority(self, task: Task, at_least: int = 0) -> Authority:
        statement = await self.bundles.recent(task.tenant, at_least=at_least)
        return await self.tasks.authority(statement.bundle, task)

    async def charge(self, task: Task, meter: str, amount: int) -> float:
        authority = await self.authority(task)
        # I6: a child must not end, and give its share back, between these two steps.
        async with (
            self.store.transaction() if task.ancestors else nullcontext(self.store) as queries
        ):
            if task.ancestors:
                await lock(queries, task)
            seconds = await self.tasks.require_live(task, authority, queries)
            await ledger.take(queries, task.id, authority.grant.budget, {meter: amount})
        return seconds

    async def expand(self, task: Task, handles: list[str]) -> dict[str, Hidden]:
        return {handle: await self.handles.expand(task.id, handle) for handle in handles}

    async def authorize(self, proposal: Proposal) -> Ruling:
        statement = await self.bundles.recent(proposal.task.tenant, at_least=proposal.bundle)
        if statement.bundle.version != proposal.bundle:
            raise changed()
        return await self.authorizer.authorize(statement.bundle, proposal)

    async def wait(self, intent: Intent, heard: int, seconds: float) -> Reply | None:
        """It also looks each second, as news may have come early, or to another broker."""
        deadline = self.clock.steady() + seconds
        while (reply := await self.intents.reply(intent)) is None:
            entry = await self.intents.find(intent.task, intent.key)
            if not entry or entry.intent != intent or entry.state not in ("pending", "running"):
                return await self.intents.reply(intent)
            left = min(deadline - self.clock.steady(), entry.expires - self.clock.now())
            pending = entry.state == "pending"
            if left <= 0 or (pending and await words.count(self.store, intent) != heard):
                break
            if await self.intents.changed(intent.id, min(left, 1)) and pending:
                break
        return reply

    async def settle(self, outcome: Outcome) -> Settled:
        bundle = await self._versions.version(outcome.proposal.task.tenant, outcome.proposal.bundle)
        return await self._settlement.settle(bundle, outcome)

    async def delivered(self, intent: Intent) -> None:
        await self.intents.delivered(intent)

    async def unread(self, intent: Intent) -> None:
        await self.intents.lose(intent)

    async def at_stake(self, proposal: Proposal) -> frozenset[str]:
        bundle = await self.bundles.current(proposal.task.tenant)
        return await self.labels.at_stake(bundle, proposal)

    async def root(self, task: Task) -> Task:
        return (await self.tasks.get(task.tenant, task.root)).task

    async def refused(self, task: Task, code: str) -> None:
        await self._tripwire.count(task, code)

    async def suspect(self, task: Task, score: int) -> int:
        return await self._tripwire.suspect(task, score)

    async def secret(self, tenant: str, name: str) -> str:
        return await self.secrets.get(tenant, name)

    async def tidy(self) -> None:
        """Forgets what has expired."""
        await self.revocations.shed(now := self.clock.now())
        await self.store.one("DELETE FROM redeemed WHERE expires < $1", now - _DAY)
        await self.credentials.tidy()
        await self._tripwire.tidy()
        await self.intents.tidy()
        for child in await self.tasks.expired():
            await self.end(child.tenant, child.id)

    # What an operator asks.

    async def start(
        self,
        tenant: str,
        grant: str,
        agent: str,
        principal: str,
        *,
        sandboxed: bool = False,
        home: str = "",
    ) -> Task:
        """A sandbox's `home` outlasts its task, so labels stay on it as on a writable mount."""
        bundle = await self.bundles.current(tenant)
        sandbox = bundle.sandboxes.get(grant, Sandbox()) if sandboxed else Sandbox()
        if home:
            sandbox = structs.replace(sandbox, write=(*sandbox.write, home))
        task = await self.tasks.start(bundle, grant, agent, principal, sandbox)
        await self.event(
            tenant, "task.start", task.id, grant=grant, agent=agent, principal=principal
        )
        return task

    async def renew(self, tenant: str, id: str) -> None:
        await self.tasks.renew(await self.tasks.get(tenant, id))
        await self._tripwire.reset(tenant, id)
        await self.event(tenant, "task.renew", id)

    async def end(self, tenant: str, id: str) -> None:
        await self._close((await self.tasks.get(tenant, id)).task, "ended")
        await self.changed(tenant)
        await self.event(tenant, "task.end", id)

    async def revoke(self, tenant: str, kind: Revocable, id: str) -> None:
        """The tasks that it reaches stay revoked, even if this is lifted."""
        name = f"{kind}:{id}"
        if kind == "task":
            await self._close((await self.tasks.get(tenant, id)).task, "revoked")
        else:
            async with self.store.transaction(durable=True) as queries:
                await self.revocations.add(queries, tenant, name)
            if kind == "key":
                await self.keyring.revoke(tenant, id)
                await self.svid_keys.revoke(tenant, id)
        await self.changed(tenant)
        for entry in await self.tasks.entries(tenant, limit=2**31) if kind != "task" else ():
            if name in entry.task.names:
                await self._close(entry.task, "revoked")
        await self.event(tenant, "revoke", id if kind == "task" else "", name=name)

    async def stop(self, tenant: str) -> None:
        try:
            await self.revocations.stop(tenant)
            await self.intents.void(tenant)
        finally:
            await self.changed(tenant)

    async def resume(self, tenant: str) -> None:
        await self.intents.void(tenant)
        await self.revocations.resume(tenant)
        await self.changed(tenant)

    async def changed(self, tenant: str) -> None:
        """Push only makes revocation quick. If the news is lost, leases still run out."""
        with suppress(Refused):
            await self.store.one(
                "INSERT INTO epochs VALUES ($1, 1)"
                " ON CONFLICT (tenant) DO UPDATE SET epoch = epochs.epoch + 1",
                tenant,
            )
            await self.store.tell(tenant)
        await self.hear(tenant)

    async def hear(self, tenant: str) -> None:
        self.bundles.doubt(tenant)
        woken, self._news = self._news, asyncio.Event()
        woken.set()
        for listener in self.on_change:
            await listener(tenant)
        self.intents.wake()

    async def event(self, tenant: str, kind: str, task: str = "", /, **detail: Json) -> None:
        await self.log.write(Record(tenant=tenant, kind=kind, task=task, detail=detail))

    async def _close(self, task: Task, state: State) -> None:
        try:
            timing = (await self.bundles.recent(task.tenant)).bundle.timing
        except Refused:  # a task can be revoked whatever has become of the bundle
            timing = Timing()
        # No artifact, and nothing that a point remembers of a task, lasts longer.
        outlived = timing.token + timing.lease + timing.grace + timing.skew
        await self.tasks.close(task, state, self.clock.now() + outlived)
