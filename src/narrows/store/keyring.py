"""Signing keys, one line of them for each tenant and purpose, sealed in the store."""

import json
import time
from typing import Literal

from cryptography.fernet import Fernet
from joserfc.jwk import ECKey

from narrows.contract.canonical import Object
from narrows.contract.signed import LocalSigner, Signer
from narrows.store.database import Store


class Keyring:
    def __init__(self, store: Store, seal: Fernet, purpose: Literal["bundle", "broker", "log"]):
        self._store, self._seal, self._purpose = store, seal, purpose
        self._unsealed: dict[str, Signer] = {}

    async def signer(self, tenant: str) -> Signer:
        row = await self._store.one(
            "SELECT id, sealed FROM keys WHERE tenant = $1 AND purpose = $2 AND revoked IS NULL"
            " ORDER BY created DESC LIMIT 1",
            tenant,
            self._purpose,
        )
        if row is None:
            return await self.rotate(tenant)
        id, sealed = row
        if id not in self._unsealed:
            self._unsealed[id] = LocalSigner(ECKey.import_key(self._seal.decrypt(sealed)))
        return self._unsealed[id]

    async def public(self, tenant: str) -> list[Object]:
        await self.signer(tenant)
        rows = await self._store.all(
            "SELECT public FROM keys WHERE tenant = $1 AND purpose = $2 AND revoked IS NULL",
            tenant,
            self._purpose,
        )
        return [json.loads(public) for (public,) in rows]

    async def rotate(self, tenant: str) -> Signer:
        """A new key signs from now on. The older ones still verify."""
        key = ECKey.generate_key("P-256")
        signer = LocalSigner(key)
        async with self._store.transaction(durable=True) as queries:
            await queries.one(
                "INSERT INTO keys VALUES ($1, $2, $3, $4, $5, $6, NULL)",
                signer.id,
                tenant,
                self._purpose,
                json.dumps(signer.public),
                self._seal.encrypt(key.as_pem(private=True)).decode(),
                time.time(),
            )
        return signer

    async def revoke(self, tenant: str, id: str) -> bool:
        async with self._store.transaction(durable=True) as queries:
            found = await queries.one(
                "UPDATE keys SET revoked = $1 WHERE tenant = $2 AND purpose = $3 AND id = $4"
                " RETURNING id",
                time.time(),
                tenant,
                self._purpose,
                id,
            )
        return found is not None
