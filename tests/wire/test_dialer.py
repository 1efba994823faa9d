from ipaddress import IPv4Address, IPv6Address

import pytest
from aiohttp import ClientError, web
from aiohttp.test_utils import RawTestServer
from hypothesis import given
from hypothesis import strategies as st

from narrows.contract.refusal import Refused
from narrows.wire import dialer
from narrows.wire.dialer import Dialer, classify

CLASSES = {
    "public": "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808",
    "loopback": "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1 2002:7f00:1::",
    "private": "10.0.0.1 172.31.255.255 192.168.1.1 100.100.100.200 fd00:ec2::254",
    "link-local": "169.254.169.254 fe80::1 fe80::1%eth0 64:ff9b::a9fe:a9fe",
    "reserved": "0.0.0.0 :: 224.0.0.1 255.255.255.255 192.0.0.192 ff02::1 ::7f00:1 fec0::1"
    " 64:ff9b:1::1 2001:0:4136:e378:8000:63bf:3fff:fdd2",
}


@pytest.mark.parametrize("expected", CLASSES)
def test_each_address_has_its_class(expected):
    assert {a for a in CLASSES[expected].split() if classify(a) != expected} == set()


@given(st.ip_addresses(v=4))
def test_an_ipv6_spelling_has_the_class_of_the_address_inside(address: IPv4Address):
    sixtofour = IPv6Address(0x2002 << 112 | int(address) << 80)
    for spelling in (f"::ffff:{address}", f"64:ff9b::{address}", str(sixtofour)):
        assert classify(spelling) == classify(str(address))


def test_only_an_address_or_a_range_names_a_private_host():
    named = Dialer("http://10.0.0.5:81", "http://localhost:82", "https://erp.example.com")
    assert named.admits("10.0.0.5", 81, "10.0.0.5")
    assert named.admits("localhost", 82, "::1")
    assert not named.admits("10.0.0.5", 22, "10.0.0.5")
    assert not named.admits("localhost", 82, "10.0.0.5")
    assert not named.admits("other.example.com", 81, "10.0.0.5")
    assert not named.admits("erp.example.com", 443, "10.0.0.5")
    assert Dialer(private=["10.0.0.0/8"]).admits("erp.example.com", 443, "10.0.0.5")


@pytest.fixture
async def site():
    async def answer(request):
        server.seen.append((request.path, request.headers.get("Cookie")))
        if request.path == "/dropped":
            request.transport.abort()
        if request.path == "/moved":
            return web.Response(status=302, headers={"Location": "/"})
        return web.Response(text="hello", headers={"Set-Cookie": "a=b"})

    async with RawTestServer(answer) as server:
        server.seen, server.base = [], f"http://127.0.0.1:{server.port}"
        yield server


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
async def test_loopback_is_not_reached_unless_named(site, host):
    async with Dialer().session() as http:
        with pytest.raises(Refused, match="loopback"):
            await http.get(f"http://{host}:{site.port}/")
    with pytest.raises(Refused, match="loopback"):
        await Dialer().connect(host.strip("[]"), site.port)
    assert site.seen == []


async def test_the_address_that_was_checked_is_the_one_dialled(site, monkeypatch):
    answers = [["127.0.0.1"], ["127.0.0.2"]]

    async def look_up(host, port):
        return answers.pop(0)

    monkeypatch.setattr(dialer, "_look_up", look_up)
    guarded = Dialer(private=["127.0.0.1/32"])
    with await guarded.connect("rebinds.test", site.port) as connection:
        assert connection.getpeername() == ("127.0.0.1", site.port)
    with pytest.raises(Refused, match="loopback"):
        await guarded.connect("rebinds.test", site.port)


async def test_a_session_follows_no_redirect_and_keeps_no_cookie(site):
    async with Dialer(site.base).session() as http:
        assert await (await http.get(site.base)).text() == "hello"
        with pytest.raises(Refused, match="redirect"):
            await http.get(f"{site.base}/moved")
    assert site.seen == [("/", None), ("/moved", None)]


async def test_a_session_sends_nothing_twice(site):
    async with Dialer(site.base).session() as http:
        await (await http.get(site.base)).read()
        with pytest.raises(ClientError):
            await http.delete(f"{site.base}/dropped")
    assert [path for path, _ in site.seen] == ["/", "/dropped"]
