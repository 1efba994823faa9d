"""Reads the log. No query grows with its length."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from narrows.audit.record import REFUSED, Record, indexed, position
from narrows.contract.refusal import Refused
from narrows.store.database import Queries

_WINDOW = 5000  # records looked at for one page of a search
_MAX_STORY = 300
_decode = msgspec.json.Decoder(Record).decode


class Page(Struct, frozen=True):
    records: list[Record]  # newest first
    next: str  # pass it as `before` for the older ones; "" when there are none


async def search(
    queries: Queries,
    tenant: str,
    *,
    task: str = "",
    refused: bool = False,
    text: str = "",
    before: str = "",
    limit: int = 50,
) -> Page:
    """A page can be short, even empty, and still have a `next`."""
    ends = dict(map(position, before.split(","))) if before else None
    wanted = msgspec.json.encode(text).decode()[1:-1].lower()
    window = _WINDOW if text or (task and refused) else limit + 1
    rows: list[tuple[Record, bool]] = []
    cursors: dict[str, int] = {}
    horizon = 0.0
    for chain in await chains(queries, tenant):
        if end := cursors.setdefault(chain, ends.get(chain, 0) if ends else 2**62):
            bodies = await _newest(queries, chain, end, task, refused, window)
            records = [_decode(body) for body in bodies]
            rows += zip(records, (wanted in body.lower() for body in bodies), strict=True)
            if len(records) == window:  # older records of this chain are still unread
                horizon = max(horizon, records[-1].time)

    found: list[Record] = []
    rows.sort(key=lambda row: (row[0].time, position(row[0].id)), reverse=True)
    more = horizon > 0
    for record, has_text in rows:
        if len(found) == limit or record.time < horizon:
            more = True
            break
        chain, seq = position(record.id)
        cursors[chain] = min(cursors[chain], seq)
        if has_text and (record.refuses or not refused):
            found.append(record)
    return Page(found, ",".join(f"{c}-{seq}" for c, seq in cursors.items()) if more else "")


async def story(queries: Queries, tenant: str, id: str) -> list[Record]:
    """All that led to a record and came of it, oldest first.

    `id` may also be a request's id or hash, or an id that a call named or made.
    """
    ours = await chains(queries, tenant)
    found: dict[str, Record] = {}
    asked: set[str] = set()
    links = [id, f"request:{id}", f"uses:{id}", f"made:{id}"]
    while links and len(found) < _MAX_STORY:
        if (link := links.pop()) in asked:
            continue
        asked.add(link)
        for record in await _linked(queries, ours, link):
            if found.setdefault(record.id, record) is record:
                links += _leads(record)
                if record.kind == "decision" and record.outcome == "allow":
                    links += await _outcome(queries, record)
    if not found:
        raise Refused("log.unknown", f"The log has nothing on {id:.100}.", "See `narrows log`.")
    return sorted(found.values(), key=lambda record: (record.time, position(record.id)))


async def chains(queries: Queries, tenant: str) -> list[str]:
    return [id for (id,) in await queries.all("SELECT id FROM chains WHERE tenant = $1", tenant)]


async def _newest(
    queries: Queries, chain: str, end: int, task: str, refused: bool, most: int
) -> list[str]:
    if task:
        source, key = "log WHERE task = $4", task
    elif refused:
        source, key = "log_links JOIN log USING (chain, seq) WHERE link = $4", REFUSED
    else:
        source, key = "log WHERE $4 = ''", ""
    rows = await queries.all(
        f"SELECT body FROM {source} AND chain = $1 AND seq < $2 ORDER BY seq DESC LIMIT $3",
        chain,
        end,
        most,
        key,
    )
    return [body for (body,) in rows]


async def _linked(queries: Queries, ours: list[str], link: str) -> list[Record]:
    rows = []
    for chain in ours:
        if position(link)[0] == chain:
            query = "SELECT body FROM log WHERE chain = $1 AND seq = $2"
            rows += await queries.all(query, *position(link))
        rows += await queries.all(
            "SELECT body FROM log_links JOIN log USING (chain, seq)"
            " WHERE link = $1 AND chain = $2 ORDER BY seq DESC LIMIT $3",
            indexed(link),
            chain,
            _MAX_STORY,
        )
    return [_decode(body) for (body,) in rows]


async def _outcome(queries: Queries, decision: Record) -> list[str]:
    chain, seq = position(decision.id)
    row = await queries.one(
        "SELECT seq FROM (SELECT seq, body FROM log WHERE task = $1 AND chain = $2 AND seq > $3"
        " ORDER BY seq LIMIT $4) AS later WHERE body LIKE $5 LIMIT 1",
        decision.task,
        chain,
        seq,
        10 * _WINDOW,
        f'%"cause":"{decision.id}"%',
    )
    return [f"{chain}-{row[0]}"] if row else []


def _leads(record: Record) -> Iterator[str]:
    """Calls that merely name the same id are not one story. Making it and using it are."""
    yield from filter(None, (record.id, record.cause))
    for link in record.links:
        kind, _, name = link.partition(":")
        yield {"uses": f"made:{name}", "made": f"uses:{name}"}.get(kind, link)
