"""I4: turns a ceremony into a person's word. Whether that is enough is for `decide` to say."""

import asyncio
import secrets

import msgspec

from narrows.audit.record import MAX_TARGETS, MAX_TEXT, Record
from narrows.broker import words
from narrows.broker.approvals.approvers import Approvers, Key
from narrows.broker.approvals.case import FOR_TASK, Case
from narrows.broker.approvals.ceremony import Ceremonies, Ceremony, Proof
from narrows.broker.approvals.passes import Passes
from narrows.broker.broker import Broker
from narrows.contract.canonical import Json
from narrows.contract.needs import Need
from narrows.contract.refusal import Refused
from narrows.store.database import Parameter

# One statement tests and writes, so nothing is added to a request that has just been settled,
# or in the name of a key that has just been removed.
_WHILE_PENDING = (
    " WHERE EXISTS (SELECT 1 FROM intents WHERE id = $1 AND pending IS NOT NULL"
    " AND state = 'pending' AND expires > $2)"
    " AND EXISTS (SELECT 1 FROM approver_keys WHERE tenant = $3 AND id = $4)"
)
_APPROVE = (
    f"INSERT INTO approvals SELECT $5, $1, $6, $7, $8 {_WHILE_PENDING}"
    " ON CONFLICT DO NOTHING RETURNING id"
)
_STAND = (
    f"INSERT INTO standing SELECT $5, $6, $7 {_WHILE_PENDING}"
    " ON CONFLICT (task, need) DO UPDATE SET person = $7 RETURNING task"
)


class Approvals:
    def __init__(self, broker: Broker) -> None:
        self._broker, self._store, self._clock = broker, broker.store, broker.clock
        self.approvers = Approvers(broker)
        self.ceremonies = Ceremonies(broker.store, broker.clock)
        self.passes = Passes(broker.store, broker.clock)
        self._answering = asyncio.Lock()  # so that the loser of a race is refused, and not logged

    async def cases(self, tenant: str, id: str | None = None) -> list[Case]:
        """What live tasks are waiting for, the oldest first."""
        bundle = await self._broker.bundles.current(tenant)
        enrolled, cases = frozenset(await self.approvers.enrolled(tenant)), []
        for entry in await self._broker.intents.pending(tenant, id):
            pending, intent = entry.pending, entry.intent
            if not pending or (await self._broker.tasks.get(tenant, intent.task)).state != "live":
                continue
            said, request = await words.given(self._store, bundle, intent.id), pending.request
            standing = await self._store.all(
                "SELECT need, person FROM standing WHERE task = $1", intent.task
            )
            case = Case(
                bundle=bundle,
                intent=intent,
                pending=pending,
                expires=entry.expires,
                approvers=frozenset(approval.person for approval in said.approvals),
                attestations=tuple(
                    each
                    for each in said.attestations
                    if (each.request, each.records) == (request.hash, request.records)
                ),
                standing={msgspec.json.decode(need, type=Need): who for need, who in standing},
                enrolled=enrolled,
            )
            cases.append(case)
        return cases

    async def case(self, tenant: str, id: str) -> Case:
        if found := await self.cases(tenant, id):
            return found[0]
        raise not_pending(id)

    async def begin(
        self, tenant: str, id: str, person: str, for_task: Need | None = None
    ) -> Ceremony:
        """To approve this one request, or else to meet one of its needs for the whole task."""
        case = await self.case(tenant, id)
        case.require_approvable(person, for_task)
        if for_task:
            hash = case.for_task_hash(for_task)
            return await self.ceremonies.open("for-task", tenant, person, id, hash, (for_task,))
        hash, needs = case.pending.request.hash, case.pending.needs
        return await self.ceremonies.open("approve", tenant, person, id, hash, needs)

    async def finish(self, tenant: str, proof: Proof, origin: str = "") -> Case | None:
        """The request, if it still needs more. `origin` is the console's, for a passkey."""
        async with self._answering:
            # 1. The ceremony is open, and a key of its person has signed all of it.
            ceremony = await self.ceremonies.spend(tenant, proof.ceremony, "approve", "for-task")
            key = await self.approvers.verify(ceremony, proof, origin)

            # 2. The request still waits, and the person still has the authority.
            case = await self.case(tenant, ceremony.pending)
            for_task = ceremony.needs[0] if ceremony.purpose == "for-task" else None
            case.require_approvable(key.person, for_task)
            hash = case.for_task_hash(for_task) if for_task else case.pending.request.hash
            if hash != ceremony.request:
                raise not_pending(ceremony.pending)

            # 3. No record, no approval.
            if for_task:
                await self._stand(case, ceremony, key, for_task)
            else:
                await self._approve(case, ceremony, key)
            after = await self.cases(tenant, case.intent.id)
        self._broker.intents.wake(None if for_task else case.intent.id)
        return after[0] if after and after[0].unmet else None

    async def reject(self, tenant: str, id: str, person: str) -> None:
        """It takes authority away and gives none, so it needs no ceremony."""
        async with self._answering:
            case = await self.case(tenant, id)
            if not await self._broker.intents.reject(case.intent):
                raise not_pending(id)
            await self._log(case, "rejected", person, ())

    async def _approve(self, case: Case, ceremony: Ceremony, key: Key) -> None:
        id = f"a-{secrets.token_hex(8)}"
        held = tuple(need for need in ceremony.needs if case.has_part(key.person, need))
        await self._log(case, "approved", key.person, held, approval=id, **_how(ceremony, key))
        await self._store.one("DELETE FROM approvals WHERE expires <= $1", self._clock.now())
        await self._write(_APPROVE, case, key, id, key.person, ceremony.request, case.expires)

    async def _stand(self, case: Case, ceremony: Ceremony, key: Key, need: Need) -> None:
        task, how = case.intent.task, _how(ceremony, key)
        await self._log(case, "for-task", key.person, (need,), hash=ceremony.request, **how)
        await self._write(_STAND, case, key, task, words.need_key(need), key.person)
        # A request that needed nothing more is now an ordinary call.
        for other in await self.cases(ceremony.tenant):
            needs = other.pending.needs
            if other.intent.task == task and all(
                each.kind in FOR_TASK and other.holds(other.standing.get(each, ""), each)
                for each in needs
            ):
                await self._broker.intents.forget(other.intent, "pending")

    async def _write(self, statement: str, case: Case, key: Key, *values: Parameter) -> None:
        id, tenant = case.intent.id, case.bundle.tenant
        async with self._store.transaction(durable=True) as queries:
            if not await queries.one(statement, id, self._clock.now(), tenant, key.id, *values):
                raise not_pending(id)

    async def _log(
        self, case: Case, outcome: str, person: str, needs: tuple[Need, ...], **detail: Json
    ) -> None:
        request = case.pending.request
        record = Record(
            tenant=request.tenant,
            kind="approval",
            task=request.task,
            agent=request.actor,
            principal=request.principal,
            action=request.action,
            outcome=outcome,
            request=request.hash,
            needs=tuple(
                Need(need.kind, need.subject[:200], need.value[:MAX_TEXT])
                for need in needs[:MAX_TARGETS]
            ),
            links=(request.hash,),
            detail={"person": person, "pending": case.intent.id, **detail},
        )
        await self._broker.log.write(record, durable=True)


def not_pending(id: str) -> Refused:
    return Refused(
        "approval.gone",
        f"The request {id:.80} is not waiting: it has run, been rejected or expired.",
        "See `narrows pending`.",
    )


def _how(ceremony: Ceremony, key: Key) -> dict[str, str]:
    return {"method": key.kind, "key": key.id, "ceremony": ceremony.id}
