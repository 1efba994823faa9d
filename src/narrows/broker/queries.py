"""Records from the operator's own SQL query, read-only and one key at a time."""

import asyncio
from contextlib import closing
from typing import Any

import apsw

from narrows.contract.canonical import Object
from narrows.contract.kinds import Kind, Value

POSTGRES = ("postgresql://", "postgres://")
_SECONDS = 10
# How a column is brought to the normal form of a kind that has several spellings.
_FOLDED = {"email": "lower({})", "account": "lower(replace(replace({}, ' ', ''), '-', ''))"}


class Queries:
    """A method raises ValueError with the database's complaint."""

    def __init__(self) -> None:
        self._pools: dict[str, Any] = {}
        self._opening = asyncio.Lock()

    async def rows(
        self, database: str, query: str, column: str, kind: Kind, key: Value
    ) -> list[Object]:
        """Two at most, which is enough to tell a duplicate."""
        name = 'records."{}"'.format(column.replace('"', '""'))
        text = key.text.lower() if kind in _FOLDED else key.text
        where = _FOLDED.get(kind, "{}").format(name)
        sql = f"SELECT * FROM ({query.rstrip().rstrip(';')}\n) AS records WHERE {where}"
        if database.startswith(POSTGRES):
            return await self._postgres(database, sql, text)
        return await asyncio.to_thread(_sqlite, database, sql, text)

    async def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].terminate()

    async def _postgres(self, database: str, sql: str, key: str) -> list[Object]:
        try:
            import asyncpg
        except ImportError:
            raise ValueError("PostgreSQL needs the extra: install `narrows[postgres]`") from None
        try:
            async with asyncio.timeout(_SECONDS):
                async with self._opening:
                    if database not in self._pools:
                        self._pools[database] = await asyncpg.create_pool(database, min_size=0)
                async with self._pools[database].acquire() as link, link.transaction(readonly=True):
                    # The key is cast to the column's type, and not the reverse, to use its index.
                    (type,) = (await link.prepare(f"{sql} = $1")).get_parameters()
                    cast = f'$1::text::"{type.schema}"."{type.name}"'
                    try:
                        async with link.transaction():
                            await link.fetchval(f"SELECT {cast}", key)
                    except asyncpg.DataError:
                        return []  # the column can hold no such value
                    return list(map(dict, await link.fetch(f"{sql} = {cast} LIMIT 2", key)))
        except (asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            raise ValueError(str(error)) from None


def _sqlite(file: str, sql: str, key: str) -> list[Object]:
    number = int(key) if key.isascii() and key.isdecimal() and len(key) < 19 else key
    try:
        with closing(apsw.Connection(file, flags=apsw.SQLITE_OPEN_READONLY)) as link:
            link.set_busy_timeout(_SECONDS * 1000)
            cursor = link.execute(f"{sql} IN (?, ?) LIMIT 2", (key, number))
            return [
                {
                    name: value
                    for (name, _), value in zip(cursor.get_description(), row, strict=True)
                }
                for row in cursor
            ]
    except apsw.Error as error:
        raise ValueError(str(error)) from None
