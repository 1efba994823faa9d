"""Nothing only grows."""

import pytest

from narrows.app.local import MAX_LOG_BYTES
from narrows.broker.sweep import KEPT_SECONDS, RENEWABLE_SECONDS, sweep
from narrows.contract.bundle import OPERATOR
from narrows.control import control
from tests.point.shop import PING, start
from tests.project import eventually
from tests.reliability.load import many
from tests.world import TENANT

CONFIG = """
[servers.mail]
command = ["mail"]
tools.read = { risk = "R1", returns = { class = "mail", hidden = ["body"] } }
tools.edit = { args = { id = "id" } }
tools.draft = { undo = "manual", returns = { creates = { id = "id" }, usable_as = ["edit.id"] } }
tools.send = { risk = "R2", args = { to = "email" } }

[classes.mail]

[grants.default]
allow = { "mail.read" = {}, "mail.draft" = {}, "mail.send" = { to = ["a@example.com"] } }
"""
TABLES = ["tasks", "meters", "held", "created", "handles", "effects", "intents", "attestations"]


async def _filled(world):
    return {name for name in TABLES if await world.kernel.store.one(f"SELECT 1 FROM {name}")}


@pytest.mark.both_stores
async def test_nothing_stays_of_a_task_that_is_long_over(world):
    await world.apply(CONFIG)
    task = await world.task()
    world.servers.answers = {"mail.read": {"body": "text"}, "mail.draft": {"id": "d-1"}}
    await world.call(task, "mail.draft")
    await world.call(task, "mail.read")
    pending = (await world.refused(task, "mail.send", to="b@example.com")).pending
    await world.kernel.store.one("INSERT INTO attestations VALUES ($1, 'v', '')", pending)
    await sweep(world.broker)
    assert await _filled(world) == set(TABLES)

    world.advance(RENEWABLE_SECONDS + 86_400)
    await sweep(world.broker)
    assert {"handles", "effects"} & await _filled(world) == {"effects"}
    world.advance(KEPT_SECONDS + 1)
    await sweep(world.broker)
    assert await _filled(world) == set()
    assert (await world.refused(task, "mail.read")).code.startswith("task.")


async def test_age_lifts_no_revocation_of_a_shared_task(world):
    await start(world, PING)
    terms = await world.kernel.bundles.current(TENANT), "default", "local", OPERATOR
    await world.broker.revoke(TENANT, "task", (await world.broker.tasks.shared(*terms)).id)
    world.advance(2 * KEPT_SECONDS)
    await world.broker.tidy()
    await sweep(world.broker)
    again = await world.broker.tasks.shared(*terms)
    assert (await world.refused(again, "notes.ping")).code == "revoked.task"


async def test_only_the_newest_bundles_are_kept(world, monkeypatch):
    monkeypatch.setattr(control, "_KEPT_BUNDLES", 2)
    for _ in range(4):
        task = await start(world, PING)
    assert sorted(await world.kernel.store.all("SELECT version FROM bundles")) == [(3,), (4,)]
    assert await world.call(task, "notes.ping") == "ok"


def test_the_kernels_own_log_is_rotated(bank):
    bank.narrows("status")
    (log := bank.home / "kernel.log").write_bytes(bytes(MAX_LOG_BYTES + 1))
    eventually(lambda: log.with_name("kernel.log.1").exists() and log.exists())
    assert log.stat().st_size < MAX_LOG_BYTES


def test_calls_leave_no_memory_or_descriptor_behind(bank):
    first, *_, last, _ = many(bank, 6000, steps=3)
    assert last["descriptors"] <= first["descriptors"]
    assert last["memory"] - first["memory"] < 5
