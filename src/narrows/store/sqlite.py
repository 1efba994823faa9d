"""The store of one machine. One process owns the file, and no query ever yields to another."""

from collections.abc import Awaitable, Callable
from functools import cache, lru_cache
from pathlib import Path
from types import TracebackType

import apsw
import apsw.sqlite_extra

from narrows.store.database import Parameter, Row, missing_migrations, unavailable

_CHECKSUM_BYTES = 8


class _Queries:
    def __init__(self, connection: apsw.Connection, *, in_transaction: bool) -> None:
        self._connection, self._in_transaction = connection, in_transaction

    async def all(self, sql: str, *parameters: Parameter) -> list[Row]:
        return self._run(sql, parameters)

    async def one(self, sql: str, *parameters: Parameter) -> Row | None:
        rows = self._run(sql, parameters)
        return rows[0] if rows else None

    def _run(self, sql: str, parameters: tuple[Parameter, ...] = ()) -> list[Row]:
        try:
            if self._connection.in_transaction != self._in_transaction:
                raise RuntimeError("a transaction awaited something other than its own queries")
            return self._connection.execute(_numbered(sql), parameters).fetchall()
        except apsw.Error as error:
            raise unavailable(error) from error


class SQLite(_Queries):
    shared = False

    def __init__(self, file: Path) -> None:
        try:
            super().__init__(apsw.Connection(str(file), vfs=_checksummed()), in_transaction=False)
        except apsw.Error as error:
            raise unavailable(error) from error
        # A commit survives the process at once, and the machine once it is `durable`.
        self._run("PRAGMA page_size = 2048; PRAGMA locking_mode = EXCLUSIVE")
        self._connection.reserve_bytes(reserve=_CHECKSUM_BYTES)
        self._run("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        self._run("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)")
        applied = {name for (name,) in self._run("SELECT name FROM migrations")}
        for name, sql in missing_migrations(applied):
            self._run(f"BEGIN; {sql}; INSERT INTO migrations VALUES ($1); COMMIT", (name,))

    def transaction(self, *, durable: bool = False) -> "_Transaction":
        return _Transaction(self, durable)

    async def tell(self, news: str) -> None:
        """No other process is there to hear it."""

    async def listen(self, hear: Callable[[str], Awaitable[None]]) -> None:
        """Nor to tell anything."""

    async def close(self) -> None:
        self._connection.close()


class _Transaction(_Queries):
    def __init__(self, store: SQLite, durable: bool) -> None:
        super().__init__(store._connection, in_transaction=True)
        self._store, self._durable = store, durable

    async def __aenter__(self) -> "_Transaction":
        self._store._run("PRAGMA synchronous = FULL; BEGIN" if self._durable else "BEGIN")
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        try:
            if kind is None:
                self._run("COMMIT")
        finally:
            if self._connection.in_transaction:
                self._run("ROLLBACK")
            if self._durable:
                self._store._run("PRAGMA synchronous = NORMAL")


@cache
def _checksummed() -> str:
    """SQLite's own checksum on every page: a flipped bit must not lift a revocation."""
    apsw.sqlite_extra.load(apsw.Connection(":memory:"), "cksumvfs")
    return "cksmvfs"


@lru_cache(maxsize=1024)
def _numbered(sql: str) -> str:
    return sql.replace("$", "?")
