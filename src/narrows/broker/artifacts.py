"""Signs the artifact of an allowed call, and lets an R2 one be redeemed once."""

from collections.abc import Awaitable, Callable

from narrows.broker.revocations import Revocations
from narrows.contract.artifact import Actor, Artifact, Detail
from narrows.contract.decide import Allow
from narrows.contract.refusal import Refused
from narrows.contract.request import Request
from narrows.contract.signed import key_set, verify
from narrows.contract.task import Task
from narrows.contract.trusted import TrustedBundle
from narrows.store.database import Store
from narrows.store.keyring import Keyring
from narrows.wire.clock import Clock


class Artifacts:
    def __init__(self, store: Store, keyring: Keyring, revocations: Revocations, clock: Clock):
        self._store, self._keyring = store, keyring
        self._revocations, self._clock = revocations, clock
        self.issuer: Callable[[str], Awaitable[str]] | None = None  # a tenant's URL

    async def issue(
        self,
        bundle: TrustedBundle,
        task: Task,
        request: Request,
        allow: Allow,
        approvers: tuple[str, ...],
        attestations: tuple[str, ...],
    ) -> str:
        tool, now = bundle.tools[request.action], int(self._clock.now())
        detail = Detail(
            hash=request.hash,
            tenant=request.tenant,
            task=request.task,
            action=request.action,
            records=request.records,
            reservation=request.reservation,
            risk=allow.risk,
            revocable=(*task.names, *bundle.names(tool)),
            grants=allow.approvals,
            approvers=approvers,
            attestations=attestations,
        )
        artifact = Artifact(
            iss=await self.issuer(request.tenant) if self.issuer else "narrows",
            aud=request.audience,
            sub=request.principal,
            client_id=request.actor,
            act=Actor(request.actor),
            scope=tool.name,
            jti=request.reservation,
            iat=now,
            exp=now + int(min(bundle.timing.token, bundle.timing.lease)),  # I5
            authorization_details=(detail,),
        )
        return await self._keyring.sign(request.tenant, "at+jwt", artifact)

    async def redeem(self, tenant: str, raw: str, skew: float) -> None:
        """Whichever replica of a resource asks first gets it."""
        artifact, key = verify(raw, "at+jwt", key_set(await self._keyring.public(tenant)), Artifact)
        if self._clock.now() >= artifact.exp + skew:
            raise Refused("artifact.expired", "The artifact has expired.")
        await self._revocations.require_none(tenant, (f"key:{key}", *artifact.detail.revocable))
        async with self._store.transaction(durable=True) as queries:
            if not await queries.one(
                "INSERT INTO redeemed VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING id",
                artifact.jti,
                artifact.exp + skew,
            ):
                raise Refused("artifact.spent", "The artifact has been used.")
