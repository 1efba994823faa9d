"""The broker's part after a call: budget, labels, postcondition, handles and the reply."""

from dataclasses import dataclass
from itertools import product

import msgspec
from msgspec import structs

from narrows.broker import ledger
from narrows.broker.handles import Handles
from narrows.broker.intents import Intents
from narrows.broker.labels import Labels
from narrows.broker.tasks import Tasks
from narrows.contract.canonical import Json, as_text, digest, select
from narrows.contract.flow import stores
from narrows.contract.kinds import Place, Value, read
from narrows.contract.manifest import Errand, Tool, fill
from narrows.contract.trusted import TrustedBundle
from narrows.store.database import Store
from narrows.wire.clock import Clock
from narrows.wire.roles import Origin, Outcome, Settled
from narrows.wire.upstream import Reply


@dataclass
class Settlement:
    store: Store
    clock: Clock
    tasks: Tasks
    labels: Labels
    intents: Intents
    handles: Handles

    async def settle(self, bundle: TrustedBundle, outcome: Outcome) -> Settled:
        task, ruling, reply = outcome.proposal.task, outcome.ruling, outcome.reply
        tool = bundle.tools[outcome.proposal.action]

        # I6: only what is known to be unused goes back.
        if self.store.shared:
            await ledger.release(
                self.store, (*task.ancestors, task.id), outcome.proposal.reservation
            )
        used = reply.used if reply else {}
        unused = {m: n - used[m] for m, n in ruling.reserved.items() if m in used}
        await ledger.give_back(
            self.store, task.id, ruling.reserved if outcome.status == "unsent" else unused
        )
        if tool.undo and outcome.status not in ("unsent", "failed"):
            await self._note_effect(tool, outcome)

        # I3: another task may have labelled the store while this one was reading it.
        reads, writes = stores(bundle, tool.server)
        found = await self.labels.on(reads)
        settled = Settled(
            gained=await self.labels.spread(task, found, () if tool.readonly else writes)
        )
        if reply and tool.returns.inspected:
            settled = await self._read(bundle, outcome, reply, settled)

        if ruling.intent and outcome.status == "unsent":
            await self.intents.withdraw(ruling.intent)
        elif ruling.intent and (reply is None or settled.broken):
            await self.intents.lose(ruling.intent)
        elif ruling.intent and reply:
            shown = settled.replaced or reply
            await self.intents.answer(ruling.intent, shown, deliverable=outcome.deliverable)
        return settled

    async def _read(
        self, bundle: TrustedBundle, outcome: Outcome, reply: Reply, settled: Settled
    ) -> Settled:
        proposal = outcome.proposal
        task, tool = proposal.task, bundle.tools[proposal.action]
        known = {"args": proposal.call.arguments, "hash": outcome.ruling.hash}
        created = []
        if not reply.failed:
            for name, template in tool.returns.expect.items():
                expected = map(as_text, select(fill(template, known), ""))
                if list(map(as_text, select(reply.data, name))) != list(expected):
                    return structs.replace(settled, broken=name)
            created = _created(tool, reply.data)
        for target, use in product(created, tool.returns.usable_as):
            await self.store.one(
                "INSERT INTO created VALUES ($1, $2) ON CONFLICT DO NOTHING",
                task.id,
                made(tool, target, use),
            )
        settled = structs.replace(settled, created=tuple(target.text for target in created))
        if not tool.returns.hidden or proposal.errand:
            return settled
        budget = (await self.tasks.authority(bundle, task)).grant.budget
        earlier = tuple(dict.fromkeys(proposal.origins.values()))
        origin = Origin(outcome.decision, proposal.action, "", earlier)
        fields = () if reply.failed else tool.returns.hidden
        data = await self.handles.hide(task.id, budget, reply.data, fields, origin)
        return structs.replace(settled, replaced=Reply(data=data, failed=reply.failed))

    async def _note_effect(self, tool: Tool, outcome: Outcome) -> None:
        proposal, undo = outcome.proposal, None
        if isinstance(tool.undo, Errand) and outcome.reply:
            undo = tool.undo.undoing(proposal.call.arguments, outcome.reply.data)
        await self.store.one(
            "INSERT INTO effects VALUES ($1, $2, $3, $4, $5)",
            outcome.decision,
            proposal.task.id,
            self.clock.now(),
            proposal.action,
            msgspec.json.encode(undo).decode() if undo else None,
        )


def made(tool: Tool, target: Value, use: str) -> str:
    return digest("created", [tool.server, target.kind, target.text, use])


def _created(tool: Tool, data: Json) -> list[Value]:
    found = []
    for name, kind in tool.returns.creates.items():
        for raw in select(data, name):
            try:
                found.append(read(kind, raw, Place()))
            except ValueError:
                continue  # what is no target of that kind endorses nothing
    return found
