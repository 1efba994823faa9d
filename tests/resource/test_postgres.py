"""The example in examples/row-security, on a real PostgreSQL behind a real kernel."""

import runpy
import secrets

import asyncpg
import pytest

from narrows.app import resource_api
from narrows.contract.refusal import Refused
from narrows.resource.postgres import acting_for
from tests.project import REPOSITORY
from tests.resource.rig import rig  # noqa: F401
from tests.world import TENANT

EXAMPLE = REPOSITORY / "examples/row-security"
CONFIG = (EXAMPLE / "narrows.toml").read_text()


@pytest.fixture
async def db(postgres):
    """Roles belong to the whole cluster, so each test names its own."""
    owner, suffix = await asyncpg.connect(postgres), secrets.token_hex(4)
    schema = (EXAMPLE / "schema.sql").read_text()
    for role in ("invoices_api", "clerk", "treasurer"):
        schema = schema.replace(role, role + suffix)
    await owner.execute(schema)
    yield owner, suffix, postgres.replace("//narrows@", f"//invoices_api{suffix}@")
    await owner.close()


@pytest.fixture
async def call_of(rig):  # noqa: F811
    await rig.apply(CONFIG)
    guard = await rig.guard("invoices")

    async def call_of(person):
        rig.task = await rig.world.task(principal=person)
        return await guard.averify(await rig.artifact("invoices.vendors"), "vendors", {})

    return call_of


async def test_an_agent_reads_just_the_rows_and_columns_of_its_user(rig, db, monkeypatch):  # noqa: F811
    await rig.apply(CONFIG)
    monkeypatch.setenv("DATABASE_URL", db[2])
    monkeypatch.setenv("NARROWS_ISSUER", (await rig.guard("invoices")).issuer)
    credential = await resource_api.enrol(rig.kernel, TENANT, "invoices")
    monkeypatch.setenv("NARROWS_RESOURCE_CREDENTIAL", credential)
    app = runpy.run_path(EXAMPLE / "api.py")["application"]()

    async def read(person, tool):
        return await rig.world.call(await rig.world.task(principal=person), f"invoices.{tool}")

    async with app.router.lifespan_context(app):
        await rig.apply(CONFIG.replace("http://localhost:8000", await rig.serve(app)))
        assert await read("dana", "accounts") == [{"id": 1, "account": "PT50-1"}]
        assert await read("eli", "vendors") == [{"id": 2, "vendor": "Birch"}]
        assert (await read("eli", "accounts"))["status"] == 403
        assert (await read("stranger", "vendors"))["status"] == 403


async def test_nothing_of_a_call_stays_on_the_connection_and_nothing_is_written(db, call_of):
    (owner, suffix, url), call = db, await call_of("dana")
    await owner.execute(f"GRANT DELETE ON invoices TO treasurer{suffix}")
    api = await asyncpg.connect(url)
    with pytest.raises(asyncpg.ReadOnlySQLTransactionError):
        async with acting_for(api, call, role=f"treasurer{suffix}"):
            await api.execute("DELETE FROM invoices")
    async with acting_for(api, call, role=f"treasurer{suffix}", readonly=False):
        assert await api.execute("DELETE FROM invoices") == "DELETE 1"
    assert not await api.fetchval("SELECT current_setting('narrows.principal', true)")
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        await api.fetch("SELECT id FROM invoices")
    await api.close()


async def test_a_principals_name_stays_text(db, call_of):
    call = await call_of("x' OR true; --")
    async with acting_for(db[0], call, role=f"clerk{db[1]}"):
        assert await db[0].fetch("SELECT id FROM invoices") == []
        assert await db[0].fetchval("SELECT current_setting('narrows.principal')") == call.principal


@pytest.mark.parametrize(
    ("change", "role"),
    [
        ("SELECT 1", "narrows"),
        ("SELECT 1", "none"),
        ("ALTER ROLE {0} BYPASSRLS", "{0}"),
        ("ALTER TABLE invoices OWNER TO {0}", "{0}"),
    ],
)
async def test_a_role_that_row_security_does_not_bind_is_refused(db, call_of, change, role):
    owner, clerk = db[0], f"clerk{db[1]}"
    await owner.execute(change.format(clerk))
    with pytest.raises(Refused, match="does not bind"):
        async with acting_for(owner, await call_of("eli"), role=role.format(clerk)):
            pass
