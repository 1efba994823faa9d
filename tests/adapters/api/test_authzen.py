"""Another gateway acts on the answer, so a `true` is held to all that a call is."""

from narrows.app import resource_api
from narrows.config.compile import bundle_from_text
from tests.adapters.api.test_api import evaluate
from tests.gateway import served
from tests.world import TENANT

CONFIG = """
[servers.pay]
url = "https://pay.example/mcp"
audience = "pay"
tools.send = { args = { amount = "money" } }

[grants.default]
allow."pay.send" = { amount = { max = "100 USD" } }
budget.spend = "150 USD"
"""


async def test_allowed_amounts_add_up_to_the_budget(world):
    await world.apply(CONFIG)
    async with served(world) as site:
        task, resource = await site.task(), await resource_api.enrol(world.kernel, TENANT, "pay")
        answers = [
            (await evaluate(site, resource, task, "pay.send", amount=f"{amount} USD"))[1:]
            for amount in (101, 100, 51, 50)
        ]
    assert answers == [(False, "needs.approve"), (True, ""), (False, "budget.spend"), (True, "")]


async def test_a_resource_of_a_tenant_with_a_longer_name_is_a_stranger(world):
    await world.apply(CONFIG)
    await world.kernel.publish(
        bundle_from_text(CONFIG, folder=str(world.folder), tenant=f"{TENANT}_b", definitions={})
    )
    async with served(world) as site:
        task = await site.task()
        theirs = await resource_api.enrol(world.kernel, f"{TENANT}_b", "pay")
        status, *_ = await evaluate(site, theirs, task, "pay.send", amount="1 USD")
    assert status == 401
