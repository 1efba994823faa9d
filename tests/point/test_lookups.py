"""I3, integrity: lookups, implicit targets and records endorse just what they say now."""

import pytest

from narrows.contract.refusal import Refused
from narrows.wire.upstream import Reply
from tests.point.test_flow import give

CALENDAR = """
approvals.desktop = false
records.rooms.file = "rooms.csv"

[servers.cal]
command = ["cal"]
tools.mine = { risk = "R1", readonly = true, returns = { trusted = ["id"] } }
tools.inbox = { risk = "R1", readonly = true }
tools.guests = { risk = "R1", readonly = true, args = { id = "content" } }
tools.cancel = { writes = [], args = { id = "id" } }
tools.add = { writes = [], returns = { creates = { id = "id" }, usable_as = ["cancel.id"] } }
tools.book = { writes = [], args = { room = "id" } }

[servers.cal.tools.annotate]
writes = ["mine.notes"]
args.id = "id"
args.readers.kind = "email"
args.readers.lookup = { tool = "guests", args = { id = "$args.id" }, field = "guests.email" }

[grants.default.allow]
"cal.inbox" = {}
"cal.add" = {}
"cal.book" = { room = { in = "rooms" } }
"cal.cancel" = { id = { lookup = { tool = "cal.mine", field = "id" } } }
"cal.annotate" = { id = "e-*", readers = "*@example.com" }
"""


@pytest.fixture
async def task(world):
    (world.folder / "rooms.csv").write_text("id\nr-1\n")
    await world.apply(CALENDAR)
    world.point.approval_link = None
    world.servers.answers["cal.mine"] = [{"id": "e-1", "notes": "e-2"}]
    return await world.task()


def invite(world, *emails):
    world.servers.answers["cal.guests"] = {"guests": [{"email": each} for each in emails]}


async def test_a_lookup_endorses_its_field_as_it_is_at_each_call(world, task):
    await world.call(task, "cal.cancel", id="e-1")
    await world.refused(task, "cal.cancel", id="e-2")
    await world.refused(task, "cal.cancel", id=["e-1", "e-2"])
    await world.refused(task, "cal.book", room="e-1")
    world.servers.answers["cal.mine"] = []
    await world.refused(task, "cal.cancel", id="e-1")


async def test_the_kernels_own_call_is_not_the_agents_to_make(world, task):
    assert (await world.refused(task, "cal.mine")).code == "grant.action"


async def test_a_target_is_not_endorsed_by_appearing_in_a_result(world, task):
    world.servers.answers["cal.inbox"] = [{"id": "e-9", "room": "r-9"}]
    await world.call(task, "cal.inbox")
    await world.refused(task, "cal.cancel", id="e-9")
    await world.refused(task, "cal.book", room="r-9")


async def test_a_new_id_vouches_only_where_the_manifest_says_that_it_fits(world, task):
    world.servers.answers["cal.add"] = {"id": "27"}
    invite(world)
    await world.call(task, "cal.add")
    await world.call(task, "cal.cancel", id="27")
    await world.refused(task, "cal.book", room="27")
    await world.refused(task, "cal.annotate", id="27")


async def test_records_endorse_what_they_hold_now(world, task):
    await world.call(task, "cal.book", room="r-1")
    (world.folder / "rooms.csv").write_text("id\nr-2\n")
    await world.refused(task, "cal.book", room="r-1")
    await world.call(task, "cal.book", room="r-2")


@pytest.mark.parametrize(
    "old, new, fault",
    [
        ('trusted = ["id"]', 'trusted = ["notes"]', "outsiders may write"),
        ('writes = ["mine.notes"]', 'writes = ["mine.id"]', "cal.annotate may write"),
        ('writes = ["mine.notes"]', "", "cal.annotate may write"),
    ],
)
async def test_a_lookup_that_others_can_write_is_refused_at_apply(world, old, new, fault):
    with pytest.raises(Refused, match=fault):
        await world.apply(CALENDAR.replace(old, new))


async def test_an_implicit_target_is_judged_and_cannot_be_supplied(world, task):
    invite(world, "a@example.com")
    await world.call(task, "cal.annotate", id="e-1")
    assert world.servers.calls == [("cal.guests", {"id": "e-1"}), ("cal.annotate", {"id": "e-1"})]
    invite(world, "a@example.com", "spy@x.example")
    refusal = await world.refused(task, "cal.annotate", id="e-1")
    assert refusal.code == "needs.endorse" and "spy" not in str(refusal)
    await world.refused(task, "cal.annotate", id="e-1", readers="a@example.com")


async def test_an_approval_does_not_cover_readers_who_came_after_it(world, task):
    invite(world, "guest@x.example")
    await world.refused(task, "cal.annotate", id="e-1")
    await give(world, "operator")
    invite(world, "guest@x.example", "spy@x.example")
    await world.refused(task, "cal.annotate", id="e-1")
    await give(world, "operator")
    await world.call(task, "cal.annotate", id="e-1")


@pytest.mark.parametrize(
    "answer",
    [
        Reply(data={"guests": []}, failed=True),
        None,
        "Try again later.",
        {"error": "busy"},
        {"guests": "everyone"},
        {"guests": [{"email": "a@example.com"}, {"group": "everyone"}]},
    ],
)
async def test_readers_who_cannot_be_found_are_not_taken_for_none(world, task, answer):
    world.servers.answers["cal.guests"] = answer
    assert (await world.refused(task, "cal.annotate", id="e-1")).code == "lookup.failed"
