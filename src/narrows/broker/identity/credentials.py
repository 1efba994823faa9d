"""A task's credentials. Each is a random secret, and only its hash is stored."""

import secrets

import msgspec

from narrows.broker.identity.dpop import proven_key, require_key
from narrows.broker.identity.registry import Principal, require_issuable
from narrows.broker.statements import Statements
from narrows.contract.canonical import digest
from narrows.contract.lease import ended
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.store.database import Store
from narrows.wire.clock import Clock
from narrows.wire.credentials import AUDIENCES, Audience, Presented, Terms

LONGEST = 30 * 86_400  # a task's own minutes still bound every call


_TERMS = msgspec.json.Decoder(Terms)


class Credentials:
    def __init__(self, store: Store, bundles: Statements, clock: Clock) -> None:
        self._store, self._bundles, self._clock = store, bundles, clock

    async def issue(
        self,
        task: Task,
        audiences: frozenset[Audience] = AUDIENCES,
        *,
        seconds: float = LONGEST,
        key: str = "",
        vetted: bool = False,
        family: str = "",
    ) -> str:
        credential, now = f"narrows_{secrets.token_urlsafe(32)}", self._clock.now()
        expires = now + min(seconds, LONGEST)
        terms = Terms(
            task=task, audiences=audiences, key=key, vetted=vetted, issued=now, expires=expires
        )
        await self._store.one(
            "INSERT INTO task_credentials VALUES ($1, $2, $3, $4, $5)",
            digest("credential", credential),
            task.id,
            family,
            msgspec.json.encode(terms).decode(),
            expires,
        )
        return credential

    async def authenticate(self, presented: Presented) -> Terms:
        """Revocation is left to the call path, which checks it on every call and records it."""
        terms = await self.terms(presented.credential, presented.tenant)
        if presented.audience not in terms.audiences:
            raise Refused("credential.audience", "The credential is for another audience.")
        key = await proven_key(
            self._store, presented.proof, self._clock.now(), presented.credential
        )
        require_key(key, terms.key)
        return terms

    async def stored(self, credential: str, tenant: str | None) -> Terms:
        row = await self._store.one(
            "SELECT terms, state, expires FROM task_credentials"
            " JOIN tasks ON id = task_credentials.task WHERE hash = $1",
            digest("credential", credential),
        )
        terms = msgspec.structs.replace(_TERMS.decode(row[0]), expires=row[2]) if row else None
        if not row or not terms or tenant not in (None, terms.task.tenant):
            raise Refused("credential.invalid", "The credential is not one of this kernel's.")
        if self._clock.now() >= terms.expires:
            raise Refused("credential.expired", "The credential has expired.")
        if row[1] == "ended":
            raise ended(terms.task.id)
        return terms

    async def terms(self, credential: str, tenant: str | None) -> Terms:
        """Under the registry as it now is. This alone does not authenticate a request."""
        task = (terms := await self.stored(credential, tenant)).task
        bundle = await self._bundles.current(task.tenant)
        if terms.vetted:
            first = (*task.delegators, task.agent)[0]
            require_issuable(bundle, first, Principal(task.principal, task.roles), task.grants[0])
        agent = bundle.identity.agents.get(task.agent)
        return msgspec.structs.replace(terms, key=agent.key) if agent and agent.key else terms

    async def revoke(self, credential: str) -> None:
        async with self._store.transaction(durable=True) as queries:
            await queries.one(
                "DELETE FROM task_credentials WHERE hash = $1", digest("credential", credential)
            )

    async def tidy(self) -> None:
        for table in ("task_credentials", "tickets", "proofs"):
            await self._store.one(f"DELETE FROM {table} WHERE expires < $1", self._clock.now())
