"""What the roles need from a database. One set of SQL, with `$1` for a parameter, serves all."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from narrows.contract.refusal import Refused

Row: TypeAlias = Any  # a tuple of columns
Parameter: TypeAlias = str | int | float | None


class Queries(Protocol):
    async def all(self, sql: str, *parameters: Parameter) -> list[Row]: ...

    async def one(self, sql: str, *parameters: Parameter) -> Row | None: ...


class Store(Queries, Protocol):
    """Outside a transaction, each statement commits by itself."""

    shared: bool  # other processes use it too

    def transaction(self, *, durable: bool = False) -> AbstractAsyncContextManager[Queries]:
        """Await nothing but its queries inside. A `durable` one is on the disk when it ends."""

    async def tell(self, news: str) -> None:
        """Passes `news` to every process that listens. It may be lost."""

    async def listen(self, hear: Callable[[str], Awaitable[None]]) -> None: ...

    async def close(self) -> None: ...


def unavailable(error: Exception) -> Refused:
    return Refused(
        "store.unavailable",
        f"The kernel cannot use its store: {str(error) or type(error).__name__}.",
        "Check that it is up and has disk space, or restore it from a backup.",
    )


@lru_cache
def marks(count: int, *, after: int = 0) -> str:
    """Parameters for an `IN (...)`."""
    return ", ".join(f"${after + n + 1}" for n in range(count))


def missing_migrations(applied: set[str]) -> Iterator[tuple[str, str]]:
    known = {each.name: each for each in Path(__file__).with_name("migrations").iterdir()}
    if newer := sorted(applied - known.keys()):
        raise Refused(
            "store.newer", f"A newer narrows wrote this store ({newer[0]}).", "Upgrade narrows."
        )
    for name in sorted(known.keys() - applied):
        yield name, known[name].read_text()
