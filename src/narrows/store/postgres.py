"""The store of a fleet. Any number of processes share it, and every commit is durable."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from narrows.contract.refusal import Refused
from narrows.store.database import Parameter, Queries, Row, missing_migrations, unavailable

try:
    import asyncpg
except ImportError:
    raise Refused(
        "extra.missing", "PostgreSQL needs the extra `postgres`.", "Install narrows[postgres]."
    ) from None

_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
_PATIENCE = 10  # seconds
_MIGRATING = 0x6E6172726F7773  # an advisory lock: "narrows"


class _Queries:
    def __init__(self, link: Any) -> None:
        self._link = link

    async def all(self, sql: str, *parameters: Parameter) -> list[Row]:
        try:
            async with asyncio.timeout(_PATIENCE):
                return [tuple(row) for row in await self._link.fetch(sql, *parameters)]
        except asyncpg.CharacterNotInRepertoireError:
            raise Refused("request.malformed", "A name cannot hold a NUL character.") from None
        except _FAILURES as error:
            raise unavailable(error) from error

    async def one(self, sql: str, *parameters: Parameter) -> Row | None:
        rows = await self.all(sql, *parameters)
        return rows[0] if rows else None


class Postgres(_Queries):
    shared = True

    def __init__(self, pool: Any, url: str) -> None:
        super().__init__(pool)
        self._url = url

    @classmethod
    async def open(cls, url: str) -> "Postgres":
        try:
            pool = await asyncpg.create_pool(
                url,
                min_size=1,
                max_size=8,
                timeout=_PATIENCE,
                reset=_as_it_was,
                server_settings={"idle_in_transaction_session_timeout": f"{_PATIENCE}s"},
            )
        except (*_FAILURES, ValueError) as error:
            raise unavailable(error) from None
        try:
            await _migrate(pool)
        except BaseException:
            pool.terminate()
            raise
        return cls(pool, url)

    @asynccontextmanager
    async def transaction(self, *, durable: bool = False) -> AsyncIterator[Queries]:
        try:
            async with self._link.acquire(timeout=_PATIENCE) as link, link.transaction():
                yield _Queries(link)
        except _FAILURES as error:
            raise unavailable(error) from error

    async def tell(self, news: str) -> None:
        await self.one("SELECT pg_notify('narrows', $1)", news)

    async def listen(self, hear: Callable[[str], Awaitable[None]]) -> None:
        """Until cancelled. After each connection it says "*", as news may have been missed."""
        while True:
            with suppress(*_FAILURES):
                link = await asyncpg.connect(self._url, timeout=_PATIENCE)
                try:
                    await link.add_listener("narrows", _by_news(hear))
                    await hear("*")
                    while await link.fetchval("SELECT true", timeout=_PATIENCE):  # noqa: ASYNC110
                        await asyncio.sleep(1)
                finally:
                    link.terminate()
            await asyncio.sleep(0.5)

    async def close(self) -> None:
        self._link.terminate()


def _by_news(hear: Callable[[str], Awaitable[None]]) -> Callable[..., Awaitable[None]]:
    async def heard(link: object, process: int, channel: str, news: str) -> None:
        await hear(news)

    return heard


async def _as_it_was(link: object) -> None:
    """No query changes a session, so a connection goes back to the pool with no round trip."""


async def _migrate(pool: Any) -> None:
    """Of several starters, one migrates while the others wait."""
    try:
        async with pool.acquire() as link, link.transaction():
            await link.execute("SELECT pg_advisory_xact_lock($1)", _MIGRATING)
            await link.execute("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)")
            applied = {name for (name,) in await link.fetch("SELECT name FROM migrations")}
            for name, sql in missing_migrations(applied):
                await link.execute(sql.replace(" WITHOUT ROWID", ""))
                await link.execute("INSERT INTO migrations VALUES ($1)", name)
    except _FAILURES as error:
        raise unavailable(error) from None
