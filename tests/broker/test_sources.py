# ruff: noqa: F811
import asyncio
import glob
import os
import shutil
import subprocess
import tempfile
from contextlib import closing

import apsw
import asyncpg
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from narrows.app import facts
from narrows.broker import sources
from narrows.contract.kinds import Place, read
from tests.resource.rig import closed_port, code, refusal, rig  # noqa: F401
from tests.world import TENANT

CONFIG = """
[servers.pay]
url = "https://pay.example.com"
protocol = "http"
[servers.pay.tools.draft]
route = "POST /drafts"
args = { vendor = { in = "vendors" }, account = { kind = "account", matches = "vendor.account" } }
[grants.default.allow]
"pay.draft" = { vendor = { in = "vendors" } }
[records.vendors]
"""
CLEAN = "id,account,version\n007,DE01,17\n8,DE02,1\n"


async def with_file(rig, content, name="vendors.csv"):
    file = rig.world.folder / name
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    await rig.apply(f'{CONFIG}file = "{name}"')
    return file


async def row(rig, key, kind="id"):
    bundle = await rig.kernel.bundles.current(TENANT)
    return await rig.kernel.part(facts.sources).row(
        bundle, "vendors", kind, read(kind, key, Place())
    )


async def passes(rig, vendor, account):
    arguments = {"vendor": vendor, "account": account}
    try:
        await rig.artifact("pay.draft", **arguments)
    except sources.Refused as refused:
        return refused.code
    return True


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v.csv", CLEAN),
        ("v.csv", f"```csv\n{CLEAN}```\n```\n"),
        ("v.csv", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("v.csv", CLEAN.replace("\n", "\r")),
        ("v.csv", "sep=;\n" + CLEAN.replace(",", ";")),
        ("v.csv", ",id,account,version,country\n0,007,DE01,17,ID\n"),
        ("v.json", '[{"_id": "x", "id": "007", "account": "DE01", "version": 17}]'),
        ("v.tsv", CLEAN.replace(",", "\t")),
        (
            "v.csv",
            'Vendors,,\n\n ID , Account ,Version,,\n,,\n="007", "DE 01" ,17,,\n'.replace(
                '" ,', '",'
            ),
        ),
        ("v.csv", 'name;id;account;version\n"Acme; ""A""\nLtd, UK";007;DE01;17'),
        ("v.json", '[{"id": "007", "account": "DE01", "version": 17, "n": 99999999999999999999}]'),
        ("v.json", '\ufeff{"vendors": [{"id": "007", "account": "DE01", "version": 17}]}'),
        ("v.json", '{"007": {"account": "DE01", "version": "17"}}'),
        ("v.jsonl", '{"id": "007", "account": "DE01", "version": 17}\r\n\r\n'),
    ],
)
async def test_a_file_as_people_save_it_reads_like_a_clean_one(rig, name, content):
    await with_file(rig, content, name)
    assert (await row(rig, "007")).version.startswith("17#")
    assert await passes(rig, "007", "de01") is True
    assert await passes(rig, "7", "DE01") == await passes(rig, "007", "DE02") == "needs.endorse"


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("v.csv", CLEAN + "007,DE03,2\n", "Two rows have the id 007"),
        ("v.csv", "vendor,account\n1,2\n", "no column `id`"),
        ("v.csv", "", "no column `id`"),
        ("v.csv", "id,iban\n1,2\n", "No row has a `account`"),
        ("v.csv", "id,account,Account\n1,2,3\n", "Two columns"),
        ("v.csv", "id,name,account\n1,Acme, Ltd,DE01\n", "Line 2"),
        ("v.csv", 'id,account\n1,"DE01\n2,DE02\n', "not valid CSV"),
        ("v.csv", CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("v.json", '[{"id": 1, "id": 2}]', "not valid"),
        ("v.json", '[{"account": "DE01"}]', "Item 1 has no `id`"),
        ("v.json", "[1]", "not a list of objects"),
    ],
)
async def test_apply_names_what_is_wrong_with_a_file(rig, name, content, said):
    assert said in str(await refusal(with_file(rig, content, name)))


async def test_a_file_is_current_at_each_decision_and_denies_when_unreadable(rig):
    file = await with_file(rig, CLEAN)
    before, status = await row(rig, "007"), file.stat()
    file.write_text(CLEAN.replace("DE01", "DE09"))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert [await passes(rig, "007", each) for each in ("DE01", "DE09")] == ["needs.endorse", True]
    assert (await row(rig, "007")).version != before.version  # though nobody raised it
    file.write_text(CLEAN + "007,DE09,18\n")
    assert await passes(rig, "8", "DE02") == "records.unreadable"
    assert "007" not in str(await refusal(rig.artifact("pay.draft", vendor="8", account="DE02")))
    file.unlink()
    assert await passes(rig, "8", "DE02") == "records.unreadable"


async def test_a_large_file_is_read_once(rig, monkeypatch):
    monkeypatch.setattr(sources, "_TICK_NS", -(10**9))
    await with_file(rig, "id,account\n" + "".join(f"{n:06},DE{n}\n" for n in range(100_000)))
    for slow in ("_reread", "_by_key"):
        monkeypatch.delattr(sources, slow)
    assert await passes(rig, "099999", "DE99999") is True


@pytest.mark.parametrize("name", ["open/v.csv", "into-open.csv", "open/out.csv", "by-way-of.csv"])
async def test_a_file_that_a_task_can_write_or_swap_endorses_nothing(rig, name):
    folder = rig.world.folder
    (folder / "open").mkdir()
    for real in ("open/v.csv", "safe.csv"):
        (folder / real).write_text(CLEAN)
    (folder / "into-open.csv").symlink_to("open/v.csv")
    (folder / "open/out.csv").symlink_to("../safe.csv")
    (folder / "by-way-of.csv").symlink_to("open/out.csv")
    config = CONFIG + 'file = "NAME"\n[grants.other]\nsandbox = { write = ["open"] }'
    assert await code(rig.apply(config.replace("NAME", name))) == "records.writable"
    await rig.apply(config.replace("NAME", "safe.csv"))
    (folder / "safe.csv").unlink()
    (folder / "safe.csv").symlink_to("open/v.csv")
    assert await passes(rig, "007", "DE01") == "records.writable"


@pytest.fixture(scope="module")
def postgres():
    initdb = max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=shutil.which("initdb"))
    user = "nobody" if os.getuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *words):
            command = [os.path.join(os.path.dirname(initdb), program), "-D", "data", *words]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "erp", "-A", "trust", "--no-sync")
        run("pg_ctl", "-o", f"-h '' -k {folder} -F", "start")
        yield f"postgresql://erp@/postgres?host={folder}"
        run("pg_ctl", "-m", "immediate", "stop")


@pytest.fixture(params=["sqlite", "postgres"])
async def sql(request, rig):
    """Runs a statement on the database that the secret `erp` names."""
    if request.param == "sqlite":
        await rig.kernel.broker.secrets.set(TENANT, "erp", "erp.db")
        with closing(apsw.Connection(str(rig.world.folder / "erp.db"))) as link:
            yield lambda statement: asyncio.to_thread(link.execute, statement)
    else:
        await rig.kernel.broker.secrets.set(
            TENANT, "erp", url := request.getfixturevalue("postgres")
        )
        link = await asyncpg.connect(url)
        await link.execute("DROP TABLE IF EXISTS v")
        yield link.execute
        await link.close()


QUERY = (
    CONFIG + 'database = { secret = "erp" }\nquery = "SELECT id, iban AS account, version FROM v;"'
)


async def test_a_query_is_asked_at_each_decision(rig, sql):
    assert await code(rig.apply(QUERY)) == "records.unreadable"
    await sql("CREATE TABLE v (id TEXT, iban TEXT, version INTEGER)")
    await sql("INSERT INTO v VALUES ('007', 'DE01', 17), ('Bob@example.com', 'DE02', 1)")
    await rig.apply(QUERY)
    assert await passes(rig, "007", "DE01") is True
    assert (await row(rig, "bob@EXAMPLE.com", "email")).key == "Bob@example.com"
    assert [await row(rig, key) for key in ("7", "' OR '1'='1")] == [None, None]
    await sql("UPDATE v SET iban = 'DE09', version = 18")
    assert (await passes(rig, "007", "DE01"), (await row(rig, "007")).version) == (
        "needs.endorse",
        "18",
    )
    await sql("INSERT INTO v VALUES ('007', 'DE01', 1)")
    assert await passes(rig, "007", "DE01") == "records.unreadable"


async def test_a_numeric_key_is_found_only_as_it_is_written(rig, sql):
    await sql("CREATE TABLE v (id INTEGER PRIMARY KEY, iban TEXT, version INTEGER)")
    await sql("INSERT INTO v VALUES (7, 'DE01', 17)")
    await rig.apply(QUERY)
    found = [bool(await row(rig, key)) for key in (7, "7", "007", "x", "9" * 30)]
    assert found == [True, True, False, False, False]


@pytest.mark.parametrize("path", ["/v", "/v/{key}", "/find?id={key}"])
async def test_a_service_is_asked_at_each_decision(rig, path):
    answers = {"a b&c": JSONResponse({"id": "a b&c", "account": "DE01", "version": 17})}

    async def vendor(request):
        return answers.get((request.path_params or request.query_params)["id"], Response(None, 404))

    url = await rig.serve(Starlette(routes=[Route("/v/{id}", vendor), Route("/find", vendor)]))
    await rig.apply(f'{CONFIG}url = "{url}{path}"')
    assert await passes(rig, "a b&c", "DE01") is True
    assert await passes(rig, "other", "DE01") == "needs.endorse"
    answers["alias"] = answers["a b&c"]
    assert await passes(rig, "alias", "DE01") == "needs.endorse"
    for broken in (Response(None, 500), Response("<html>"), JSONResponse({"error": "busy"})):
        answers["a b&c"] = broken
        assert await passes(rig, "a b&c", "DE01") == "records.unreadable"


async def test_apply_refuses_a_service_that_is_down(rig):
    config = f'{CONFIG}url = "http://127.0.0.1:{closed_port()}/v"'
    assert await code(rig.apply(config)) == "records.unreadable"
