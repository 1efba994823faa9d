"""I3: a server's own connections are judged on the labels of what it mounts."""

from narrows.config import network
from narrows.contract.bundle import DataClass
from narrows.contract.grant import Permit
from narrows.contract.manifest import Argument, Server, Tool

FINANCE = frozenset({"finance"})


async def start(rig, site, may_reach=()):
    await rig.start(
        server="sync",
        servers={"sync": Server(command=("sync",), read=("/shared",), network=(site.at,))},
        tools={"sync.push": Tool(server="sync", name="push")},
        permits={"sync.push": (Permit(),)},
        classes={"finance": DataClass("operator", frozenset(may_reach))},
    )
    rig.world.point.approval_link = None


async def label(rig, folder):
    await rig.world.broker.labels.spread(await rig.world.task(), FINANCE, [folder])
    await rig.world.point.refresh("*")


async def test_a_label_on_its_folder_closes_a_servers_hosts_and_cuts_its_tunnel(rig):
    await start(rig, site := await rig.site())
    await label(rig, "/elsewhere")
    assert await rig.curl(site.base) == (0, "hello")
    incoming, outgoing = await rig.connect(site.at)
    outgoing.write(b"GET /open HTTP/1.1\r\nHost: x\r\n\r\n")
    await incoming.readuntil(b"hello")

    await label(rig, "/shared/reports")
    assert await incoming.read() == b""
    assert "finance" in (await rig.curl(f"{site.base}/figures"))[1]
    assert [path for _, path, *_ in site.seen] == ["/", "/open"]


async def test_a_server_that_the_class_may_reach_keeps_its_hosts(rig):
    await start(rig, site := await rig.site(), may_reach=["sync"])
    await label(rig, "/shared")
    assert await rig.curl(site.base) == (0, "hello")


async def test_a_label_that_arrives_during_a_call_closes_that_calls_origin(rig):
    site = await rig.site()
    await rig.start(
        server="web",
        servers={"web": Server(command=("web",), read=("/shared",))},
        tools={"web.post": Tool(server="web", name="post", arguments={"url": Argument("url")})},
        permits={"web.post": (Permit({"url": network.check(site.at)["url"]}),)},
    )
    rig.world.point.approval_link = None

    async def post(cleared):
        with rig.exits.opened(cleared):
            await rig.curl(f"{site.base}/before")
            await label(rig, "/shared")
            await rig.curl(f"{site.base}/after")

    rig.world.servers.answers["web.post"] = post
    await rig.world.call(rig.task, "web.post", url=site.base)
    assert [path for _, path, *_ in site.seen] == ["/before"]
