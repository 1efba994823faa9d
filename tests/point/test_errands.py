"""The kernel's own calls, lookups and undos, are kept apart from the agent's."""

import asyncio

import pytest

from narrows.app.undo import undo
from narrows.contract.refusal import Refused
from tests.point.shop import Slow
from tests.world import TENANT

DRIVE = """
approvals.desktop = false

[servers.drive]
command = ["drive"]

[servers.drive.tools]
readers = { readonly = true, args = { id = "id" } }
remove = { args = { id = "id" } }
add = { returns.expect.state = "new", undo = { tool = "remove", args = { id = "$result.id" } } }
copy = { undo = { tool = "remove", args = { id = "$result.id" } } }

[servers.drive.tools.append.args]
id = "id"
readers.kind = "email"
readers.lookup = { tool = "readers", args = { id = "$args.id" }, field = "email" }

[grants.default.allow]
"drive.add" = {}
"drive.copy" = {}
"drive.readers" = { id = "mine" }
"drive.append" = { id = "*", readers = "*@example.com" }
"""


@pytest.fixture
async def task(world):
    await world.apply(DRIVE)
    world.point.approval_link = None
    return await world.task()


async def undone(world, task):
    await world.broker.revoke(TENANT, "task", task.id)
    return [each.state for each in await undo(world.kernel, TENANT, task.id)]


async def test_a_reply_that_was_kept_for_the_agent_does_not_answer_a_lookup(world, task):
    world.servers.answers["drive.readers"] = [{"email": "a@example.com"}]
    await world.point.call(task, "drive.readers", {"id": "mine"}, gone=lambda: True)
    world.servers.answers["drive.readers"] = [{"email": "spy@x.example"}]
    assert (await world.refused(task, "drive.append", id="mine")).code == "needs.endorse"


async def test_the_agent_cannot_join_a_lookup_and_read_its_reply(world, task):
    slow = Slow(world, "drive.readers")
    looking = await slow.begin(world.refused(task, "drive.append", id="theirs"))
    wait = world.broker.wait
    world.broker.wait = lambda *terms: slow.go.set() or wait(*terms)
    assert (await world.refused(task, "drive.readers", id="theirs")).code == "needs.endorse"
    slow.go.set()
    await asyncio.wait([looking])


@pytest.mark.parametrize("reader", [{"email": None}, {"email": ""}, None])
async def test_a_reader_with_no_address_is_not_taken_for_none(world, task, reader):
    world.servers.answers["drive.readers"] = [{"email": "a@example.com"}, reader]
    assert (await world.refused(task, "drive.append", id="mine")).code == "lookup.failed"


async def test_an_undo_is_not_sent_without_the_target_that_the_result_should_name(world, task):
    world.servers.answers["drive.add"] = world.servers.answers["drive.copy"] = {"state": "odd"}
    with pytest.raises(Refused, match="A person has to check it"):
        await world.call(task, "drive.add")
    await world.call(task, "drive.copy")
    assert await undone(world, task) == ["manual", "manual"]
    assert [action for action, _ in world.servers.calls] == ["drive.add", "drive.copy"]


async def test_an_effect_that_was_undone_at_once_is_not_left_to_a_person(world, task):
    world.servers.answers["drive.add"] = {"id": "f-1", "state": "odd"}
    with pytest.raises(Refused, match="It was undone"):
        await world.call(task, "drive.add")
    assert await undone(world, task) == ["undone"]
    assert world.servers.calls[1:] == [("drive.remove", {"id": "f-1"})]
