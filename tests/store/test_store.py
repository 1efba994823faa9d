import asyncio

import pytest

from narrows.contract.refusal import Refused
from narrows.store.postgres import Postgres
from narrows.store.sqlite import SQLite


@pytest.fixture(params=["sqlite", "postgres"])
def opened(request, tmp_path):
    url = request.param == "postgres" and request.getfixturevalue("postgres")

    async def opened():
        return await Postgres.open(url) if url else SQLite(tmp_path / "narrows.db")

    return opened


async def test_a_transaction_that_fails_leaves_nothing(opened):
    store = await opened()
    with pytest.raises(Refused, match="cannot use its store"):
        async with store.transaction(durable=True) as queries:
            for _ in range(2):
                await queries.one("INSERT INTO epochs VALUES ($1, $2)", "'; DROP TABLE epochs", 1)
    assert await store.all("SELECT * FROM epochs") == []
    await store.close()


async def test_a_store_from_a_newer_narrows_is_left_alone(opened):
    store = await opened()
    await store.one("INSERT INTO migrations VALUES ('999_later.sql')")
    await store.close()
    with pytest.raises(Refused, match="newer narrows"):
        await opened()


async def test_several_starters_migrate_one_database(postgres):
    stores = await asyncio.gather(*(Postgres.open(postgres) for _ in range(6)))
    for store in stores:
        assert await store.all("SELECT * FROM tasks") == []
        await store.close()
