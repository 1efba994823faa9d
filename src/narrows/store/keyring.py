"""Signing keys, one line of them for each tenant and purpose, and the roots that vouch for them.

The store holds, sealed, either a private key or the URI of one in an HSM or a KMS.
"""

import asyncio
import json
import time
from typing import Literal, Protocol

from cryptography.fernet import Fernet
from joserfc.jwk import ECKey
from msgspec import Struct

from narrows.contract.canonical import Object
from narrows.contract.published import Published, Vouched
from narrows.contract.refusal import Refused
from narrows.contract.signed import Line, LocalSigner, Purpose, Signer, require_signable
from narrows.store.database import Store

_NO_TENANT = "*"  # the roots are the store's own
_PEM = b"-----BEGIN"
_LINE = "tenant = $1 AND purpose = $2"


class Clock(Protocol):
    def now(self) -> float: ...


class Key(Struct, frozen=True):
    id: str
    line: Line
    state: Literal["signs", "verifies", "retired", "revoked"]
    kept: str  # "store", or the URI
    created: float
    retires: float | None


class LineSigner:
    def __init__(self, line: Line, signer: Signer) -> None:
        self._line, self._signer = line, signer
        self.id, self.public = signer.id, signer.public

    def sign(self, purpose: Purpose, payload: object) -> str:
        require_signable(self._line, purpose, payload)
        return self._signer.sign(purpose, payload)

    async def asign(self, purpose: Purpose, payload: object) -> str:
        """Other calls go on while an HSM or a KMS answers."""
        if isinstance(self._signer, LocalSigner):
            return self.sign(purpose, payload)
        return await asyncio.to_thread(self.sign, purpose, payload)


class Keyring:
    def __init__(self, store: Store, seal: Fernet, line: Line, clock: Clock | None = None):
        self._store, self._seal, self.line = store, seal, line
        self._now = clock.now if clock else time.time
        self._unsealed: dict[str, LineSigner] = {}
        self.roots: Keyring = self if line == "root" else Keyring(store, seal, "root", clock)

    async def signer(self, tenant: str) -> LineSigner:
        """The newest key. If that is revoked, a new one takes over, and never an older one."""
        row = await self._store.one(
            f"SELECT id, public, sealed, revoked, generation FROM keys WHERE {_LINE}"
            " ORDER BY generation DESC LIMIT 1",
            *self._line(tenant),
        )
        if row and row[3] is None:
            return self._unseal(*row[:3])
        if row and not self._seal.decrypt(row[2]).startswith(_PEM):  # nor one that is worse kept
            reason = f"The {self.line} key {row[0]} is revoked."
            raise Refused("revoked.key", reason, f"Run `narrows key rotate {self.line} --uri URI`.")
        await self._add(tenant, *_generate(), after=row[4] if row else 0)  # one starter wins
        return await self.signer(tenant)

    async def sign(self, tenant: str, purpose: Purpose, payload: object) -> str:
        return await (await self.signer(tenant)).asign(purpose, payload)

    async def public(self, tenant: str) -> list[Object]:
        """Those that verify, oldest first."""
        return [json.loads(public) for _, public, _ in await self._live(tenant)]

    async def published(self, tenant: str, nonce: str) -> list[Vouched]:
        keys = Published(tenant=tenant, line=self.line, nonce=nonce, keys=await self.public(tenant))
        roots = [self.roots._unseal(*row) for row in await self.roots._live(tenant)]
        return [Vouched(root.public, await root.asign("narrows-keys+jws", keys)) for root in roots]

    async def keys(self, tenant: str) -> list[Key]:
        live = {id for id, _, _ in await self._live(tenant)}
        rows = await self._store.all(
            f"SELECT id, sealed, created, retires, revoked FROM keys WHERE {_LINE}"
            " ORDER BY generation",
            *self._line(tenant),
        )
        found = []
        for id, sealed, created, retires, revoked in rows:
            secret = self._seal.decrypt(sealed)
            key = Key(
                id,
                self.line,
                ("signs" if id == rows[-1][0] else "verifies")
                if id in live
                else ("retired" if revoked is None else "revoked"),
                "store" if secret.startswith(_PEM) else secret.decode(),
                created,
                retires,
            )
            found.append(key)
        return found

    async def rotate(self, tenant: str, uri: str = "", public: str = "") -> LineSigner:
        """A new key signs from now on: one made here, or the one at `uri`. Older ones verify."""
        signer: Signer
        if uri:
            from narrows.store.hsm import enrol

            signer, secret = await asyncio.to_thread(enrol, uri, public), uri.encode()
        else:
            signer, secret = _generate()
        query = f"SELECT coalesce(max(generation), 0) FROM keys WHERE {_LINE}"
        [(after,)] = await self._store.all(query, *self._line(tenant))
        if not await self._add(tenant, signer, secret, after=after):
            reason = "That key is or was in use, or another rotation came first."
            raise Refused("key.taken", reason, "Each rotation takes a key of its own.")
        return LineSigner(self.line, signer)

    async def retire(self, tenant: str, before: str, seconds: float) -> None:
        """Keys older than `before` stop verifying in `seconds`."""
        await self._store.one(
            f"UPDATE keys SET retires = $3 WHERE {_LINE} AND retires IS NULL"
            " AND generation < (SELECT generation FROM keys WHERE id = $4)",
            *self._line(tenant),
            self._now() + seconds,
            before,
        )

    async def revoke(self, tenant: str, id: str) -> bool:
        async with self._store.transaction(durable=True) as queries:
            found = await queries.one(
                f"UPDATE keys SET revoked = $3 WHERE {_LINE} AND id = $4 RETURNING id",
                *self._line(tenant),
                self._now(),
                id,
            )
        return found is not None

    def _line(self, tenant: str) -> tuple[str, Line]:
        return _NO_TENANT if self.line == "root" else tenant, self.line

    async def _live(self, tenant: str) -> list[tuple[str, str, str]]:
        try:
            await self.signer(tenant)
        except Refused as refusal:
            if refusal.code != "revoked.key":  # the others still verify
                raise
        return await self._store.all(
            f"SELECT id, public, sealed FROM keys WHERE {_LINE} AND revoked IS NULL"
            " AND (retires IS NULL OR retires > $3) ORDER BY generation",
            *self._line(tenant),
            self._now(),
        )

    async def _add(self, tenant: str, signer: Signer, secret: bytes, *, after: int) -> bool:
        async with self._store.transaction(durable=True) as queries:
            added = await queries.one(
                "INSERT INTO keys (tenant, purpose, generation, id, public, sealed, created)"
                " VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING RETURNING id",
                *self._line(tenant),
                after + 1,
                signer.id,
                json.dumps(signer.public),
                self._seal.encrypt(secret).decode(),
                self._now(),
            )
        return added is not None

    def _unseal(self, id: str, public: str, sealed: str) -> LineSigner:
        if id not in self._unsealed:
            signer: Signer
            if (secret := self._seal.decrypt(sealed)).startswith(_PEM):
                signer = LocalSigner(ECKey.import_key(secret))
            else:
                from narrows.store.hsm import KeptSigner

                signer = KeptSigner(secret.decode(), ECKey.import_key(json.loads(public)))
            self._unsealed[id] = LineSigner(self.line, signer)
        return self._unsealed[id]


def _generate() -> tuple[Signer, bytes]:
    key = ECKey.generate_key("P-256")
    return LocalSigner(key), key.as_pem(private=True)
