"""Keeps each tenant's log within a size, by removing its oldest records under a signed cut."""

import asyncio
from collections import Counter
from contextlib import suppress

import msgspec

from narrows.audit.record import REFUSED, Cut, Record, chained, indexed
from narrows.audit.verify import rows, start_of
from narrows.contract.refusal import Refused
from narrows.contract.signed import key_set
from narrows.store.database import Row, Store
from narrows.store.keyring import Keyring

_KEPT = 0.9  # of the limit, so that a full log is not cut at every turn


async def trim(store: Store, keyring: Keyring, limit: int) -> None:
    """`limit` is in bytes of records, for each tenant, so that none can push out another's."""
    await _weigh(store)
    sizes = Counter[str]()
    query = "SELECT tenant, bytes FROM chains JOIN log_extents ON chain = id"
    for tenant, size in await store.all(query):
        sizes[tenant] += size
    for tenant, size in sizes.items():
        excess = size - int(limit * _KEPT) if size > limit else 0
        while excess > 0 and (batch := await _oldest(store, tenant, excess)):
            excess -= await _remove(store, keyring, tenant, *batch)
            await asyncio.sleep(0)  # calls go on meanwhile


async def _weigh(store: Store) -> None:
    """Counts what checkpoints have come to cover. The newest checkpoint vouches for all."""
    for chain, weighed, signed in await store.all(
        "SELECT * FROM (SELECT id, coalesce(weighed, 0) AS weighed,"
        " (SELECT max(seq) FROM checkpoints WHERE checkpoints.chain = id) AS signed"
        " FROM chains LEFT JOIN log_extents ON chain = id) AS chains WHERE signed > weighed"
    ):
        async with store.transaction() as queries:
            await queries.one(
                "INSERT INTO log_extents (chain) VALUES ($1) ON CONFLICT DO NOTHING", chain
            )
            await queries.one(
                "UPDATE log_extents SET weighed = $3, bytes = bytes + ("
                " SELECT coalesce(sum(octet_length(body)), 0) FROM log"
                " WHERE chain = $1 AND seq > $2 AND seq <= $3) WHERE chain = $1 AND weighed = $2",
                chain,
                weighed,
                signed,
            )
            await queries.one(
                "DELETE FROM checkpoints WHERE chain = $1 AND seq < $2", chain, signed
            )


async def _oldest(store: Store, tenant: str, excess: int) -> tuple[str, int, list[Row]] | None:
    """The record that a chain's checkpoint names always stays: the chain goes on from it."""
    firsts = await store.all(
        "SELECT id, start, weighed,"
        " (SELECT body FROM log WHERE chain = id AND seq < weighed ORDER BY seq LIMIT 1)"
        " FROM chains JOIN log_extents ON chain = id WHERE tenant = $1",
        tenant,
    )
    if not (firsts := [row for row in firsts if row[3] is not None]):
        return None
    chain, start, weighed, _ = min(firsts, key=lambda row: _read(row[3]).time)
    batch = []
    for row in await rows(store, chain, start):
        if excess > 0 and row[0] < weighed:
            batch.append(row)
            excess -= len(row[2].encode())
    return (chain, start, batch) if batch else None


async def _remove(
    store: Store, keyring: Keyring, tenant: str, chain: str, start: int, batch: list[Row]
) -> int:
    """Tampering must not age out of the log, so a cut carries it forward."""
    try:
        last = await start_of(store, tenant, chain, key_set(await keyring.public(tenant)))
    except Refused as refusal:
        if refusal.code != "log.broken":
            raise
        last = Cut(tenant=tenant, chain=chain, whole=False)
    for seq, hash, body in batch:
        follows = (seq, hash) == (last.seq + 1, chained(last.hash, body.encode()))
        last = Cut(tenant=tenant, chain=chain, seq=seq, hash=hash, whole=last.whole and follows)
    signed = await keyring.sign(tenant, "narrows-cut+jws", last)
    size = sum(len(body.encode()) for _, _, body in batch)
    links = {REFUSED, *(link for _, _, body in batch for link in _read(body).links)}
    async with store.transaction() as queries:
        if await queries.one(  # unless another broker came first
            "UPDATE log_extents SET start = $3, cut = $4, bytes = bytes - $5"
            " WHERE chain = $1 AND start = $2 RETURNING chain",
            chain,
            start,
            last.seq,
            signed,
            size,
        ):
            await queries.one("DELETE FROM log WHERE chain = $1 AND seq <= $2", chain, last.seq)
            for link in links:
                query = "DELETE FROM log_links WHERE link = $1 AND chain = $2 AND seq <= $3"
                await queries.one(query, indexed(link), chain, last.seq)
    return size


def _read(body: str) -> Record:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(body, type=Record)
    return Record(tenant="", kind="")
