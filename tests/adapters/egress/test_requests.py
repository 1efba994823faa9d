import asyncio
import hashlib
import os
import socket
import ssl

import aiohttp
import pytest
from aiohttp import web

from narrows.contract.constraint import Option
from narrows.contract.grant import Asked, Budget
from narrows.contract.pattern import Pattern, Star
from narrows.wire import dialer
from tests.adapters.egress.rig import until
from tests.world import TENANT

either = pytest.mark.parametrize("tls", [None, "localhost"])


@either
async def test_a_rule_holds_for_method_and_path(rig, tls):
    site = await rig.site(tls=tls)
    await rig.start(f"GET {site.at}/docs/**", f"POST {site.at}/search")
    assert await rig.curl(f"{site.base}/docs/a?b=c") == (0, "hello")
    assert await rig.curl("-d", "q=1", f"{site.base}/search") == (0, "hello")
    for refused in (
        ["-d", "x", f"{site.base}/docs/a"],
        [f"{site.base}/admin"],
        ["--path-as-is", f"{site.base}/docs/../admin"],
        [f"{site.base}/docs/%2e%2e%2fadmin"],
        ["-X", "GET", "-d", "upload", f"{site.base}/docs/a"],
    ):
        assert (await rig.curl(*refused))[1].startswith("narrows: ")
    assert [(m, path, body) for m, path, _, body in site.seen] == [
        ("GET", "/docs/a?b=c", b""),
        ("POST", "/search", b"q=1"),
    ]
    assert (await rig.used("requests"), await rig.used("calls")) == (7, 0)
    assert await rig.world.kernel.store.all("SELECT * FROM intents") == []


@either
async def test_each_request_on_a_connection_is_judged(rig, tls):
    site = await rig.site(tls=tls)
    await rig.start(f"GET {site.at}/a")
    each = ["-w", " %{http_code} %{num_connects};"]
    _, said = await rig.curl(*each, *(site.base + path for path in ("/a", "/a", "/b")))
    assert said.startswith("hello 200 1;hello 200 0;narrows: ")
    assert len(site.seen) == 2


@either
@pytest.mark.parametrize("chunked", [False, True])
async def test_large_bodies_arrive_whole_both_ways(rig, tls, chunked):
    async def echo(request, body):
        response = web.Response(body=body)
        if chunked:
            response.enable_chunked_encoding()
        return response

    site, sent, got = await rig.site(echo, tls=tls), rig.world.folder / "a", rig.world.folder / "b"
    sent.write_bytes(os.urandom(5_000_003))
    await rig.start(f"PUT {site.at}")
    framing = ["-H", "Transfer-Encoding: chunked"] * chunked
    assert await rig.curl(*framing, "-T", sent, "-o", got, f"{site.base}/") == (0, "")
    assert hashlib.sha256(got.read_bytes()).digest() == hashlib.sha256(sent.read_bytes()).digest()
    assert 10_000_000 < await rig.used("bytes") < 11_500_000


async def test_a_head_is_answered_without_a_body(rig):
    site = await rig.site()
    await rig.start(f"GET {site.at}")
    status, said = await rig.curl("-I", site.base, site.base)
    assert (status, said.count("Content-Length: 5")) == (0, 2)


async def test_a_redirect_to_an_unlisted_host_is_not_followed(rig):
    other = await rig.site()

    async def redirect(request, body):
        return web.Response(status=302, headers={"Location": other.base})

    site = await rig.site(redirect)
    await rig.start(f"GET {site.at}", net={"private": ["127.0.0.1"]})
    assert "No network rule" in (await rig.curl("-L", site.base))[1]
    assert (len(site.seen), other.seen) == (1, [])


@either
async def test_a_host_header_cannot_name_another_site(rig, tls):
    site = await rig.site(tls=tls)
    await rig.start(f"GET {site.at}")
    assert "Host header" in (await rig.curl("-H", "Host: other.test", site.base))[1]
    assert site.seen == []


async def test_headers_that_override_the_method_or_path_are_dropped(rig):
    site = await rig.site()
    await rig.start(f"GET {site.at}")
    names = ("X-HTTP-Method-Override", "X_Original_URL", "X-Forwarded-Host", "X-Kept")
    await rig.curl(*(word for name in names for word in ("-H", f"{name}: x")), site.base)
    assert [name for name in names if name in site.seen[0][2]] == ["X-Kept"]


@pytest.mark.parametrize(
    "framing",
    [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Content-Length: 5\r\nContent-Length: 0",
        "Content-Length: +5",
        "Content-Length : 5",
        "Transfer-Encoding: gzip, chunked",
        "Host: other.test",
        f"X-Long: {'a' * 200_000}",
    ],
    ids=lambda framing: framing[:30],
)
async def test_a_request_with_two_readings_reaches_no_server(rig, framing):
    site = await rig.site()
    await rig.start(f"POST {site.at}")
    head = f"POST {site.base}/ HTTP/1.1\r\nHost: {site.at}\r\n{framing}\r\n\r\n"
    incoming, _ = await rig.send(head + "0\r\n\r\n")
    assert (await incoming.readline()).startswith(b"HTTP/1.1 400")
    assert site.seen == []


async def test_nothing_can_follow_a_body_to_the_server(rig):
    site = await rig.site()
    await rig.start(f"POST {site.at}/a")
    rest = f"HTTP/1.1\r\nHost: {site.at}\r\nContent-Length: 1\r\n\r\nx"
    incoming, _ = await rig.send(f"POST {site.base}/a {rest}DELETE {site.base}/a {rest}")
    assert b"helloHTTP/1.1 403" in await incoming.read(-1)
    assert [(each[0], each[2]["Connection"]) for each in site.seen] == [("POST", "close")]


async def test_a_name_that_resolves_to_loopback_is_refused(rig, monkeypatch):
    async def look_up(host, port):
        return ["127.0.0.1"]

    monkeypatch.setattr(dialer, "_look_up", look_up)
    site = await rig.site()
    url = f"http://rebinds.test:{site.port}/"
    await rig.start(f"GET rebinds.test:{site.port}", f"GET {site.at}")
    assert "loopback address" in (await rig.curl(url))[1]
    assert site.seen == []
    assert "network.private" in [record.code for record in await rig.logged()]
    await rig.publish(f"GET rebinds.test:{site.port}", net={"private": ["127.0.0.1/32"]})
    assert await rig.curl(url) == (0, "hello")


async def test_a_delegation_cannot_name_a_private_address(rig):
    site = await rig.site()
    await rig.publish(f"GET *:{site.port}")
    exact = (Option(Pattern("url", ("http", "127.0.0.1", str(site.port), Star()), ())),)
    asked = Asked(allow={"network.request": ({"url": exact},)}, budget=Budget(calls=1))
    bundle = await rig.world.kernel.bundles.current(TENANT)
    await rig.open(await rig.world.broker.tasks.delegate(bundle, await rig.world.task(), asked))
    assert "loopback address" in (await rig.curl(site.base))[1]
    assert site.seen == []


async def test_a_server_with_the_wrong_certificate_is_sent_nothing(rig):
    site = await rig.site(tls="localhost")
    await rig.start(f"GET 127.0.0.1:{site.port}")
    assert "cannot be reached" in (await rig.curl(f"https://127.0.0.1:{site.port}/"))[1]
    assert site.seen == []


async def test_a_closed_port_is_a_bad_gateway(rig):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        at = f"127.0.0.1:{closed.getsockname()[1]}"
        await rig.start(f"GET {at}")
        assert "502 narrows: network.unreachable" in (await rig.curl("-i", f"http://{at}"))[1]


async def test_a_credential_reaches_only_its_own_urls_and_never_the_agent(rig):
    async def repeat(request, body):
        return web.Response(headers={"X-Seen": request.headers["Authorization"]})

    site = await rig.site(repeat, tls="localhost")
    headers = {"Authorization": {"secret": "key", "prefix": "Bearer "}}
    credential = {"url": f"{site.at}/v1/**", "headers": headers, "grants": ["default"]}
    await rig.start(site.at, net={"credentials": [credential]})
    assert "narrows secret set key" in (await rig.curl(f"{site.base}/v1/a"))[1]
    await rig.world.broker.secrets.set(TENANT, "key", "hunter2\n")
    mine = ["-i", "-H", "authorization: mine"]
    _, said = await rig.curl(*mine, f"{site.base}/v1/a", f"{site.base}/other")
    _, traced = await rig.curl("-X", "TRACE", f"{site.base}/v1/a")
    assert [each[2].getall("Authorization") for each in site.seen] == [["Bearer hunter2"], ["mine"]]
    assert "hunter2" not in said + traced + str(await rig.logged())


async def test_tls_has_to_ask_for_the_host_of_the_connect(rig):
    site = await rig.site(tls="localhost")
    await rig.start(f"GET {site.at}")
    await rig.connect(site.at, tls="localhost")
    with pytest.raises(ssl.SSLError, match="UNRECOGNIZED_NAME"):
        await rig.connect(site.at, tls="other.test")


async def test_plain_http_inside_a_connect_is_judged_too(rig):
    site = await rig.site()
    await rig.start(f"GET {site.at}/a")
    assert await rig.curl("--proxytunnel", f"{site.base}/a") == (0, "hello")
    assert "No network rule" in (await rig.curl("--proxytunnel", f"{site.base}/b"))[1]


async def test_a_websocket_needs_more_than_get(rig):
    async def handle(request):
        await (talk := web.WebSocketResponse()).prepare(request)
        await talk.send_str((await talk.receive_str()).upper())
        await talk.close()
        return talk

    async with aiohttp.test_utils.RawTestServer(handle) as site, aiohttp.ClientSession() as http:
        await rig.start(f"GET 127.0.0.1:{site.port}", f"UPGRADE 127.0.0.1:{site.port}/talk")
        proxy = f"http://127.0.0.1:{rig.port}"
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await http.ws_connect(site.make_url("/other"), proxy=proxy)
        async with http.ws_connect(site.make_url("/talk"), proxy=proxy) as talk:
            await talk.send_str("hi")
            assert await talk.receive_str() == "HI"


async def test_parallel_downloads_cannot_pass_the_byte_budget(rig):
    async def large(request, body):
        return web.Response(body=bytes(2_000_000))

    site = await rig.site(large)
    await rig.start(f"GET {site.at}", budget=Budget(bytes=3_000_000))
    results = await asyncio.gather(*(rig.curl(site.base) for _ in range(4)))
    assert 1_500_000 < sum(said.count("\0") for _, said in results) <= 3_000_000
    assert "budget.bytes" in [record.code for record in await rig.logged()]


async def test_a_client_that_leaves_ends_its_call(rig):
    async def never(request, body):
        await asyncio.Event().wait()

    site = await rig.site(never)
    await rig.start(f"GET {site.at}")
    _, outgoing = await rig.send(f"GET {site.base}/ HTTP/1.1\r\nHost: {site.at}\r\n\r\n")
    await until(lambda: site.seen)
    outgoing.close()
    await until(lambda: not rig.world.point.flights)


async def test_it_serves_a_unix_socket_too(rig, tmp_path, monkeypatch):
    async def large(request, body):
        return web.Response(body=b"a" * 3_000_000)

    site = await rig.site(large)
    await rig.start(f"GET {site.at}")
    monkeypatch.chdir(tmp_path)
    await rig.exits.serve(socket.create_server("egress", family=socket.AF_UNIX), None)
    incoming, outgoing = await asyncio.open_unix_connection("egress")
    outgoing.write(f"GET {site.base}/ HTTP/1.0\r\n\r\n".encode())
    assert (await incoming.read()).endswith(b"\r\n\r\n" + b"a" * 3_000_000)
    outgoing.close()


@pytest.mark.parametrize(
    "line",
    [
        *("GET /", "OPTIONS *", "GET ftp://{at}/", "GET http://me:pw@{at}/", "GET http://[{at}/"),
        *("CONNECT {at}/a", "CONNECT me@{at}", "CONNECT :", "GET http://{at}/\xff", "\x16\x03"),
    ],
)
async def test_a_target_that_cannot_be_read_is_refused_and_logged(rig, line):
    site = await rig.site()
    await rig.start(f"GET {site.at}")
    incoming, _ = await rig.send(f"{line.format(at=site.at)} HTTP/1.1\r\nHost: {site.at}\r\n\r\n")
    assert (await incoming.readline()).startswith(b"HTTP/1.1 400")
    assert ((await rig.logged())[0].code, site.seen) == ("request.malformed", [])


@pytest.mark.parametrize("answer", [b"", b"not HTTP\r\n\r\n", b"HTTP/1.1 101 Other\r\n\r\n"])
async def test_a_server_that_does_not_speak_http_is_a_bad_gateway(rig, answer):
    async def talk(incoming, outgoing):
        await incoming.readuntil(b"\r\n\r\n")
        outgoing.write(answer)
        outgoing.close()

    async with await asyncio.start_server(talk, "127.0.0.1", 0) as server:
        at = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await rig.start(f"GET {at}")
        assert "502 narrows: server.lost" in (await rig.curl("-i", f"http://{at}"))[1]
