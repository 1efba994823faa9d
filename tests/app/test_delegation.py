"""Through the HTTP API and the client, and judged by what reaches the servers."""

import asyncio
import json
from collections import Counter
from contextlib import suppress

import pytest

from narrows.client import Denied, Pending
from narrows.contract.refusal import Refused
from tests.gateway import served
from tests.world import TENANT

CONFIG = """
[servers.mail]
command = ["mail"]
tools.read = {{ risk = "R1", args = {{ id = "content" }}, returns = {{ hidden = ["body"] }} }}
tools.ping = {{ risk = "R0", args = {{ n = "content" }} }}
tools.send = {{ risk = "R1", args = {{ to = "email" }} }}
tools.pay = {{ risk = "R2", args = {{ amount = "money", n = "content" }} }}
tools.wipe = {{}}

[grants.default]
delegate = {depth}
budget = {{ {budget} }}

[grants.default.allow]
"mail.read" = {{}}
"mail.ping" = {{}}
"mail.send" = [{{ to = ["*@a.example"] }}, {{ to = ["*@b.example"] }}]
"mail.pay" = {{ amount = {{ max = "100 USD" }} }}
"narrows.delegate" = {{}}
"""


async def apply(world, budget='calls = 100, spend = "100 USD", minutes = 60', depth=2):
    await world.apply(CONFIG.format(budget=budget, depth=depth))


@pytest.fixture
async def site(world):
    await apply(world)
    async with served(world) as site:
        yield site


async def code(attempt):
    try:
        await attempt
    except (Denied, Pending) as refusal:
        return refusal.code
    return "ok"


async def used(task, meter="calls"):
    return (await task.describe())["used"].get(meter, 0)


async def test_a_child_has_only_what_was_asked_and_what_its_parent_holds(site):
    root = await site.task()
    child = await root.delegate({"mail.send": {"to": ["x@a.example", "x@evil.example"]}})
    assert await child.call("mail.send", to="x@a.example") == "ok"
    assert await code(child.call("mail.send", to="y@a.example")) == "needs.endorse"
    assert await code(child.call("mail.send", to="x@evil.example")) == "needs.endorse"
    assert await code(child.call("mail.ping")) == "grant.action"
    assert site.world.servers.calls == [("mail.send", {"to": "x@a.example"})]


@pytest.mark.parametrize(
    ("allow", "limits", "expected"),
    [
        (["mail.wipe"], {}, "delegation.widens"),
        (["mail.ping"], {"calls": 100}, "budget.calls"),
        (["mail.ping"], {"calls": 10**6}, "budget.calls"),
        (["mail.pay"], {"spend": "101 USD"}, "budget.spend"),
        (["mail.pay"], {"spend": "1 EUR"}, "budget.spend"),
        (["mail.ping"], {"delegate": 2}, "delegation.depth"),
        (["mail.ping"], {"calls": -5}, "request.invalid"),
        (["mail.ping"], {"agent": "admin"}, "request.invalid"),
        ("mail.ping", {}, "request.invalid"),
        (None, {}, "request.invalid"),
        ({"mail.send": {"to": [f"{n}@a.example" for n in range(2000)]}}, {}, "request.too_large"),
    ],
)
async def test_a_wish_for_more_is_refused_and_costs_one_call(site, allow, limits, expected):
    root = await site.task()
    assert await code(root.delegate(allow, **limits)) == expected
    assert len(await site.world.broker.tasks.entries(TENANT)) == 1
    assert await used(root) == 1


async def test_delegating_again_is_opt_in_and_bounded(site):
    root = await site.task()
    assert await code((await root.delegate(["mail.ping"])).delegate([])) == "delegation.depth"
    child = await root.delegate(["mail.ping"], delegate=1)
    assert await code(child.delegate(["mail.read"])) == "delegation.widens"
    grandchild = await child.delegate(["mail.ping"])
    assert await code(grandchild.call("mail.ping")) == "ok"
    assert await code(grandchild.delegate(["mail.ping"])) == "delegation.depth"


async def test_permits_do_not_multiply_down_a_chain(site):
    await apply(site.world, "calls = 1000000", depth=16)
    task = await site.task()
    for depth in reversed(range(16)):
        task = await task.delegate(["mail.send"], delegate=depth)
    assert await code(task.call("mail.send", to="x@b.example")) == "ok"
    entry = await site.world.broker.tasks.get(TENANT, task.id)
    assert len(entry.issued.permits["mail.send"]) == 2


async def test_by_default_a_child_gets_half_of_what_it_can_use(site):
    root = await site.task()
    reader = (await (await root.delegate(["mail.read"])).describe())["budget"]
    assert (reader["calls"], reader["spend:USD"], reader["tokens"]) == (50, 0, 0)
    payer = (await (await root.delegate(["mail.pay"])).describe())["budget"]
    assert (payer["calls"], payer["spend:USD"]) == (24, 5000)


@pytest.mark.both_stores
async def test_what_a_child_did_not_use_goes_back_once(site):
    root = await site.task()
    child = await root.delegate(["mail.pay"], calls=20, spend="60 USD", tokens=500, delegate=1)
    grandchild = await child.delegate(["mail.pay"], calls=5, spend="10 USD")
    await grandchild.call("mail.pay", amount="7 USD")
    assert await code(grandchild.call("mail.pay", amount="4 USD")) == "budget.spend"
    assert await code(root.call("mail.pay", amount="41 USD")) == "budget.spend"
    await child.end()
    await child.end()
    assert await code(grandchild.call("mail.pay", amount="1 USD")) == "task.ended"
    assert [await used(root, m) for m in ("calls", "spend:USD", "tokens")] == [5, 700, 0]


@pytest.mark.both_stores
async def test_a_child_that_nobody_ends_gives_back_when_its_time_is_over(site):
    root = await site.task()
    child = await root.delegate(["mail.ping"], calls=90, minutes=1)
    await child.call("mail.ping")
    site.world.advance(61)
    assert await code(child.call("mail.ping")) in ("budget.minutes", "task.ended")
    await site.world.broker.tidy()
    assert await used(root) == 2


async def test_a_child_does_not_outlast_its_parent(site):
    root = await site.task()
    site.world.advance(20 * 60)
    child = await root.delegate(["mail.ping"], minutes=600)
    assert (await child.describe())["expires"] <= (await root.describe())["expires"]
    await apply(site.world, "calls = 100, minutes = 25")
    site.world.advance(6 * 60)
    assert await code(child.call("mail.ping")) == "budget.minutes"


async def test_a_tree_shares_its_concurrency(site):
    await apply(site.world, "concurrency = 3")
    root, release = await site.task(), asyncio.Event()
    site.world.servers.answers["mail.ping"] = lambda _: release.wait()
    tasks = [await root.delegate(["mail.ping"], concurrency=3) for _ in range(2)]
    calls = [asyncio.create_task(code(task.call("mail.ping"))) for task in tasks * 3]
    finished = asyncio.as_completed(calls)
    assert [await next(finished) for _ in range(3)] == ["budget.concurrency"] * 3
    release.set()
    assert Counter(await asyncio.gather(*calls))["ok"] == 3


async def test_a_lowered_budget_bounds_the_whole_tree(site):
    root = await site.task()
    children = [await root.delegate(["mail.ping"], calls=15) for _ in range(6)]
    await apply(site.world, "calls = 20")
    await asyncio.gather(*(code(task.call("mail.ping")) for task in [root, *children] * 15))
    assert len(site.world.servers.calls) <= 20 - len(children)


async def test_a_new_limit_on_spend_is_not_given_to_each_child_afresh(site):
    await apply(site.world, "calls = 100")
    root = await site.task()
    free, capped = (
        await root.delegate(["mail.pay"]),
        await root.delegate(["mail.pay"], spend="5 USD"),
    )
    assert await code(free.call("mail.pay", amount="90 USD")) == "ok"
    assert await code(capped.call("mail.pay", amount="6 USD")) == "budget.spend"
    await apply(site.world, 'calls = 100, spend = "50 USD"')
    assert await code(free.call("mail.pay", amount="40 USD")) == "budget.spend"
    assert await code(capped.call("mail.pay", amount="5 USD")) == "ok"


@pytest.mark.both_stores
async def test_a_thousand_calls_at_once_stay_inside_the_roots_limits(site):
    await apply(site.world, 'calls = 400, spend = "90 USD", concurrency = 1000', depth=3)
    tree = [root := await site.task()]
    for parent, depth in zip((0, 0, 1, 1, 2, 3, 3), (2, 2, 1, 1, 1, 0, 0), strict=True):
        tree.append(await tree[parent].delegate(["mail.ping", "mail.pay"], delegate=depth))

    async def act(n):
        task = tree[n % len(tree)]
        if n in (300, 600):  # what these give back is raced for
            return await tree[3 if n == 300 else 2].end()
        pay = {"amount": "1 USD"} if n % 3 else {}
        return await task.call("mail.pay" if pay else "mail.ping", n=n, **pay)

    await asyncio.gather(*(code(act(n)) for n in range(1000)))
    sent = Counter(action for action, _ in site.world.servers.calls)
    assert 45 < sent["mail.pay"] <= 90
    assert 100 < sent.total() <= 400
    await tree[1].end()
    # What was reserved as a child ended stays counted, even if it was then not sent.
    assert 100 * sent["mail.pay"] <= await used(root, "spend:USD") <= 9000
    assert sent.total() <= await used(root) <= 400


async def test_revoking_a_task_reaches_its_descendants_and_no_other(site):
    root = await site.task()
    child, sibling = [await root.delegate(["mail.ping"], delegate=1) for _ in range(2)]
    grandchild = await child.delegate(["mail.ping"])
    await site.world.broker.revoke(TENANT, "task", child.id)
    attempts = [task.call("mail.ping") for task in (child, grandchild, sibling, root)]
    assert [await code(each) for each in attempts] == ["revoked.task"] * 2 + ["ok"] * 2
    assert await code(child.delegate(["mail.ping"])) == "revoked.task"


async def test_a_childs_credential_has_no_more_audiences_or_time_than_its_parents(site):
    root = await site.adopt(await site.world.task(), audiences=frozenset({"api"}), seconds=100)
    child = await root.delegate(["mail.ping"])
    assert (await site.post("/mcp", child.credential, {})).status == 401
    assert await code(child.call("mail.ping")) == "ok"
    site.world.advance(101)
    assert await code(child.call("mail.ping")) == "credential.expired"


async def test_what_a_model_reads_of_its_child_confers_nothing(site):
    root, stranger = await site.task(), await site.task()
    made = await root.call("narrows.delegate", allow=["mail.ping"], calls=3)
    assert "narrows_" not in json.dumps(made)
    assert await code(site.client.adopt(made["id"])) == "credential.invalid"
    assert await code(stranger.child(made["id"])) == "task.unknown"
    child = await root.child(made["id"])
    assert await code(child.child(root.id)) == "task.unknown"  # and that cost it a call
    assert [await code(child.call("mail.ping")) for _ in range(3)] == ["ok", "ok", "budget.calls"]
    assert await code(root.call("narrows.delegate", allow=["mail.wipe"])) == "delegation.widens"


async def test_a_refused_delegation_does_not_show_what_a_handle_hides(site):
    site.world.servers.answers["mail.read"] = {"body": "mail.secret-words"}
    root = await site.task()
    handle = (await root.call("mail.read", id="1"))["body"]
    for wish in {"allow": [handle]}, {"allow": handle}, {"allow": [], "spend": handle}:
        with pytest.raises(Denied) as raised:
            await root.call("narrows.delegate", **wish)
        assert "secret-words" not in str(raised.value)


@pytest.mark.parametrize("meter", ["calls", "spend:USD"])
async def test_a_child_that_ends_during_a_call_does_not_use_what_it_gave_back(
    site, monkeypatch, meter
):
    """Another broker ends it at the last moment that it could, before any point has heard."""
    broker, root = site.world.broker, await site.task()
    id = (await root.delegate(["mail.pay", "mail.ping"], calls=9, spend="9 USD")).id
    child = (await broker.tasks.get(TENANT, id)).task
    part, name = (broker.tasks, "require_live") if meter == "calls" else (broker.labels, "spread")
    step = getattr(part, name)

    async def then_end(*given):
        result = await step(*given)
        if not any(hasattr(each, "one") for each in given):  # a transaction would hold it off
            await broker.tasks.close(child, "ended", site.world.kernel.clock.now() + 600)
        return result

    monkeypatch.setattr(part, name, then_end)
    with suppress(Refused):
        call = ("mail.ping", {}) if meter == "calls" else ("mail.pay", {"amount": "9 USD"})
        await site.world.point.call(child, *call)
    await broker.end(TENANT, id)
    before, each = (1, 1) if meter == "calls" else (0, 900)
    assert await used(root, meter) == before + each * len(site.world.servers.calls)
