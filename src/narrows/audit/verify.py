"""Checks a chain of records against its signed checkpoints."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from narrows.audit.reader import chains
from narrows.audit.record import Checkpoint, Cut, chained
from narrows.contract.refusal import Refused
from narrows.contract.signed import KeySet, Purpose, verify
from narrows.store.database import Queries, Row

Signed = TypeVar("Signed", Checkpoint, Cut)


class Verified(Struct, frozen=True):
    chain: str
    records: int
    signed: int  # how many of them a checkpoint covers
    removed: int  # older ones, by retention


class ChainCheck:
    """Is fed a chain in order, and raises at the first record that is not as it was written."""

    def __init__(self, start: Cut, checkpoints: Iterable[str], keys: KeySet) -> None:
        self.start, self._chain, self._seq, self._hash = start, start.chain, start.seq, start.hash
        self._signed: dict[int, str] = {}
        if not start.whole:
            raise broken(f"Chain {start.chain} was changed before record {start.seq + 1}.")
        for raw in checkpoints:
            point = _opened(raw, "narrows-checkpoint+jws", keys, Checkpoint, start)
            if self._signed.setdefault(point.seq, point.hash) != point.hash:
                raise broken(f"Two different records were signed as {self._chain}-{point.seq}.")

    def feed(self, seq: int, hash: str, body: bytes) -> None:
        self._seq, self._hash = self._seq + 1, chained(self._hash, body)
        if seq != self._seq:
            raise broken(f"Record {self._chain}-{self._seq} is missing or out of order.")
        if hash != self._hash:
            raise broken(f"Record {self._chain}-{seq} has been changed.")
        if self._signed.get(seq, hash) != hash:
            raise broken(f"The records up to {self._chain}-{seq} are not those that were signed.")

    def finish(self) -> Verified:
        signed, removed = max(self._signed, default=0), self.start.seq
        if signed > self._seq:
            raise broken(f"Chain {self._chain} ends at {self._seq}, but {signed} were signed.")
        if removed and signed <= removed:
            raise broken(f"Chain {self._chain} has lost its checkpoint.")
        return Verified(self._chain, self._seq - removed, signed - removed, removed)


async def walk(
    queries: Queries, tenant: str, keys: KeySet, heads: Path
) -> AsyncIterator[str | Verified]:
    """The bodies of each chain's records, and after them the verdict on that chain."""
    kept = {file.name: file.read_text() for file in (heads / tenant).glob("????????")}
    for chain in sorted({*await chains(queries, tenant), *kept}):
        start = await start_of(queries, tenant, chain, keys)
        signed = await checkpoints(queries, chain) + ([kept[chain]] if chain in kept else [])
        check, after = ChainCheck(start, signed, keys), start.seq
        while batch := await rows(queries, chain, after):
            if batch[0][0] > after + 1 and await start_of(queries, tenant, chain, keys) != start:
                raise Refused("log.trimmed", "Retention overtook the reading.", "Try again.")
            for after, hash, body in batch:
                check.feed(after, hash, body.encode())
                yield body
            await asyncio.sleep(0)  # calls go on meanwhile
        yield check.finish()


async def verify_store(queries: Queries, tenant: str, keys: KeySet, heads: Path) -> list[Verified]:
    return [each async for each in walk(queries, tenant, keys, heads) if isinstance(each, Verified)]


async def start_of(queries: Queries, tenant: str, chain: str, keys: KeySet) -> Cut:
    genesis = Cut(tenant=tenant, chain=chain)
    row = await queries.one("SELECT cut FROM log_extents WHERE chain = $1 AND cut <> ''", chain)
    return _opened(row[0], "narrows-cut+jws", keys, Cut, genesis) if row else genesis


async def checkpoints(queries: Queries, chain: str) -> list[str]:
    """The newest vouches for all before it, since each hash covers the one before."""
    row = await queries.one(
        "SELECT signed FROM checkpoints WHERE chain = $1 ORDER BY seq DESC LIMIT 1", chain
    )
    return [row[0]] if row else []


async def rows(queries: Queries, chain: str, after: int) -> list[Row]:
    return await queries.all(
        "SELECT seq, hash, body FROM log WHERE chain = $1 AND seq > $2 ORDER BY seq LIMIT 500",
        chain,
        after,
    )


def broken(reason: str) -> Refused:
    return Refused("log.broken", reason, "Keep a copy of the store, and treat it as an incident.")


def _opened(raw: str, purpose: Purpose, keys: KeySet, shape: type[Signed], of: Cut) -> Signed:
    try:
        point, _ = verify(raw, purpose, keys, shape)
    except Refused:
        raise broken(f"A checkpoint of chain {of.chain} has no valid signature.") from None
    if (point.tenant, point.chain) != (of.tenant, of.chain):
        raise broken(f"A checkpoint of chain {of.chain} belongs to another chain.")
    return point
