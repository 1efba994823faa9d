"""Upstream credentials, sealed in the store. Only a point on its way to a server gets one."""

from cryptography.fernet import Fernet

from narrows.contract.refusal import Refused
from narrows.store.database import Store


class Secrets:
    def __init__(self, store: Store, seal: Fernet) -> None:
        self._store, self._seal = store, seal

    async def get(self, tenant: str, name: str) -> str:
        row = await self._store.one(
            "SELECT sealed FROM secrets WHERE tenant = $1 AND name = $2", tenant, name
        )
        if row is None:
            reason = f"The secret {name} is not set."
            raise Refused("secret.missing", reason, f"Run `narrows secret set {name}`.")
        return self._seal.decrypt(row[0]).decode()

    async def set(self, tenant: str, name: str, value: str) -> None:
        async with self._store.transaction(durable=True) as queries:
            await queries.one(
                "INSERT INTO secrets VALUES ($1, $2, $3)"
                " ON CONFLICT (tenant, name) DO UPDATE SET sealed = $3",
                tenant,
                name,
                self._seal.encrypt(value.encode()).decode(),
            )

    async def remove(self, tenant: str, name: str) -> None:
        await self.get(tenant, name)
        async with self._store.transaction(durable=True) as queries:
            await queries.one("DELETE FROM secrets WHERE tenant = $1 AND name = $2", tenant, name)

    async def names(self, tenant: str) -> list[str]:
        rows = await self._store.all(
            "SELECT name FROM secrets WHERE tenant = $1 ORDER BY name", tenant
        )
        return [name for (name,) in rows]
