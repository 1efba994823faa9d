"""I5: after a task is revoked as compromised, undoes its effects, and lists those it cannot."""

import asyncio
from typing import Literal

import msgspec
from msgspec import Struct

from narrows.app.kernel import Kernel
from narrows.audit import reader
from narrows.audit.record import MAX_TEXT
from narrows.contract.canonical import as_text
from narrows.contract.manifest import Errand
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.point.evidence import undid
from narrows.wire.upstream import Cleared, Reply, Unsent

AGENT = "narrows-undo"

State = Literal["undone", "manual", "failed", "unknown"]


class Undoing(Struct, frozen=True):
    """All but "undone" are for a person."""

    effect: str  # the decision that allowed it
    action: str
    state: State
    detail: str


async def undo(kernel: Kernel, tenant: str, id: str) -> list[Undoing]:
    """Newest first. Run again, it sends only the undos that were never sent."""
    broker = kernel.broker
    entry = await broker.tasks.get(tenant, id)
    if entry.state == "live":
        raise Refused("task.live", f"The task {id} is still live.", "Revoke it first.")
    family = {each.task.id for each in await broker.tasks.family(entry.task)}
    # An effect that has been sent completes, and only then is its undo known.
    while any(flight.proposal.task.id in family for flight in kernel.point.flights):  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    await kernel.log.flush()

    query = "SELECT time, id, action, undo FROM effects WHERE task = $1"
    effects = [row for task in family for row in await kernel.store.all(query, task)]
    errands = _Errands(kernel, entry.task)
    try:
        return [
            Undoing(effect, action, *await errands.run(effect, action, errand))
            for _, effect, action, errand in sorted(effects, reverse=True)
        ]
    finally:
        if errands.task:
            await broker.end(tenant, errands.task.id)


class _Errands:
    """They run under a task of their own, whose credential nobody holds."""

    def __init__(self, kernel: Kernel, revoked: Task) -> None:
        self._kernel, self._revoked = kernel, revoked
        self.task: Task | None = None

    async def run(self, effect: str, action: str, errand: str | None) -> tuple[State, str]:
        store = self._kernel.store
        if errand is None:
            return "manual", "It has no undo that the kernel can run."
        story = await reader.story(store, self._revoked.tenant, effect)
        outcomes = {each.outcome for each in story if each.cause == effect}
        if {"violated", "undone"} <= outcomes:
            return "undone", "It broke its postcondition, and was undone then."
        if "violated" in outcomes:
            return "manual", "It broke its postcondition, and its undo was tried then."
        async with store.transaction(durable=True) as queries:
            if not await queries.one(
                "INSERT INTO undone VALUES ($1, 'unknown', $2) ON CONFLICT DO NOTHING"
                " RETURNING state",
                effect,
                "Its undo was begun, and has not answered.",
            ):
                query = "SELECT state, detail FROM undone WHERE effect = $1"
                return tuple(await queries.one(query, effect) or ("unknown", ""))  # type: ignore[return-value]
        state, detail, sent = await self._send(msgspec.json.decode(errand, type=Errand))
        if sent:
            change = "UPDATE undone SET state = $2, detail = $3 WHERE effect = $1"
            await store.one(change, effect, state, detail)
        else:
            await store.one("DELETE FROM undone WHERE effect = $1", effect)
        await self._kernel.log.write(undid(self._revoked, action, effect, state))
        return state, detail

    async def _send(self, errand: Errand) -> tuple[State, str, bool]:
        point, revoked, sent = self._kernel.point, self._revoked, False

        async def forward(cleared: Cleared) -> Reply:
            nonlocal sent
            sent = True
            return await point.forward(cleared)

        try:
            self.task = self.task or await self._kernel.broker.start(
                revoked.tenant, revoked.grants[0], AGENT, revoked.principal
            )
            reply = await point.call(
                self.task, errand.action, errand.arguments, forward, errand="fixed"
            )
        except Refused as refusal:
            sent = sent and not isinstance(refusal, Unsent)
            return "unknown" if sent else "failed", f"{errand.action}: {refusal.reason}", sent
        if reply.failed:
            return "failed", f"{errand.action} answered: {as_text(reply.data)[:MAX_TEXT]}", True
        return "undone", f"{errand.action} ran.", True
