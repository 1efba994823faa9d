"""I3: reads records from where the bundle says they are, as they are at the time of asking."""

import asyncio
import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

from narrows.broker.queries import POSTGRES, Queries
from narrows.broker.records import Row
from narrows.broker.tables import Fields, fields, read_table
from narrows.contract.bundle import Bundle, Records
from narrows.contract.canonical import MAX_BYTES, digest, parse
from narrows.contract.kinds import Kind, Place, Value, read
from narrows.contract.refusal import Refused
from narrows.resource.routes import segment
from narrows.wire.services import Services

logger = logging.getLogger(__name__)

Index = dict[tuple[str, ...], Fields]

_TICK_NS = 2 * 10**9  # the coarsest clock that a file system stamps a change with
_PROBE = "narrows-check"


@dataclass
class _Table:
    """A file as it was last read."""

    reading: asyncio.Lock = field(default_factory=asyncio.Lock)
    stamp: tuple[int, ...] = ()  # empty while a change could still go unnoticed
    hash: bytes = b""
    rows: list[Fields] = field(default_factory=list)
    indexes: dict[Kind, Index] = field(default_factory=dict)


class RecordSources:
    def __init__(self, services: Services | None = None) -> None:
        self._services, self._queries = services, Queries()
        self._tables: dict[tuple[str, str], _Table] = defaultdict(_Table)

    async def row(self, bundle: Bundle, records: str, kind: Kind, key: Value) -> Row | None:
        try:
            return await self._row(bundle, records, kind, key)
        except Refused as refusal:
            if refusal.code != "records.unreadable":
                raise
            logger.warning("%r", refusal.reason)  # it can quote a row, so no agent is told it
            remedy = "The operator finds the cause in kernel.log."
            raise Refused(refusal.code, f"The records {records} cannot be read.", remedy) from None

    async def _row(self, bundle: Bundle, records: str, kind: Kind, key: Value) -> Row | None:
        source = bundle.records[records]
        with _reading(records):
            if source.file:
                index = await self._index(bundle, source, kind)
            elif source.url:
                index = await self._ask_service(bundle, source, kind, key)
            else:
                index = await self._ask_database(bundle, source, kind, key)
        if (found := index.get(key.parts)) is None:
            return None
        version = found.get(source.version)
        # I4: people edit a file without raising its version, and that must void an approval too.
        if source.file or not version:
            version += f"#{digest('row', dict(found))[:16]}"
        return Row(found.get(source.key), version, found)

    async def check(self, bundle: Bundle, records: str) -> None:
        """For `apply`: the source can be read, and a file has the columns that tools rely on."""
        source, kinds, columns = bundle.records[records], set[Kind](), set[str]()
        for tool in bundle.tools.values():
            for argument in tool.arguments.values():
                picker, _, column = argument.matches.rpartition(".")
                if argument.records == records:
                    kinds.add(argument.kind)
                if picker and tool.arguments[picker].records == records:
                    columns.add(column)
        if not source.file:
            await self._row(bundle, records, "id", read("id", _PROBE, Place()))
            return
        with _reading(records):
            for kind in kinds or {"id"}:
                rows = (await self._index(bundle, source, kind)).values()
                for column in columns if rows else ():
                    if not any(row.get(column) for row in rows):
                        raise ValueError(f"No row has a `{column}`. Check the column's name")

    async def close(self) -> None:
        await self._queries.close()

    async def _index(self, bundle: Bundle, source: Records, kind: Kind) -> Index:
        file = _out_of_reach(bundle, source.file)
        table = self._tables[file, source.key]
        async with table.reading:
            if table.stamp != _stamp(os.stat(file)):
                await asyncio.to_thread(_reread, table, file, source.key)
            if kind not in table.indexes:
                table.indexes[kind] = await asyncio.to_thread(_by_key, table.rows, source.key, kind)
            return table.indexes[kind]

    async def _ask_service(self, bundle: Bundle, source: Records, kind: Kind, key: Value) -> Index:
        assert self._services
        path, mark, query = source.url.partition("?")
        if "{key}" in query:
            query = query.replace("{key}", quote(key.text, safe=""))
        else:
            path = path if "{key}" in path else path.rstrip("/") + "/{key}"
            path = path.replace("{key}", segment("the key", key.text))
        answer = await self._services.send(bundle, source, "GET", path + mark + query)
        if answer.status == 404:
            return {}
        if answer.status != 200:
            raise ValueError(f"The service answered {answer.status}")
        found = parse(answer.body)
        items = found if isinstance(found, list) else [found]
        rows = [fields(item) if isinstance(item, dict) else Fields() for item in items]
        if not all(row.get(source.key) for row in rows):
            raise ValueError(f"The service's answer has no `{source.key}`")
        return _by_key(rows, source.key, kind)

    async def _ask_database(self, bundle: Bundle, source: Records, kind: Kind, key: Value) -> Index:
        if not isinstance(database := source.database, str):
            assert self._services
            database = await self._services.secret(bundle.tenant, database.secret)
        if not database.startswith(POSTGRES):
            if "://" in (database := database.removeprefix("sqlite:///")):
                raise ValueError("The database is neither a SQLite file nor a postgresql:// URL")
            database = _out_of_reach(bundle, database)
        rows = await self._queries.rows(database, source.query, source.key, kind, key)
        return _by_key(map(fields, rows), source.key, kind)


@contextmanager
def _reading(records: str) -> Iterator[None]:
    """Records that cannot be read are not empty: a rule that holds calls back may rest on them."""
    try:
        yield
    except (OSError, ValueError, Refused) as error:
        if isinstance(error, Refused) and error.code in ("records.writable", "request.target"):
            raise
        cause = str(error).rstrip(".") or "There was no answer in time"
        reason = f"The records {records} cannot be read. {cause:.400}."
        raise Refused("records.unreadable", reason) from None


def _out_of_reach(bundle: Bundle, stated: str) -> str:
    """I3: a file endorses nothing if a task can write it, or any link on the way to it."""
    file = os.path.join(bundle.folder, os.path.expanduser(stated))
    os.stat(file)  # so its links are no loop
    writable = [folder for server in bundle.servers.values() for folder in server.write]
    writable += [folder for sandbox in bundle.sandboxes.values() for folder in sandbox.write]
    if writable:
        for step in _steps(Path(file)):
            if folder := next((each for each in writable if step.is_relative_to(each)), None):
                raise Refused(
                    "records.writable",
                    f"{stated} is in {folder}, which a task can write, so it endorses nothing.",
                    "Move it out of every `write` folder.",
                )
    return file


def _steps(path: Path) -> Iterator[Path]:
    """Where the file really is, and where each link is that leads to it."""
    yield Path(os.path.realpath(path))
    for each in (path, *path.parents):
        if each.is_symlink():
            yield (link := each.parent.resolve() / each.name)
            yield from _steps(link.parent / each.readlink())


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _reread(table: _Table, file: str, key: str) -> None:
    table.stamp, before, began = (), os.stat(file), time.time_ns()
    if before.st_size > MAX_BYTES:
        raise ValueError(f"The file is over {MAX_BYTES >> 20} MiB. Use a database")
    content = Path(file).read_bytes()
    if _stamp(os.stat(file)) != _stamp(before):
        raise ValueError("The file is being written. Try again")
    if (hash := sha256(content).digest()) != table.hash:
        table.rows, table.indexes, table.hash = list(read_table(file, content, key)), {}, hash
    if began - before.st_ctime_ns > _TICK_NS:
        table.stamp = _stamp(before)


def _by_key(rows: Iterable[Fields], key: str, kind: Kind) -> Index:
    index, place = Index(), Place()
    for row in rows:
        parts = None
        with suppress(ValueError):  # what is no target of this kind is never asked for
            parts = read(kind, row.get(key), place).parts
        if parts and index.setdefault(parts, row) is not row:
            raise ValueError(f"Two rows have the {key} {row.get(key):.80}. Remove one")
    return index
