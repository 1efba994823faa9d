"""The two ways out of a point for its log: to a file, and to control's evidence store."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from narrows.audit.allowlist import Allowlist
from narrows.audit.exported import Closing, Exported, keys_digest, linked
from narrows.audit.record import GENESIS
from narrows.audit.verify import Verified, rows, walk
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.contract.signed import key_set
from narrows.store.database import Store
from narrows.store.keyring import Keyring
from narrows.wire.customer import CustomerKey
from narrows.wire.vendor import Batch, Depository, require_region


class Shipment(Struct, frozen=True, kw_only=True):
    """What is sealed in a batch."""

    format: Literal[1] = 1
    chain: str
    first: int
    last: int
    records: list[Object]


async def export(
    store: Store, keyring: Keyring, heads: Path, allowlist: Allowlist, tenant: str, now: float
) -> AsyncIterator[Object]:
    """The store is verified on the way, so a log that was tampered with gets no checkpoint."""
    hash, records, removed = GENESIS, 0, 0
    async for found in walk(store, tenant, key_set(await keyring.public(tenant)), heads):
        if isinstance(found, Verified):
            removed += found.removed
        else:
            line = allowlist.apply(found)
            hash, records = linked(hash, line), records + 1
            yield line | {"hash": hash}
    signer, keys = await keyring.signer(tenant), await keyring.published(tenant, hash)
    said = Exported(
        tenant=tenant, time=now, records=records, removed=removed, hash=hash, keys=keys_digest(keys)
    )
    signed = await signer.asign("narrows-export+jws", said)
    yield msgspec.to_builtins(Closing(format=1, tenant=tenant, checkpoint=signed, keys=keys))


async def ship(
    store: Store, control: Depository, allowlist: Allowlist, region: str, days: float
) -> None:
    """Sends what control does not yet hold. One chain's trouble holds up no other."""
    trouble = None
    for tenant, chain, shipped, newest in await store.all(
        "SELECT * FROM (SELECT tenant, id, coalesce(shipped, 0) AS shipped,"
        " (SELECT max(seq) FROM log WHERE log.chain = id) AS newest"
        " FROM chains LEFT JOIN log_extents ON chain = id) AS chains WHERE newest > shipped"
    ):
        try:
            require_region(region, await control.region(tenant))  # before any of it has left
            while shipped < newest and (found := await rows(store, chain, shipped)):
                first, last = found[0][0], found[-1][0]
                records = [allowlist.apply(body) for _, _, body in found]
                inner = Shipment(chain=chain, first=first, last=last, records=records)
                sealed = allowlist.key.seal(tenant, "evidence", inner)
                batch = Batch(chain=chain, first=first, last=last, sealed=sealed)
                # Control may hold a shorter batch from this record on, whose answer was lost.
                shipped = max(first, min(last, await control.deposit(tenant, region, days, batch)))
                await store.one(
                    "INSERT INTO log_extents (chain, shipped) VALUES ($1, $2) ON CONFLICT (chain)"
                    " DO UPDATE SET shipped = $2 WHERE log_extents.shipped < $2",
                    chain,
                    shipped,
                )
        except Refused as refusal:
            trouble = refusal
    if trouble:
        raise trouble


def unseal(key: CustomerKey, tenant: str, batch: Batch) -> list[Object]:
    inner = key.open(tenant, "evidence", batch.sealed, Shipment)
    if (inner.chain, inner.first, inner.last) != (batch.chain, batch.first, batch.last):
        raise Refused("log.broken", "Control has put one batch of evidence in another's place.")
    return inner.records
