"""Checks a chain of records against its signed checkpoints."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from msgspec import Struct

from narrows.audit.reader import chains
from narrows.audit.record import GENESIS, Checkpoint, chained
from narrows.contract.refusal import Refused
from narrows.contract.signed import KeySet, verify
from narrows.store.database import Queries, Row


class Verified(Struct, frozen=True):
    chain: str
    records: int
    signed: int  # how many of them a checkpoint covers


class ChainCheck:
    """Is fed a chain in order, and raises at the first record that is not as it was written."""

    def __init__(self, tenant: str, chain: str, checkpoints: Iterable[str], keys: KeySet) -> None:
        self._chain, self._seq, self._hash = chain, 0, GENESIS
        self._signed: dict[int, str] = {}
        for raw in checkpoints:
            try:
                point, _ = verify(raw, "narrows-checkpoint+jws", keys, Checkpoint)
            except Refused:
                raise _broken(f"A checkpoint of chain {chain} has no valid signature.") from None
            if (point.tenant, point.chain) != (tenant, chain):
                raise _broken(f"A checkpoint of chain {chain} belongs to another chain.")
            if self._signed.setdefault(point.seq, point.hash) != point.hash:
                raise _broken(f"Two different records were signed as {chain}-{point.seq}.")

    def feed(self, seq: int, hash: str, body: bytes) -> None:
        self._seq, self._hash = self._seq + 1, chained(self._hash, body)
        if seq != self._seq:
            raise _broken(f"Record {self._chain}-{self._seq} is missing or out of order.")
        if hash != self._hash:
            raise _broken(f"Record {self._chain}-{seq} has been changed.")
        if self._signed.get(seq, hash) != hash:
            raise _broken(f"The records up to {self._chain}-{seq} are not those that were signed.")

    def finish(self) -> Verified:
        if (signed := max(self._signed, default=0)) > self._seq:
            raise _broken(f"Chain {self._chain} ends at {self._seq}, but {signed} were signed.")
        return Verified(self._chain, self._seq, signed)


async def verify_store(queries: Queries, tenant: str, keys: KeySet, heads: Path) -> list[Verified]:
    kept = {file.name: file.read_text() for file in (heads / tenant).glob("????????")}
    found = []
    for chain in sorted({*await chains(queries, tenant), *kept}):
        signed = await checkpoints(queries, chain) + ([kept[chain]] if chain in kept else [])
        check = ChainCheck(tenant, chain, signed, keys)
        async for seq, hash, body in rows(queries, chain):
            check.feed(seq, hash, body.encode())
        found.append(check.finish())
    return found


async def checkpoints(queries: Queries, chain: str) -> list[str]:
    """The newest vouches for all before it, since each hash covers the one before."""
    row = await queries.one(
        "SELECT signed FROM checkpoints WHERE chain = $1 ORDER BY seq DESC LIMIT 1", chain
    )
    return [row[0]] if row else []


async def rows(queries: Queries, chain: str) -> AsyncIterator[Row]:
    seq = -1
    while batch := await queries.all(
        "SELECT seq, hash, body FROM log WHERE chain = $1 AND seq > $2 ORDER BY seq LIMIT 1000",
        chain,
        seq,
    ):
        for row in batch:
            yield row
        seq = batch[-1][0]
        await asyncio.sleep(0)  # calls go on meanwhile


def _broken(reason: str) -> Refused:
    return Refused("log.broken", reason, "Keep a copy of the store, and treat it as an incident.")
