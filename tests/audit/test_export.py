import json

import pytest

from narrows.audit.allowlist import FIELDS, Allowlist
from narrows.audit.export import export
from narrows.audit.exported import linked, verify_export
from narrows.audit.record import GENESIS, Record
from narrows.audit.retention import trim
from narrows.contract.refusal import Refused
from narrows.wire.customer import CustomerKey
from tests.audit.test_log import verified
from tests.point.shop import PING, SEND, start
from tests.world import TENANT

KEY = CustomerKey([b"k" * 32])


async def exported(world, key=KEY):
    kernel = world.kernel
    await kernel.log.checkpoint()
    lines = export(kernel.store, kernel.log_keys, kernel.log.heads, Allowlist(key), TENANT, 0)
    return [line async for line in lines]


async def check(world, lines):
    root = await world.kernel.log_keys.roots.signer(TENANT)
    return verify_export([json.dumps(line).encode() for line in lines], [root.id])


@pytest.fixture
async def lines(world):
    await start(world, PING + SEND)
    task = await world.task(principal="canary-person")
    await world.call(task, "notes.ping", text="canary-content")
    await world.call(task, "pay.send", to="v-canary", amount="1 USD")
    await world.refused(task, "pay.send", to="canary-target", amount="1 USD")
    await world.refused(task, "pay.send", to="v-canary", amount="1 USD", canary="name")
    for _ in range(2):
        await world.refused(task, "canary.tool")
    return await exported(world)


async def test_an_export_verifies_and_has_only_allowed_fields_and_no_word_of_the_model(
    world, lines
):
    assert (await check(world, lines)).records == len(lines) - 1 > 9
    assert "canary" not in json.dumps(lines[:-1])
    assert {name for line in lines[:-1] for name in line} == {"id", "hash", *FIELDS}
    [payment] = [line for line in lines if line.get("risk") == "R2"]
    assert payment["action"] == "pay.send"
    assert ["id", KEY.pseudonym(TENANT, "v-canary")] in payment["targets"]


def test_a_pseudonym_needs_the_key_and_differs_between_tenants():
    other = CustomerKey([b"o" * 32])
    assert len({KEY.pseudonym("a", "x"), KEY.pseudonym("b", "x"), other.pseudonym("a", "x")}) == 3


async def test_every_edit_gap_swap_repeat_and_truncation_is_noticed(world, lines):
    for n, line in enumerate(lines):
        before, after = lines[:n], lines[n + 1 :]
        faults = [before, before + after, [*before, line, line, *after]]
        faults += [[*before, line | {name: "x"}, *after] for name in (*line, "new")]
        faults += [[*before, after[0], line, *after[1:]], [*before, lines[-1]]] if after else []
        for fault in faults:
            with pytest.raises(Refused) as caught:
                await check(world, fault)
            assert caught.value.code == "log.broken"


async def test_a_file_that_is_hashed_anew_fails_its_signature(world, lines):
    hash, forged = GENESIS, []
    for line in lines[:-1]:
        record = {name: value for name, value in line.items() if name != "hash"} | {"kind": "x"}
        forged.append(record | {"hash": (hash := linked(hash, record))})
    with pytest.raises(Refused, match="not those that were signed"):
        await check(world, [*forged, lines[-1]])


async def test_a_store_that_was_tampered_with_gets_no_signature(world, lines):
    await world.kernel.store.one("DELETE FROM log WHERE seq = 3")
    with pytest.raises(Refused, match="missing"):
        await exported(world)


async def fill(world, count, tenant=TENANT):
    for n in range(count):
        record = Record(tenant=tenant, kind="decision", reason="x" * 900, links=(f"uses:{n}",))
        await world.kernel.log.write(record)
    await world.kernel.log.checkpoint()
    await trim(world.kernel.store, world.kernel.log_keys, 20_000)


@pytest.mark.both_stores
async def test_retention_bounds_each_tenants_log_and_it_still_verifies(world):
    await fill(world, 3, "quiet")
    for _ in range(5):
        await fill(world, 30)
    await world.kernel.log_keys.rotate(TENANT)
    await fill(world, 1)
    [chain], store = await verified(world), world.kernel.store
    assert chain.records + chain.removed == 151 and 15 <= chain.records <= 20
    assert (await check(world, await exported(world))).removed == chain.removed
    for table, rows in (("log", chain.records + 3), ("log_links", 2 * chain.records + 6)):
        assert await store.one(f"SELECT count(*) FROM {table}") == (rows,)
    assert await store.one("SELECT count(*) FROM checkpoints") == (2,)


async def test_the_file_of_a_full_log_stops_growing(world):
    pages = []
    for _ in range(12):
        await fill(world, 100)
        pages += await world.kernel.store.one("PRAGMA page_count")
    assert pages[-1] <= pages[2] + 4


@pytest.mark.parametrize(
    "statements",
    [
        ["DELETE FROM log WHERE seq = (SELECT min(seq) FROM log)"],
        ["UPDATE log_extents SET cut = ''"],
        ["UPDATE log_extents SET cut = (SELECT signed FROM checkpoints)", "DELETE FROM log"],
        ["UPDATE log SET body = 'x' WHERE seq = 25"],
    ],
    ids=["head", "no cut", "a checkpoint as the cut", "edit"],
)
async def test_tampering_neither_passes_for_retention_nor_ages_out(world, statements):
    await fill(world, 30)
    for sql in statements:
        await world.kernel.store.one(sql)
    for _ in range(3):
        with pytest.raises(Refused) as caught:
            await verified(world)
        assert caught.value.code == "log.broken"
        await fill(world, 30)
    assert (await world.kernel.store.one("SELECT count(*) FROM log"))[0] <= 20


def test_the_commands_export_and_verify_with_no_kernel(project, tmp_path):
    project.apply("[grants.default]\n")
    project.narrows("key", "rotate", "log")
    text = project.narrows("log", "export", "--fields", "kind").stdout
    assert json.loads(text.splitlines()[0]).keys() == {"id", "kind", "hash"}
    assert "Choose from" in project.narrows("log", "export", "--fields=reason", check=False).stderr
    [root] = [key["id"] for key in project.json("key", "list") if key["line"] == "root"]
    project.narrows("shutdown")
    project.write("log", "\ufeff" + text.replace("\n", "\r\n") + "\r\n")
    assert project.json("log", "verify", "log")[0]["records"] == 2
    project.narrows("revoke", "key", root)
    assert "no root that is trusted" in project.narrows("log", "verify", "log", check=False).stderr

    project.env["NARROWS_HOME"] = str(tmp_path / "auditor")
    assert "--root" in project.narrows("log", "verify", "log", check=False).stderr
    project.narrows("log", "verify", "log", "--root", root)
    project.write("log", text[:-40])
    assert project.narrows("log", "verify", "log", "--root", root, check=False).returncode == 1
    assert not (tmp_path / "auditor").exists()
