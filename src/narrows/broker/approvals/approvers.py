"""The keys by which people approve. Only the operator, or the operator's link, adds one."""

from typing import Literal

from msgspec import Struct

from narrows.broker.approvals import terminal
from narrows.broker.approvals.ceremony import Ceremony, Proof
from narrows.broker.broker import Broker
from narrows.contract.refusal import Refused


class Key(Struct, frozen=True):
    id: str
    person: str
    kind: Literal["passkey", "terminal"]
    public: str
    locked: str = ""
    counter: int = 0
    created: float = 0


class Approvers:
    def __init__(self, broker: Broker) -> None:
        self._broker, self._store = broker, broker.store

    async def person(self, tenant: str, name: str = "") -> str:
        """The one who is named, or else the tenant's only person."""
        people = (await self._broker.bundles.current(tenant)).people
        if name in people or (not name and len(people) == 1):
            return name or next(iter(people))
        reason = f"The applied config has no person {name:.80}." if name else "Name a person."
        remedy = f"It has: {', '.join(people) or 'none'}. Add others under [people]."
        raise Refused("person.unknown", reason, remedy)

    async def add_terminal(self, tenant: str, person: str, public: str, locked: str = "") -> Key:
        return await self._add(
            tenant, Key(terminal.key_id(public), person, "terminal", public, locked)
        )

    async def add_passkey(self, ceremony: Ceremony, proof: Proof, origin: str) -> Key:
        from narrows.broker.approvals import passkeys

        credential, public, counter = passkeys.register(ceremony, origin, proof.passkey)
        key = Key(terminal.key_id(credential), ceremony.person, "passkey", public, "", counter)
        return await self._add(ceremony.tenant, key)

    async def keys(self, tenant: str) -> list[Key]:
        rows = await self._store.all(
            "SELECT id, person, kind, public, locked, counter, created FROM approver_keys"
            " WHERE tenant = $1 ORDER BY person, created",
            tenant,
        )
        return [Key(*row) for row in rows]

    async def enrolled(self, tenant: str) -> set[str]:
        return {key.person for key in await self.keys(tenant)}

    async def remove(self, tenant: str, name: str) -> list[Key]:
        """One key by its id, or all of a person's. The key may have been stolen, so what its
        person has approved and is not yet used goes with it, as do their sessions and links."""
        keys = [key for key in await self.keys(tenant) if name in (key.id, key.person)]
        links = await self._store.all(
            "DELETE FROM passes WHERE tenant = $1 AND person = $2 RETURNING use", tenant, name
        )
        if not keys:
            if links:
                return []
            reason = f"No enrolled key or person is called {name:.80}."
            raise Refused("key.unknown", reason, "See `narrows enrol --list`.")
        async with self._store.transaction(durable=True) as queries:
            for key in keys:
                await queries.one(
                    "DELETE FROM approver_keys WHERE tenant = $1 AND id = $2", tenant, key.id
                )
            for rows in (
                "approvals WHERE intent IN (SELECT id FROM intents WHERE tenant = $1)",
                "standing WHERE task IN (SELECT id FROM tasks WHERE tenant = $1)",
                "passes WHERE tenant = $1",
            ):
                await queries.one(f"DELETE FROM {rows} AND person = $2", tenant, keys[0].person)
        for key in keys:
            await self._broker.event(tenant, "approver.remove", person=key.person, key=key.id)
        return keys

    async def verify(self, ceremony: Ceremony, proof: Proof, origin: str) -> Key:
        """The key that answered, which belongs to the ceremony's tenant and person."""
        for key in await self.keys(ceremony.tenant):
            if key.id == proof.key and ceremony.person in (key.person, ""):
                break
        else:
            whose = f"one of {ceremony.person}'s" if ceremony.person else "enrolled here"
            raise Refused("ceremony.invalid", f"That key is not {whose}.")
        if key.kind == "terminal":
            terminal.verify(key.public, ceremony, proof.signature)
            return key

        from narrows.broker.approvals import passkeys

        await self._store.one(
            "UPDATE approver_keys SET counter = $3 WHERE tenant = $1 AND id = $2 AND counter < $3",
            ceremony.tenant,
            key.id,
            passkeys.verify(key.public, key.counter, ceremony, origin, proof.passkey),
        )
        return key

    async def _add(self, tenant: str, key: Key) -> Key:
        await self.person(tenant, key.person or "?")
        # Two people with one key would be one person twice.
        if any(key.id == known.id for known in await self.keys(tenant)):
            raise Refused("key.enrolled", "That key is already enrolled.")
        await self._broker.event(
            tenant, "approver.enrol", person=key.person, key=key.id, method=key.kind
        )
        async with self._store.transaction(durable=True) as queries:
            await queries.one(
                "INSERT INTO approver_keys VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
                tenant,
                key.id,
                key.person,
                key.kind,
                key.public,
                key.locked,
                key.counter,
                self._broker.clock.now(),
            )
        return key
