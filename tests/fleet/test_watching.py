"""The trip-wire, the metrics and the doctor, where gateways are processes of their own."""

import aiohttp

from tests.resource.rig import eventually


async def test_two_gateways_add_to_one_count_and_each_has_its_metrics(fleet, bank):
    config = f'{bank.config()}tripwire = 4\n[telemetry]\nmetrics_secret = "scrape"'
    await fleet.start(config, gateways=2)
    await fleet.brokers[0].ask("secret", "set", "scrape", input="s3cret")
    await bank.start_task(fleet)
    for gateway in fleet.gateways:
        assert await bank.call(gateway, "R0") == "ok"
    for gateway in fleet.gateways * 2:
        assert await bank.call(gateway, "missing") == "grant.action"

    async def suspended():
        return [await bank.call(each, "R0") for each in fleet.gateways] == ["suspended"] * 2

    await eventually(suspended)
    async with aiohttp.ClientSession(headers={"Authorization": "Bearer s3cret"}) as http:
        for gateway in fleet.gateways:
            async with http.get(f"{gateway.url}/metrics") as reply:
                assert 'code="grant.action"' in await reply.text()

    [report] = await fleet.brokers[0].ask("doctor")
    assert ("resource.unguarded", "bank") in [
        (f["check"], f["subject"]) for f in report["findings"]
    ]
