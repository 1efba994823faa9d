import asyncio
import hmac
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from narrows.audit import reader
from narrows.contract.refusal import Refused
from tests.point.shop import PING, SERVERS
from tests.world import TENANT

DRAFT = 'tools.draft = { risk = "R1", args = { memo = "content" }, returns.expect.state = "draft" }'


class Hook:
    def __init__(self, world):
        self.world, self.posts = world, asyncio.Queue()

    async def receive(self, request):
        self.posts.put_nowait((request.headers["Narrows-Signature"], await request.read()))
        return web.Response(status=204)

    async def apply(self):
        await self.world.apply(
            f'{SERVERS}{DRAFT}\n[alerts]\nwebhook = "{self.url}"\nsecret = "hook"\n'
            f'[grants.default]\n{PING}allow."pay.draft" = {{}}\ntripwire = 2\n'
        )

    async def alert(self):
        """The next one, once it is seen to be signed and to be in the log."""
        signature, body = await asyncio.wait_for(self.posts.get(), 60)
        sent, mac = (part.partition("=")[2] for part in signature.split(","))
        assert mac == hmac.new(b"s3cret", f"{sent}.".encode() + body, "sha256").hexdigest()
        alert = json.loads(body)
        records = (await reader.search(self.world.kernel.store, TENANT)).records
        assert (alert["id"], "alert", alert["code"]) in [(r.id, r.kind, r.code) for r in records]
        return alert


@pytest.fixture
async def hook(world):
    hook = Hook(world)
    async with RawTestServer(hook.receive) as server:
        hook.url = server.make_url("/")
        await world.broker.secrets.set(TENANT, "hook", "s3cret")
        await hook.apply()
        hook.task = await world.task()
        await world.call(hook.task, "notes.ping")
        yield hook


async def test_a_tripped_wire_is_told_without_the_agents_words(world, hook):
    for _ in range(2):
        await world.refused(hook.task, "agents.words")
    alert = await hook.alert()
    assert (alert["code"], alert["task"]) == ("tripwire", hook.task.id)
    assert "agents.words" not in str(alert)


async def test_a_broken_postcondition_is_told(world, hook):
    world.servers.answers["pay.draft"] = {"state": "paid-out"}
    with pytest.raises(Refused):
        await world.call(hook.task, "pay.draft", memo="private")
    alert = await hook.alert()
    assert alert["code"] == "result.postcondition" and "pay.draft" in alert["text"]
    assert "private" not in str(alert) and "paid-out" not in str(alert)


async def test_a_rollback_is_told_once_and_with_no_call(world, hook):
    await hook.apply()
    await world.kernel.store.one("DELETE FROM bundles WHERE version = 2")
    await world.broker.changed(TENANT)
    assert (await hook.alert())["code"] == "lease.rollback"
    await world.broker.changed(TENANT)
    await world.refused(hook.task, "notes.ping")
    await asyncio.gather(*(t for t in asyncio.all_tasks() if t.get_coro().__name__ == "_write"))
    records = (await reader.search(world.kernel.store, TENANT)).records
    assert sum(record.kind == "alert" for record in records) == 1


async def test_a_lease_with_a_bad_signature_is_told(world, hook, monkeypatch):
    async def spoiled(*asked, lease=world.broker.lease):
        return (await lease(*asked))[:-8] + "A" * 8

    monkeypatch.setattr(world.broker, "lease", spoiled)
    await world.point.refresh(TENANT)
    assert (await hook.alert())["code"] == "signature.invalid"


async def test_a_bundle_with_a_bad_signature_is_told_by_the_last_good_one(world, hook, monkeypatch):
    async def spoiled(*asked, bundle=world.kernel.control.bundle):
        return (await bundle(*asked))[:-8] + "A" * 8

    monkeypatch.setattr(world.kernel.control, "bundle", spoiled)
    await world.apply(f"{SERVERS}\n[grants.default]\n{PING}")
    assert (await hook.alert())["code"] == "signature.invalid"


async def test_a_webhook_has_to_be_signed(world):
    with pytest.raises(Refused, match="alerts has no secret"):
        await world.apply('[alerts]\nwebhook = "https://hooks.example.com"')
