"""Signs bundles, and says which is in force."""

from msgspec import structs

from narrows.contract.bundle import Bundle
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.store.database import Store
from narrows.store.keyring import Keyring
from narrows.wire.clock import Clock

BUNDLE_LIFETIME = 365 * 86_400


class Control:
    def __init__(self, store: Store, keyring: Keyring, clock: Clock) -> None:
        self._store, self.keyring, self._clock = store, keyring, clock

    async def publish(self, bundle: Bundle, *, above: int = 0) -> int:
        """`above` is a version that holders have seen, which a restored store may not have."""
        signer, now = await self.keyring.signer(bundle.tenant), int(self._clock.now())
        version = max(await self._newest(bundle.tenant), above) + 1
        stamped = structs.replace(
            bundle, version=version, key=signer.id, not_before=now, not_after=now + BUNDLE_LIFETIME
        )
        signed = signer.sign("narrows-bundle+jws", stamped)
        async with self._store.transaction(durable=True) as queries:
            await queries.one(
                "INSERT INTO bundles VALUES ($1, $2, $3)", bundle.tenant, version, signed
            )
        return version

    async def current(self, tenant: str) -> int:
        if version := await self._newest(tenant):
            return version
        raise Refused("bundle.none", "No config has been applied here.", "Run `narrows apply`.")

    async def bundle(self, tenant: str, version: int) -> str:
        row = await self._store.one(
            "SELECT signed FROM bundles WHERE tenant = $1 AND version = $2", tenant, version
        )
        if row is None:
            raise Refused("bundle.none", f"There is no bundle {version}.")
        return str(row[0])

    async def keys(self, tenant: str) -> list[Object]:
        return await self.keyring.public(tenant)

    async def tenants(self) -> list[str]:
        return [name for (name,) in await self._store.all("SELECT DISTINCT tenant FROM bundles")]

    async def _newest(self, tenant: str) -> int:
        row = await self._store.one("SELECT max(version) FROM bundles WHERE tenant = $1", tenant)
        return (row and row[0]) or 0
