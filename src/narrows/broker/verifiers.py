"""I4: asks verifiers about pending requests, and keeps what they sign."""

import asyncio
import logging

import msgspec
from msgspec import Struct

from narrows.audit.record import Record
from narrows.broker import words
from narrows.broker.broker import Broker
from narrows.broker.intents import Pending
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.contract.signed import key_set
from narrows.resource.verifier import Question
from narrows.wire.services import Services

logger = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 15
_ANSWER_SECONDS = 60


class _Said(Struct, frozen=True):
    attestation: str


class _Published(Struct, frozen=True):
    keys: tuple[Object]


class Verifiers:
    def __init__(self, broker: Broker, services: Services) -> None:
        self._broker, self._services = broker, services
        self.asking: dict[tuple[str, str], asyncio.Task[None]] = {}  # by request and verifier

    def ask(self, bundle: Bundle, pending: Pending) -> None:
        for need in pending.needs:
            key = (pending.request.reservation, need.subject)
            if need.kind == "attest" and key not in self.asking:
                self.asking[key] = asyncio.create_task(self._persist(bundle, pending, need.subject))

    async def key(self, bundle: Bundle, name: str) -> Object:
        """The public key for `apply` to pin: the stated one, or else the one it publishes."""
        verifier = bundle.verifiers[name]
        try:
            key = verifier.key
            if not key:
                answer = await self._services.send(bundle, verifier, "GET", verifier.url)
                (key,) = msgspec.json.decode(answer.body, type=_Published).keys
            if key.get("crv") != "P-256" or "d" in key:
                raise ValueError("it is not a public P-256 key")
            key_set([key])
        except Exception as error:
            raise Refused(
                "verifier.key",
                f"The key of the verifier {name} cannot be pinned: {str(error).rstrip('.')}.",
                'A GET of its url has to answer {"keys": [JWK]}. Or state it as `key`.',
            ) from None
        return key

    async def close(self) -> None:
        for task in (tasks := list(self.asking.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _persist(self, bundle: Bundle, pending: Pending, name: str) -> None:
        """Until it answers or the request stops waiting. Silence confirms nothing."""
        id, pause, told = pending.request.reservation, _FIRST_PAUSE, ""
        try:
            while await self._wanted(pending, name):
                try:
                    if signed := await self._ask_once(bundle, pending, name):
                        return await self._keep(bundle, pending, name, signed)
                except Refused as refusal:
                    if told != (told := refusal.code):
                        record = _record(pending, "alert", {"verifier": name})
                        record.code, record.reason = refusal.code, refusal.reason
                        await self._broker.log.write(record)
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
        except Refused as refusal:
            logger.warning("stopped asking the verifier %s: %s", name, refusal)
        finally:
            del self.asking[id, name]

    async def _wanted(self, pending: Pending, name: str) -> bool:
        broker, task, id = self._broker, pending.task, pending.request.reservation
        return (
            bool(await broker.intents.pending(task.tenant, id))
            and (await broker.tasks.get(task.tenant, task.id)).state == "live"
            and not await broker.store.one(
                "SELECT 1 FROM attestations WHERE intent = $1 AND verifier = $2", id, name
            )
        )

    async def _ask_once(self, bundle: Bundle, pending: Pending, name: str) -> str | None:
        verifier = bundle.verifiers[name]
        question = Question(verifier=name, request=pending.request, on_record=pending.on_record)
        body = msgspec.json.encode(question)
        answer = await self._services.send(
            bundle, verifier, "POST", verifier.url, body, seconds=_ANSWER_SECONDS
        )
        if answer.status == 202:  # it is still finding out
            return None
        try:
            return msgspec.json.decode(answer.body, type=_Said).attestation
        except msgspec.DecodeError:
            reason = f"The verifier {name} answered {answer.status}, with no attestation."
            raise Refused("verifier.failed", reason) from None

    async def _keep(self, bundle: Bundle, pending: Pending, name: str, signed: str) -> None:
        request, said = pending.request, words.verify_attestation(bundle, name, signed)
        if (said.request, said.records) != (request.hash, request.records):
            raise Refused("attestation.invalid", f"{name} attested another request.")
        detail = {"verifier": name, "attestation": said.id, "records": said.records}
        record = _record(pending, "attestation", detail | {"signed": signed})
        record.outcome = "confirmed" if said.confirmed else "denied"
        await self._broker.log.write(record)  # no record, no effect
        async with self._broker.store.transaction(durable=True) as queries:
            await queries.one(
                "INSERT INTO attestations VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
                request.reservation,
                name,
                signed,
            )
        self._broker.intents.wake(request.reservation)


def _record(pending: Pending, kind: str, detail: Object) -> Record:
    request = pending.request
    return Record(
        tenant=request.tenant,
        kind=kind,
        task=request.task,
        action=request.action,
        request=request.hash,
        links=(request.hash,),
        detail=detail,
    )
