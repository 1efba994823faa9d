import asyncio
import ssl
from contextlib import suppress

import pytest
from aiohttp import web

from narrows.contract.bundle import DataClass
from narrows.contract.constraint import ANYTHING
from narrows.contract.grant import Permit
from narrows.contract.manifest import Argument, Returns, Server, Tool
from narrows.wire.upstream import Reply
from tests.adapters.egress.rig import WORLD_CA, until
from tests.world import TENANT


@pytest.fixture
async def echo(rig):
    """A server of another protocol, which speaks first."""

    async def talk(incoming, outgoing):
        outgoing.write(b"ready\n")
        with suppress(OSError):
            while data := await incoming.read(4096):
                server.heard += data
                outgoing.write(data)
        outgoing.close()

    async with await asyncio.start_server(talk, "127.0.0.1", 0) as server:
        server.heard, server.at = b"", f"localhost:{server.sockets[0].getsockname()[1]}"
        yield server


def mail(*network, may_reach=frozenset()):
    reads = Tool(server="mail", name="read", risk="R1", returns=Returns(frozenset({"finance"})))
    return {
        "servers": {"mail": Server(command=("mail",), network=network)},
        "tools": {"mail.read": reads},
        "permits": {"mail.read": (Permit(),)},
        "classes": {"finance": DataClass("operator", frozenset({"mail"}), actions=may_reach)},
    }


async def tunnel(rig, echo):
    incoming, outgoing = await rig.connect(echo.at)
    assert await incoming.readline() == b"ready\n"
    return incoming, outgoing


async def carries(incoming, outgoing):
    with suppress(ConnectionError):
        outgoing.write(b"ping\n")
        return await incoming.readline() == b"ping\n"
    return False


async def test_only_a_bare_host_and_port_opens_a_tunnel(rig, echo):
    await rig.start(f"GET {echo.at}")
    incoming, outgoing = await rig.connect(echo.at)
    outgoing.write(b"SSH-2.0-test\r\n")
    assert f'add the rule "{echo.at}"'.encode() in await incoming.read()
    assert echo.heard == b""
    await rig.start(echo.at)
    incoming, outgoing = await tunnel(rig, echo)
    outgoing.write(b"last words")
    outgoing.write_eof()
    assert await incoming.read() == b"last words"


async def test_a_tunnel_carries_the_servers_own_tls(rig):
    site = await rig.site(tls="localhost")
    await rig.start(site.at)
    rig.roots.write_text(WORLD_CA.pem)
    assert await rig.curl(site.base) == (0, "hello")


async def test_tls_in_a_tunnel_cannot_ask_for_another_name(rig, echo):
    await rig.start(echo.at)
    incoming, outgoing = await tunnel(rig, echo)
    hello = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), hello, False, "other.test")
    with suppress(ssl.SSLWantReadError):
        client.do_handshake()
    outgoing.write(hello.read(20))
    await asyncio.sleep(0)
    outgoing.write(hello.read())
    assert await incoming.read() == echo.heard == b""
    assert "network.host" in [record.code for record in await rig.logged()]


async def revoke_a_later_policy(rig):
    version = await rig.world.kernel.publish(await rig.world.kernel.bundles.current(TENANT))
    await rig.world.broker.revoke(TENANT, "policy", str(version))


CUTS = {
    "a later policy is revoked": revoke_a_later_policy,
    "stop": lambda rig: rig.world.kernel.stop(),
    "revocation": lambda rig: rig.world.broker.revoke(TENANT, "task", rig.task.id),
    "narrower rules": lambda rig: rig.publish("GET other.test", **mail()),
    "a new class": lambda rig: rig.world.call(rig.task, "mail.read"),
}


@pytest.mark.parametrize("cause", CUTS)
async def test_nothing_passes_a_tunnel_once_it_is_cut(rig, echo, cause):
    await rig.start(echo.at, **mail())
    streams = await tunnel(rig, echo)
    assert await carries(*streams)
    await CUTS[cause](rig)
    assert not await carries(*streams)
    assert echo.heard == b"ping\n"


async def test_a_download_that_is_cut_does_not_look_whole(rig):
    async def endless(request, body):
        await (response := web.StreamResponse()).prepare(request)
        await response.write(b"start")
        await asyncio.Event().wait()

    site = await rig.site(endless, tls="localhost")
    await rig.start(f"GET {site.at}")
    got = rig.world.folder / "got"
    download = asyncio.create_task(rig.curl("-N", "-o", got, site.base))
    await until(got.exists)
    await rig.world.kernel.stop()
    assert (await download)[0] in (18, 56)


async def test_an_exact_url_does_not_clear_a_class_since_headers_carry_data(rig):
    site = await rig.site()
    await rig.start(f"GET {site.at}/status", **mail())
    await rig.world.call(rig.task, "mail.read")
    assert "holds finance data" in (await rig.curl(f"{site.base}/status"))[1]
    assert site.seen == []
    await rig.publish(f"GET {site.at}/status", **mail(may_reach=frozenset({"network.request"})))
    assert await rig.curl(f"{site.base}/status") == (0, "hello")


async def test_a_server_has_its_own_rules_and_keeps_reaching_its_source(rig, echo):
    site = await rig.site()
    await rig.start(f"GET {site.at}", server="mail", **mail(echo.at))
    assert "No network rule" in (await rig.curl(site.base))[1]
    streams = await tunnel(rig, echo)
    await rig.world.call(rig.task, "mail.read")
    assert await carries(*streams)
    await rig.open(rig.task)
    assert "No network rule" in (await rig.curl(f"http://{echo.at}"))[1]
    assert (await rig.world.refused(rig.task, "network.server")).code == "request.protocol"


async def test_a_server_reaches_the_origin_of_the_call_in_hand_and_only_then(rig):
    async def slow(request, body):
        if request.path == "/slow":
            await asyncio.Event().wait()
        return web.Response(text="hello")

    async def fetch(cleared):
        with rig.exits.opened(cleared):
            said = [await rig.curl(f"{site.base}/robots.txt"), await rig.curl(other.base)]
            lingering.append(asyncio.create_task(rig.curl(f"{site.base}/slow")))
            await until(lambda: len(site.seen) == 2)
        return Reply(data=said)

    site, other, lingering = await rig.site(slow, tls="localhost"), await rig.site(), []
    await rig.start(
        server="web",
        net={"private": ["127.0.0.1", "::1"]},
        servers={"web": Server(command=("fetch",))},
        tools={"web.fetch": Tool(server="web", name="fetch", arguments={"url": Argument("url")})},
        permits={"web.fetch": (Permit({"url": ANYTHING}),)},
    )
    rig.world.servers.answers["web.fetch"] = fetch
    same, elsewhere = await rig.world.call(rig.task, "web.fetch", url=f"{site.base}/page")
    assert same == (0, "hello")
    assert "No network rule" in elsewhere[1]
    assert (await lingering[0])[0] in (52, 56)
    assert "No network rule" in (await rig.curl(site.base))[1]
    assert (len(site.seen), other.seen) == (2, [])
