"""I2: what holds a task back holds its whole tree back, so that delegating gains nothing."""

import asyncio

import pytest

from narrows.app.delegation import delegate
from narrows.contract.refusal import Refused
from tests.point.shop import PING, SEND, SERVERS, Slow, start
from tests.point.test_lookups import CALENDAR
from tests.world import TENANT

PAYMENT = {"to": "v-1", "amount": "5 USD"}
STRANGER = {"to": "x", "amount": "5 USD"}


async def family(world):
    root = await start(world, SEND + "[approvals]\nmax_pending = 2\ndesktop = false")
    world.point.approval_link = None
    return root, *[await delegate(world.kernel, root, {"allow": ["pay.send"]}) for _ in range(2)]


@pytest.mark.both_stores
async def test_a_rejection_holds_for_the_tree_and_no_other(world):
    root, child, sibling = await family(world)
    await world.refused(child, "pay.send", **STRANGER)
    [waiting] = await world.broker.intents.pending(TENANT)
    await world.broker.intents.reject(waiting.intent)
    await world.broker.end(TENANT, child.id)
    for task in root, sibling:
        assert (await world.refused(task, "pay.send", **STRANGER)).code == "approval.rejected"
    assert (await world.refused(await world.task(), "pay.send", **STRANGER)).pending
    world.advance(1000)
    assert (await world.refused(root, "pay.send", **STRANGER)).pending


@pytest.mark.both_stores
async def test_an_effect_that_is_under_way_or_in_doubt_is_not_sent_afresh_by_kin(world):
    (root, child, sibling), slow = await family(world), Slow(world, "pay.send")
    running = await slow.begin(world.call(child, "pay.send", **PAYMENT))
    world.servers.answers.clear()
    assert (await world.refused(root, "pay.send", **PAYMENT)).code == "request.under_way"
    running.cancel()
    await asyncio.wait([running])
    await world.broker.end(TENANT, child.id)
    for task in root, sibling:
        assert "sent before" in (await world.refused(task, "pay.send", **PAYMENT)).reason


async def test_a_reply_that_nobody_read_is_a_doubt_for_kin_until_it_is_read(world):
    root, child, _ = await family(world)
    await world.point.call(root, "pay.send", PAYMENT, gone=lambda: True)
    assert "sent before" in (await world.refused(child, "pay.send", **PAYMENT)).reason
    await world.call(root, "pay.send", **PAYMENT)
    await world.call(child, "pay.send", **PAYMENT)
    assert len(world.servers.calls) == 2


@pytest.mark.both_stores
async def test_of_kin_that_race_with_one_effect_one_sends_it(world):
    tree, slow = await family(world), Slow(world, "pay.send")
    calls = [asyncio.ensure_future(world.call(task, "pay.send", **PAYMENT)) for task in tree]
    while sum(call.done() for call in calls) + len(world.servers.calls) < len(tree):
        await asyncio.wait(calls, timeout=0.05)
    slow.go.set()
    await asyncio.gather(*calls, return_exceptions=True)
    assert len(world.servers.calls) == 1


@pytest.mark.both_stores
async def test_the_cap_on_pending_requests_is_the_trees(world):
    root, child, sibling = await family(world)
    for task in child, sibling:
        assert (await world.refused(task, "pay.send", **STRANGER)).pending
    assert (await world.refused(root, "pay.send", **STRANGER)).code == "approval.too_many"
    await world.broker.end(TENANT, child.id)  # no approver is shown its request any more
    assert (await world.refused(root, "pay.send", **STRANGER)).pending


async def test_a_lowered_depth_reaches_the_children_that_there_are(world):
    wish = {"allow": ["notes.ping"]}
    root = await start(world, PING + "delegate = 3")
    child = await delegate(world.kernel, root, wish | {"delegate": 2})
    grandchild = await delegate(world.kernel, child, wish)
    await start(world, PING + "delegate = 1")
    with pytest.raises(Refused, match="may not delegate that far"):
        await delegate(world.kernel, child, wish)
    assert (await world.refused(grandchild, "notes.ping")).code == "grant.action"
    assert await world.call(child, "notes.ping") == "ok"


async def test_a_child_is_held_to_no_records_that_its_parent_cannot_consult(world):
    """Or the kernel would read for it what only another grant names, and answer its guesses."""
    (world.folder / "rooms.csv").write_text("id\nr-1\n")
    await world.apply(CALENDAR + '[grants.guest.allow]\n"cal.cancel" = { id = "*" }')
    wish = {"allow": {"cal.cancel": {"id": {"in": "rooms"}}}}
    await delegate(world.kernel, await world.task(), wish)
    with pytest.raises(Refused) as raised:
        await delegate(world.kernel, await world.task("guest"), wish)
    assert raised.value.code == "delegation.widens"


@pytest.mark.parametrize(
    "when",
    [
        'context.agent == "agent"',
        'context.grant == "default"',
        'context.agent == "first" && context.grant == "one"',
    ],
)
async def test_a_forbid_that_names_a_delegator_binds_the_peers_that_it_asks(world, when):
    (world.folder / "rules.cedar").write_text(
        "permit (principal, action, resource);\n"
        f'forbid (principal, action == Action::"pay.send", resource) when {{ {when} }};'
    )
    config = 'policies.tenant.files = "rules.cedar"\n' + SERVERS
    for peer, grant in ("first", "one"), ("second", "two"):
        config += f'[servers.{peer}]\nurl = "https://{peer}.example"\n'
        config += f'protocol = "a2a"\ngrant = "{grant}"\n'
    for grant in "default", "one", "two":
        config += f"[grants.{grant}]\n{PING}{SEND}delegate = 2\n"
    await world.apply(config)
    task = await world.task()
    for peer in "first", "second":
        task = await world.kernel.steward.hand_on(task, peer, {})
    assert await world.call(task, "notes.ping") == "ok"
    assert (await world.refused(task, "pay.send", **PAYMENT)).code.startswith("policy.")
