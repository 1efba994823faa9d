"""Real processes on a real PostgreSQL."""

import asyncio
import json
import subprocess
import time
from collections import Counter
from functools import partial

import asyncpg
import pytest

from narrows.contract.refusal import Refused
from narrows.verify.fleet import Member
from tests.project import NARROWS


async def until(outcome, wanted):
    async with asyncio.timeout(60):
        while (found := await outcome()) != wanted:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
    return found


async def test_whatever_dies_nothing_is_overspent_sent_twice_or_unrecorded(fleet, bank, cluster):
    config = bank.config('{ calls = 100000, spend = "150 USD" }', timeout=2)
    await fleet.start(config, brokers=2, gateways=2)
    await bank.start_task(fleet)

    async def pay(n):
        """As a client does: the same call again, at either gateway, until it has an answer."""
        for attempt in range(1200):
            code = await bank.call(fleet.gateways[(n + attempt) % 2], "R2", n=n)
            if code in ("ok", "needs.approve", "approval.too_many", "budget.spend"):
                return
            await asyncio.sleep(0.05)

    async def restart(member):
        await member.kill()
        await member.start()
        await member.serving()

    async def crash_postgres():
        await asyncio.to_thread(cluster.crash)
        await asyncio.to_thread(cluster.start)

    faults = [partial(restart, member) for member in fleet.brokers + fleet.gateways]
    for round, fault in enumerate([*faults, crash_postgres, partial(asyncio.sleep, 0)]):
        before = len(bank.effects)
        paying = asyncio.gather(*(pay(100 * round + n) for n in range(30)))
        while len(bank.effects) < before + 3 and not paying.done():  # noqa: ASYNC110
            await asyncio.sleep(0.001)
        await fault()
        await paying

    assert 30 < len(bank.effects) <= 150
    assert max(Counter(bank.effects).values()) == 1
    records = []
    for gateway in fleet.gateways:
        await gateway.ask("log", "verify")
        records += await gateway.ask("log", "-n", "100000")
    sent = [
        r for r in records if r.get("outcome") == "allow" and "joined" not in r.get("detail", {})
    ]
    assert len(sent) >= len(bank.effects)


async def _true(value):
    return value


async def test_gateways_share_one_approval_one_concurrency_and_one_stop(fleet, bank):
    await fleet.start(bank.config("{ concurrency = 8 }"), brokers=2, gateways=2)
    await bank.start_task(fleet)

    assert await bank.call(fleet.gateways[0], "ask", n=1) == "needs.approve"
    [asked] = await fleet.gateways[0].ask("log", "--refused")
    link = await asyncpg.connect(fleet.database)
    row = asked["detail"]["pending"], asked["request"], time.time() + 600
    await link.execute("INSERT INTO approvals VALUES ('a', $1, 'operator', $2, $3)", *row)
    await link.close()
    await asyncio.gather(*(bank.call(gateway, "ask", n=1) for gateway in fleet.gateways * 4))
    assert bank.effects == [("ask", 1)]

    bank.hold = asyncio.Event()
    calls = [asyncio.create_task(bank.call(gateway, "R1")) for gateway in fleet.gateways * 6]
    await until(lambda: _true(sum(call.done() for call in calls)), 4)
    bank.hold.set()
    assert Counter(await asyncio.gather(*calls)) == {"ok": 8, "budget.concurrency": 4}

    with pytest.raises(Refused, match="Run that at a broker"):
        await fleet.gateways[0].ask("stop")
    await fleet.brokers[1].ask("stop")
    for gateway in fleet.gateways:
        assert await bank.call(gateway, "R2") == "stopped"
        await until(lambda gateway=gateway: bank.call(gateway, "R0"), "stopped")
    assert [await member.leave() for member in reversed(fleet.members)] == [0] * 5
    with pytest.raises(Refused, match="not running"):
        await fleet.brokers[0].ask("stop")


async def test_each_cut_fails_as_the_table_says(fleet, bank):
    await fleet.start(bank.config(lease=6))
    await bank.start_task(fleet)
    [gateway] = fleet.gateways

    async def running():
        return [risk for risk in ("R0", "R1", "R2") if await bank.call(gateway, risk) == "ok"]

    await until(running, ["R0", "R1", "R2"])
    fleet.links["broker-control"].cut()
    for stage in (["R0", "R1"], ["R0"], []):
        await until(running, stage)
    assert await bank.status(f"{gateway.url}/readyz") == 503
    assert await bank.status(f"{gateway.url}/healthz") == 200

    fleet.links["broker-control"].mend()
    await until(running, ["R0", "R1", "R2"])
    await bank.start_task(fleet)
    await until(lambda: bank.call(gateway, "R0"), "ok")
    fleet.links["gateway-broker"].cut()
    assert await running() == ["R0"]
    assert Counter([await bank.call(gateway, "R0") for _ in range(60)])["ok"] < 32  # its slice


async def test_only_an_invited_component_of_the_right_peer_is_admitted(fleet, bank, tmp_path):
    await fleet.start(bank.config())
    await bank.start_task(fleet)
    [gateway], [broker] = fleet.gateways, fleet.brokers
    words = ["--role", "gateway", f"--peer=https://127.0.0.1:{broker.ports['peer-listen']}"]
    [for_control] = await fleet.control.ask("component", "invite")
    for invitation, complaint in [
        ("", "has not been admitted"),
        (gateway.env["NARROWS_INVITATION"], "does not admit"),
        (for_control["invitation"], "ServerFingerprintMismatch"),
    ]:
        stranger = Member(tmp_path / "stranger", words, {"NARROWS_INVITATION": invitation})
        await stranger.start()
        with pytest.raises(Refused, match=complaint):
            await stranger.serving()

    assert await bank.call(gateway, "R1") == "ok"
    [component] = await broker.ask("component", "list")
    await broker.ask("component", "remove", component["id"])
    await until(lambda: bank.call(gateway, "R1"), "fleet.unadmitted")


def test_a_measured_revocation_lands_inside_its_bound(project):
    words = [NARROWS, "eval", "revocation", "--kind", "grant", "--json"]
    done = subprocess.run(words, env=project.env, capture_output=True, text=True)
    cases = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(cases) == 24, done.stderr
    # Leases bound R0 and R1. The bound of R2 is so short that it would time this machine.
    assert all(c["measured_seconds"] <= c["bound_seconds"] for c in cases if c["risk"] != "R2")
    assert any(c["measured_seconds"] > 0.2 for c in cases if c["network"] != "connected")
