"""I5: what waits or stays open at the gateway ends with the authority that it rests on."""

import asyncio
import os

import pytest
from msgspec.structs import replace

from narrows.contract.grant import Permit
from narrows.contract.refusal import Refused
from tests.adapters.mcp.rig import NEW, decision, until
from tests.world import TENANT

URI = "note://a/one"


async def test_an_effect_that_waits_for_its_server_is_not_sent_after_a_stop(rig):
    server = await rig.fixture()
    rig.state("a.echo", risk="R2")
    await rig.apply()
    launch, asked, may_start = rig.launch, asyncio.Event(), asyncio.Event()

    async def slowly(*given):
        asked.set()
        await may_start.wait()
        return await launch(*given)

    rig.launch = slowly
    client = await rig.client()
    id = client.start("echo")
    await asked.wait()
    await rig.world.kernel.stop()
    may_start.set()
    assert decision(await client.answer(id))["code"] == "stopped"
    assert server.called() == []


@pytest.mark.parametrize("how", ["removed", "policy"])
async def test_a_server_that_a_client_listens_to_ends_with_its_bundle(rig, how):
    server = await rig.fixture()
    await rig.apply()
    await (await rig.client()).ask("resources/subscribe", uri=URI)
    assert server.processes()
    if how == "removed":
        rig.servers, rig.tools = {}, {}
        await rig.apply()
    else:
        await rig.world.broker.revoke(TENANT, "policy", "1")
    await until(lambda: not server.processes())


async def test_a_subscription_ends_when_apply_no_longer_allows_its_uri(rig):
    server = await rig.fixture()
    await rig.apply()
    await (await rig.client()).ask("resources/subscribe", uri=URI)
    bundle = await rig.world.kernel.bundles.current(TENANT)
    grant = bundle.grants["default"]
    permits = grant.permits | {"a.resources/subscribe": (Permit(limits={"uri": ()}),)}
    narrowed = {"default": replace(grant, permits=permits)}
    await rig.world.publish(servers=rig.servers, tools=rig.tools, grants=narrowed)
    await until(lambda: server.received("resources/unsubscribe"))


async def test_a_stream_of_changes_ends_with_its_task(rig):
    await rig.fixture()
    await rig.apply()
    client = await rig.client(NEW)
    id = await client.listen(toolsListChanged=True)
    await rig.world.broker.revoke(TENANT, "task", rig.task.id)
    error = (await client.answer(id))["error"]
    assert error["data"]["narrows/decision"]["code"] == "revoked.task"


async def test_the_kernel_writes_to_no_pipe_that_the_client_may_only_read(rig):
    await rig.apply()
    source, end = os.pipe()
    os.close(end)
    sink, theirs = os.pipe()
    with pytest.raises(Refused, match="streams are unusable"):
        await rig.gateway.serve(await rig.world.task(), source, sink)
    for each in (source, sink, theirs):
        os.close(each)
