"""Signs bundles, and says which is in force."""

from narrows.contract.bundle import Bundle
from narrows.contract.canonical import Object
from narrows.contract.published import Vouched
from narrows.contract.refusal import Refused
from narrows.control.evidence import DAY, EvidenceStore
from narrows.store.database import Store
from narrows.store.keyring import Keyring
from narrows.wire.bundles import stamped
from narrows.wire.clock import Clock
from narrows.wire.vendor import SealedBundle

_SETTLING_SECONDS = DAY  # a call settles under the bundle that it began with
_KEPT_BUNDLES = 100


class Control(EvidenceStore):
    def __init__(self, store: Store, keyring: Keyring, clock: Clock, region: str = "") -> None:
        super().__init__(store, clock, region)
        self.keyring = keyring

    async def publish(self, bundle: Bundle, *, above: int = 0) -> int:
        """`above` is a version that holders have seen, which a restored store may not have."""
        signer = await self.keyring.signer(bundle.tenant)
        version = max(await self.newest(bundle.tenant), above) + 1
        bundle = stamped(bundle, version, signer.id, self._clock.now())
        signed = await signer.asign("narrows-bundle+jws", bundle)
        await self._put_in_force(bundle.tenant, version, signed, signer.id)
        return version

    async def publish_sealed(self, tenant: str, version: int, sealed: str) -> None:
        signer = await self.keyring.signer(tenant)
        bundle = SealedBundle(tenant=tenant, version=version, sealed=sealed)
        signed = await signer.asign("narrows-sealed-bundle+jws", bundle)
        await self._put_in_force(tenant, version, signed, signer.id)

    async def newest(self, tenant: str) -> int:
        row = await self._store.one("SELECT max(version) FROM bundles WHERE tenant = $1", tenant)
        return (row and row[0]) or 0

    async def current(self, tenant: str) -> int:
        """I5: no lease outlasts this word, so a key that is revoked here is revoked everywhere."""
        row = await self._store.one(
            "SELECT version, key, (SELECT revoked FROM keys WHERE id = bundles.key) FROM bundles"
            " WHERE tenant = $1 ORDER BY version DESC LIMIT 1",
            tenant,
        )
        if row is None:
            raise Refused("bundle.none", "No config has been applied here.", "Run `narrows apply`.")
        if row[2] is not None:
            remedy = "The operator can sign a new bundle with `narrows apply`."
            raise Refused("revoked.key", f"The key {row[1]} is revoked.", remedy)
        return int(row[0])

    async def bundle(self, tenant: str, version: int) -> str:
        row = await self._store.one(
            "SELECT signed FROM bundles WHERE tenant = $1 AND version = $2", tenant, version
        )
        if row is None:
            raise Refused("bundle.none", f"There is no bundle {version}.")
        return str(row[0])

    async def keys(self, tenant: str) -> list[Object]:
        return await self.keyring.public(tenant)

    async def published(self, tenant: str, nonce: str) -> list[Vouched]:
        return await self.keyring.published(tenant, nonce)

    async def revoke_key(self, tenant: str, id: str) -> None:
        await self.keyring.revoke(tenant, id)

    async def tenants(self) -> list[str]:
        return [name for (name,) in await self._store.all("SELECT DISTINCT tenant FROM bundles")]

    async def _put_in_force(self, tenant: str, version: int, signed: str, key: str) -> None:
        async with self._store.transaction(durable=True) as queries:
            if not await queries.one(
                "INSERT INTO bundles SELECT $1, $2, $3, $4 WHERE NOT EXISTS"
                " (SELECT 1 FROM bundles WHERE tenant = $1 AND version >= CAST($2 AS BIGINT))"
                " ON CONFLICT DO NOTHING RETURNING version",
                tenant,
                version,
                signed,
                key,
            ):
                reason = "Another config was applied meanwhile."
                raise Refused("apply.raced", reason, "Run `narrows apply` again.")
            stale = "DELETE FROM bundles WHERE tenant = $1 AND version <= $2"
            await queries.one(stale, tenant, version - _KEPT_BUNDLES)
        await self.keyring.retire(tenant, key, _SETTLING_SECONDS)
