"""Writes one point's log: a hash chain for each tenant, with signed checkpoints."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from narrows.audit.record import GENESIS, REFUSED, Checkpoint, Record, chained, indexed
from narrows.contract.refusal import Refused
from narrows.contract.signed import key_set, verify
from narrows.store.database import Queries, Store
from narrows.store.keyring import Keyring
from narrows.wire.clock import Clock
from narrows.wire.files import write_durably

_MAX_NOTES = 10_000


@dataclass(slots=True)
class _Chain:
    id: str
    seq: int
    hash: str
    signed: int  # the last record that a checkpoint covers
    notes: list[Record] = field(default_factory=list)


class Log:
    """The newest checkpoint is also kept in `heads`, so that a shortened store is noticed."""

    def __init__(self, store: Store, keyring: Keyring, point: str, heads: Path, clock: Clock):
        self._store, self._keyring, self._point = store, keyring, point
        self.heads, self._clock = heads, clock
        self._chains: dict[str, _Chain] = {}
        self._writing = asyncio.Lock()
        self._refusals: dict[Hashable, Record] = {}
        self._repeats: Counter[Hashable] = Counter()
        self.listeners: list[Callable[[Record], None]] = []  # told of each, once it is stored

    async def write(self, record: Record, *, durable: bool = False) -> str:
        """Returns its id once it is stored, and raises if it could not be."""
        record.time = self._clock.now()
        await self._append(record.tenant, [record], durable)
        return record.id

    def note(self, record: Record) -> None:
        """For what follows a written record and holds nothing up. It goes out with the next."""
        record.time = self._clock.now()
        notes = self._chains[record.tenant].notes
        if len(notes) < _MAX_NOTES:
            notes.append(record)

    async def write_refusal(self, record: Record, sameness: Hashable) -> str:
        """A refusal like one since the last checkpoint is counted, and shares its id."""
        if sameness in self._refusals:
            self._repeats[sameness] += 1
        else:
            await self.write(record)
            self._refusals[sameness] = record
        return self._refusals[sameness].id

    async def flush(self) -> None:
        for tenant, chain in list(self._chains.items()):
            if chain.notes:
                await self._append(tenant, [], durable=False)

    async def checkpoint(self) -> None:
        for sameness, count in self._repeats.items():
            first = self._refusals[sameness]
            self.note(
                Record(
                    tenant=first.tenant,
                    kind="repeats",
                    task=first.task,
                    action=first.action,
                    code=first.code,
                    cause=first.id,
                    detail={"count": count},
                )
            )
        self._refusals, self._repeats = {}, Counter()
        await self.flush()
        for tenant, chain in list(self._chains.items()):
            if chain.seq > chain.signed:
                await self._sign(tenant, chain)

    async def _append(self, tenant: str, records: list[Record], durable: bool) -> None:
        async with self._writing:
            chain = self._chains.get(tenant) or await self._open(tenant)
            seq, hash, noted = chain.seq, chain.hash, len(chain.notes)
            written = chain.notes + records
            async with self._store.transaction(durable=durable) as queries:
                if self._store.shared:  # a commit can take effect though its answer is lost
                    seq, hash = await _head(queries, chain.id)
                for record in written:
                    seq += 1
                    hash = await _insert(queries, chain.id, seq, hash, record)
            chain.seq, chain.hash = seq, hash
            del chain.notes[:noted]
        for record in written:
            for listener in self.listeners:
                listener(record)

    async def _open(self, tenant: str) -> _Chain:
        (id,) = await self._store.one(
            "INSERT INTO chains VALUES ($1, $2, $3) ON CONFLICT (tenant, point)"
            " DO UPDATE SET point = $3 RETURNING id",
            secrets.token_hex(4),
            tenant,
            self._point,
        ) or ("",)
        seq, hash = await _head(self._store, id)
        # A shortened log must not be written on and signed anew as though it were whole.
        head = self.heads / tenant / id
        if head.exists():
            keys = key_set(await self._keyring.public(tenant))
            try:
                last, _ = verify(head.read_text(), "narrows-checkpoint+jws", keys, Checkpoint)
            except Refused:
                last = Checkpoint(tenant=tenant, chain=id, seq=0, hash="", time=0)
            query = "SELECT hash FROM log WHERE chain = $1 AND seq = $2"
            if await self._store.one(query, id, last.seq) != (last.hash,):
                rename = "UPDATE chains SET point = id WHERE id = $1"  # it stays, as evidence
                await self._store.one(rename, id)
                return await self._open(tenant)
        self._chains[tenant] = _Chain(id, seq, hash, signed=seq)
        return self._chains[tenant]

    async def _sign(self, tenant: str, chain: _Chain) -> None:
        point = Checkpoint(
            tenant=tenant, chain=chain.id, seq=chain.seq, hash=chain.hash, time=self._clock.now()
        )
        signed = await self._keyring.sign(tenant, "narrows-checkpoint+jws", point)
        async with self._store.transaction(durable=True) as queries:
            await queries.one(
                "INSERT INTO checkpoints VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
                chain.id,
                point.seq,
                signed,
            )
        write_durably(self.heads / tenant / chain.id, signed.encode())
        chain.signed = point.seq


async def _head(queries: Queries, chain: str) -> tuple[int, str]:
    query = "SELECT seq, hash FROM log WHERE chain = $1 ORDER BY seq DESC LIMIT 1"
    return await queries.one(query, chain) or (0, GENESIS)


async def _insert(queries: Queries, chain: str, seq: int, previous: str, record: Record) -> str:
    record.id = f"{chain}-{seq}"
    body = msgspec.json.encode(record)
    hash = chained(previous, body)
    await queries.one(
        "INSERT INTO log VALUES ($1, $2, $3, $4, $5)", chain, seq, record.task, hash, body.decode()
    )
    for link in {*record.links, REFUSED} if record.refuses else set(record.links):
        await queries.one("INSERT INTO log_links VALUES ($1, $2, $3)", indexed(link), chain, seq)
    return hash
