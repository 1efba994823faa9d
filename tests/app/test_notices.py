import asyncio
import hmac
import json
import os

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from narrows.app.approvals import approval_link
from narrows.contract.bundle import Approvals
from narrows.contract.manifest import Secret
from tests.broker.approvals.office import NEW, opened
from tests.world import TENANT


async def test_the_webhook_is_signed_retried_and_holds_no_argument(world):
    office, posts = await opened(world), asyncio.Queue()
    statuses = iter((503, 204))

    async def receive(request):
        posts.put_nowait((request.headers["Narrows-Signature"], await request.read()))
        return web.Response(status=next(statuses))

    async with RawTestServer(receive) as server:
        await world.broker.secrets.set(TENANT, "hook", "s3cret")
        url = str(server.make_url("/"))
        await office.open(
            approvals=Approvals(desktop=False, webhook=url, webhook_secret=Secret("hook"))
        )
        id = await office.ask()
        (signature, body), again = await posts.get(), await posts.get()
    sent, mac = (part.partition("=")[2] for part in signature.split(","))
    assert mac == hmac.new(b"s3cret", f"{sent}.".encode() + body, "sha256").hexdigest()
    assert json.loads(body)["link"] == await approval_link(world.kernel, TENANT, id)
    assert again == (signature, body) and NEW.encode() not in body and b"8841" not in body


async def test_the_desktop_is_told_where_to_approve(world, tmp_path, monkeypatch):
    told = tmp_path / "told"
    for name in ("notify-send", "osascript"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" > {told}.new && mv {told}.new {told}\n')
        (tmp_path / name).chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    office = await opened(world)
    await office.open(approvals=Approvals())
    id = await office.ask()
    while not told.exists():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    assert await approval_link(world.kernel, TENANT, id) in told.read_text()
    assert NEW not in told.read_text()
