# ruff: noqa: F811
import asyncio

import pytest

from narrows.app.undo import undo
from narrows.contract.grant import Asked, Budget
from narrows.wire.upstream import Reply, Unsent
from tests.resource.rig import code, eventually, refusal, rig  # noqa: F401
from tests.world import TENANT

CONFIG = """
[servers.pay]
url = "https://pay.example.com"
protocol = "http"

[servers.pay.tools]
cancel = { route = "DELETE /drafts/{id}", args = { id = "id" } }
wire = { route = "POST /wires", undo = "manual" }

[servers.pay.tools.draft]
route = "POST /drafts"
args = { note = "content" }
returns = { expect = { note = "$args.note" } }
undo = { tool = "cancel", args = { id = "$result.id" } }

[grants.default]
delegate = 1
allow = { "pay.draft" = {}, "pay.wire" = {} }
"""


@pytest.fixture
async def pay(rig):
    async def draft(cleared):
        return {"id": f"d-{cleared.arguments['note']}", **cleared.arguments}

    servers = rig.kernel.point.upstreams["http"] = rig.world.servers
    servers.answers["pay.draft"] = draft
    await rig.apply(CONFIG)
    return servers


def cancelled(pay):
    return [arguments["id"] for action, arguments in pay.calls if action == "pay.cancel"]


async def compromised(rig):
    await rig.kernel.broker.revoke(TENANT, "task", rig.task.id)
    return [(each.action, each.state) for each in await undo(rig.kernel, TENANT, rig.task.id)]


async def test_the_effects_of_a_task_and_its_descendants_are_undone_once(rig, pay):
    asked = Asked(allow={"pay.draft": ({},)}, budget=Budget(calls=5, requests=0, tokens=0, bytes=0))
    bundle = await rig.kernel.bundles.current(TENANT)
    child = await rig.kernel.broker.tasks.delegate(bundle, rig.task, asked)
    await rig.call("pay.draft", note="a")
    await rig.call("pay.wire")
    await rig.world.call(child, "pay.draft", note="b")
    await rig.world.call(bystander := await rig.world.task(), "pay.draft", note="c")
    assert await code(undo(rig.kernel, TENANT, rig.task.id)) == "task.live"

    await asyncio.gather(compromised(rig), compromised(rig))
    expected = [("pay.draft", "undone"), ("pay.wire", "manual"), ("pay.draft", "undone")]
    assert await compromised(rig) == expected
    assert sorted(cancelled(pay)) == ["d-a", "d-b"]
    assert [each.task for each in await rig.kernel.broker.tasks.entries(TENANT)] == [bystander]


@pytest.mark.parametrize(
    ("fault", "first", "second"),
    [
        (Unsent("network.unreachable", "Down."), "failed", "undone"),
        (TimeoutError(), "unknown", "unknown"),
        (Reply(data="released", failed=True), "failed", "failed"),
    ],
)
async def test_an_undo_is_tried_again_only_if_it_was_never_sent(rig, pay, fault, first, second):
    async def cancel(cleared):
        if isinstance(fault, Exception):
            raise fault
        return fault

    await rig.call("pay.draft", note="a")
    pay.answers["pay.cancel"] = cancel
    assert await compromised(rig) == [("pay.draft", first)]
    pay.answers["pay.cancel"] = "ok"
    assert await compromised(rig) == [("pay.draft", second)]


async def test_an_effect_that_is_under_way_is_undone_when_it_has_completed(rig, pay):
    sent, finish = asyncio.Event(), asyncio.Event()

    async def slow(cleared):
        sent.set()
        await finish.wait()
        return {"id": "d-late", "note": "a"}

    pay.answers["pay.draft"] = slow
    call = asyncio.create_task(code(rig.call("pay.draft", note="a")))
    await sent.wait()
    await rig.kernel.broker.revoke(TENANT, "task", rig.task.id)
    asyncio.get_running_loop().call_later(0.1, finish.set)
    await undo(rig.kernel, TENANT, rig.task.id)
    assert (await call, cancelled(pay)) == ("revoked.task", ["d-late"])


async def test_a_result_that_breaks_its_postcondition_is_withheld_and_undone_once(rig, pay):
    pay.answers["pay.draft"] = {"id": "d-odd", "note": "something else"}
    refused = await refusal(rig.call("pay.draft", note="a"))
    assert (refused.code, cancelled(pay)) == ("result.postcondition", ["d-odd"])
    assert await code(rig.call("pay.draft", note="a")) == "needs.approve"
    assert (await compromised(rig), cancelled(pay)) == ([("pay.draft", "undone")], ["d-odd"])
