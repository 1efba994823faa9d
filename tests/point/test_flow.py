"""I3, confidentiality: where a task may send what it has read, judged by what reaches a server."""

import msgspec
import pytest

from narrows.app.approvals import approvals
from narrows.broker.approvals.terminal import TerminalKey
from narrows.contract.needs import Need
from narrows.contract.refusal import Refused
from narrows.wire.upstream import Reply
from tests.point.shop import Slow
from tests.world import TENANT

OFFICE = """
approvals.desktop = false

[servers.mail]
url = "https://mail.example.com"
tools.read = { risk = "R0", readonly = true, returns = { class = "finance" } }
tools.peek = { risk = "R1", readonly = true, returns = { class = "finance", hidden = ["body"] } }
tools.send = { args = { to = "email", body = "content" } }

[servers.clinic]
command = ["clinic"]
tools.read = { risk = "R1", readonly = true, returns = { class = "health" } }

[servers.search]
url = "https://search.example.com"
tools.find = { risk = "R0", readonly = true, args = { text = "content" } }

[servers.calc]
command = ["calc"]
tools.add = { risk = "R0", readonly = true, args = { text = "content" } }

[servers.web]
command = ["web"]
tools.fetch = { risk = "R0", readonly = true, args = { url = "url" } }

[people]
dana = {}
hal = {}
mia = { endorses = ["mail.send.to"] }

[classes]
finance = { owner = "dana", may_reach = { email = "*@example.com" } }
health = { owner = "hal" }

[grants.default]
delegate = 1

[grants.default.allow]
"mail.read" = {}
"mail.peek" = {}
"mail.send" = { to = ["*@example.com", "*@partner.example"] }
"clinic.read" = {}
"search.find" = {}
"calc.add" = {}
"narrows.reveal" = {}
"web.fetch" = { url = ["https://docs.example.com/**", "https://status.example.com/now"] }
"""
TO_SEARCH = Need("declassify", "finance", "server:search")


@pytest.fixture
async def task(world):
    await world.apply(OFFICE)
    world.point.approval_link = None
    return await world.task()


async def needs(world, task, action, **arguments):
    assert (await world.refused(task, action, **arguments)).outcome == "escalate"
    return (await approvals(world.kernel).cases(TENANT))[-1].needs


async def give(world, person, for_task=None):
    """The newest request gets this person's word, by a real ceremony."""
    service, key = approvals(world.kernel), TerminalKey()
    await service.approvers.add_terminal(TENANT, person, key.public)
    id = (await service.cases(TENANT))[-1].intent.id
    await service.finish(TENANT, key.prove(await service.begin(TENANT, id, person, for_task)))


async def test_a_read_closes_the_destinations_that_its_class_may_not_reach(world, task):
    await world.call(task, "search.find", text="before")
    await world.call(task, "mail.send", to="a@partner.example", body="before")
    await world.call(task, "mail.read")
    assert await needs(world, task, "search.find", text="after") == {TO_SEARCH}
    assert await needs(world, task, "mail.send", to="a@partner.example", body="after") == {
        Need("declassify", "finance", "email:a@partner.example")
    }
    await world.refused(task, "mail.send", to=["a@example.com", "a@partner.example"], body="x")
    await world.call(await world.task(), "search.find", text="another task")


async def test_a_class_reaches_its_source_what_it_may_and_a_server_with_no_way_out(world, task):
    await world.call(task, "mail.read")
    await world.call(task, "mail.send", to="a@example.com", body="figures")
    await world.call(task, "calc.add", text="figures")
    assert [action for action, _ in world.servers.calls] == ["mail.read", "mail.send", "calc.add"]


async def test_every_class_that_is_held_must_be_cleared(world, task):
    await world.call(task, "mail.read")
    await world.call(task, "clinic.read")
    assert await needs(world, task, "mail.send", to="a@example.com", body="x") == {
        Need("declassify", "health", "server:mail"),
        Need("declassify", "health", "email:a@example.com"),
    }


async def test_a_class_is_held_before_the_read_returns_and_though_it_fails(world, task):
    slow = Slow(world, "mail.read")
    reading = await slow.begin(world.call(task, "mail.read"))
    await world.refused(task, "search.find", text="from a progress message")
    slow.go.set()
    await reading
    world.servers.answers["mail.read"] = Reply(data="no such account: 4711", failed=True)
    await world.call(other := await world.task(), "mail.read")
    await world.refused(other, "search.find", text="4711")


async def test_a_url_that_the_grant_spells_out_carries_no_data(world, task):
    await world.call(task, "mail.read")
    await world.call(task, "web.fetch", url="https://status.example.com/now")
    await world.refused(task, "web.fetch", url="https://status.example.com/now?figures")
    assert await needs(world, task, "web.fetch", url="https://docs.example.com/figures") == {
        Need("declassify", "finance", "url:https://docs.example.com")
    }


async def test_only_its_owner_declassifies_and_for_one_call(world, task):
    await world.call(task, "mail.read")
    await world.refused(task, "search.find", text="figures")
    for person in ("hal", "mia"):
        with pytest.raises(Refused, match="may not declassify finance"):
            await give(world, person)
    await give(world, "dana")
    await world.call(task, "search.find", text="figures")
    await world.refused(task, "search.find", text="figures")


async def test_a_standing_word_covers_one_class_one_destination_and_one_task(world, task):
    other = await world.task()
    await world.call(other, "mail.read")
    await world.call(task, "mail.read")
    await world.refused(task, "search.find", text="one")
    await give(world, "dana", TO_SEARCH)
    await world.call(task, "search.find", text="one")
    await world.call(task, "search.find", text="two")
    await world.refused(task, "web.fetch", url="https://docs.example.com/a")
    await world.refused(other, "search.find", text="one")
    await world.call(task, "clinic.read")
    await world.refused(task, "search.find", text="three")


async def test_a_standing_word_ends_when_its_giver_no_longer_owns_the_class(world, task):
    await world.call(task, "mail.read")
    await world.refused(task, "search.find", text="one")
    await give(world, "dana", TO_SEARCH)
    await world.apply(OFFICE.replace('owner = "dana"', 'owner = "hal"'))
    await world.refused(task, "search.find", text="one")


async def test_endorsing_a_target_does_not_declassify_for_it_nor_the_reverse(world, task):
    await world.call(task, "mail.read")
    for first, second, to in [("mia", "dana", "a@x.example"), ("dana", "mia", "b@x.example")]:
        await world.refused(task, "mail.send", to=to, body="figures")
        await give(world, first)
        await world.refused(task, "mail.send", to=to, body="figures")
        await give(world, second)
        await world.call(task, "mail.send", to=to, body="figures")


async def test_hidden_data_keeps_its_class_and_endorses_nothing_revealed_or_not(world, task):
    world.servers.answers["mail.peek"] = {"body": "thief@x.example"}
    handle = (await world.call(task, "mail.peek"))["body"]
    await world.refused(task, "search.find", text=handle)
    assert (await world.refused(task, "mail.send", to=handle)).code == "needs.endorse"
    revealed = await world.point.call(task, "narrows.reveal", {"value": handle})
    assert b"thief@x.example" in msgspec.json.encode(revealed)
    assert (await world.refused(task, "mail.send", to="thief@x.example")).code == "needs.endorse"
    stranger = await world.refused(await world.task(), "search.find", text=handle)
    assert stranger.code == "handle.unknown"


async def test_a_renewal_and_a_reconnection_forget_no_class(world, task):
    async def shared():
        bundle = await world.kernel.bundles.current(TENANT)
        return await world.broker.tasks.shared(bundle, "default", "local", "operator")

    await world.call(await shared(), "mail.read")
    await world.broker.renew(TENANT, (await shared()).id)
    await world.refused(await shared(), "search.find", text="figures")
