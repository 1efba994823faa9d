"""What a vendor can see: all that crosses to control, with TLS off, and all that it stores."""

import asyncio
import base64
import re
import ssl
import subprocess

import pytest
from aiohttp import web

from narrows.contract.bundle import Bundle
from narrows.contract.refusal import Refused
from narrows.verify.fleet import Fleet, Link
from narrows.wire import rpc
from narrows.wire.clock import Clock
from narrows.wire.peer import Peer
from narrows.wire.roles import Office
from narrows.wire.vendor import Query

CONFIG = """
[servers.bank]
protocol = "http"
url = "{url}"
headers = {{ X-Key = {{ secret = "key" }}, X-Literal = "canary-header" }}
tools.look = {{ risk = "R1", route = "POST /look", args = {{ n = "content" }} }}
tools.pay = {{ risk = "R2", route = "POST /pay", args = {{ n = "content", to = "id" }} }}
tools.note = {{ route = "POST /note", description = "canary-description" }}

[grants.default]
sandbox = {{ env = {{ TOKEN = "canary-env" }} }}
allow = {{ "bank.look" = {{}}, "bank.pay" = {{ to = ["canary-payee"] }} }}
"""


class Tap(Link):
    """Stands where the vendor ends TLS, with control's own certificate."""

    def __init__(self):
        super().__init__()
        self.heard, self._tls = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.load = self._tls.load_cert_chain

    async def open(self):
        self._server = await asyncio.start_server(self._pass, sock=self._listener, ssl=self._tls)
        return self

    async def _pass(self, reader, writer):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.to, ssl=tls)
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, source, sink):
        self.heard.append(heard := bytearray())
        write = sink.write
        sink.write = lambda chunk: (heard.extend(chunk), write(chunk))
        await super()._copy(source, sink)


class Hybrid(Fleet):
    customer = None

    async def _add(self, role, count, words, settings):
        settings |= {"NARROWS_REGION": "eu"} | (self.customer if role != "control" else {})
        added = await super()._add(role, count, words, settings)
        if role == "control":
            self.links["broker-control"].load(added[0].home / "peer.pem")
        return added


def readable(data, depth=3):
    """The bytes, and whatever base64 in them stands for."""
    yield data
    for token in set(re.findall(rb"[\w-]{16,}", data)) if depth else ():
        yield from readable(base64.urlsafe_b64decode(token[: len(token) // 4 * 4]), depth - 1)


@pytest.mark.parametrize("sealed", [True, False], ids=["customer key", "none"])
async def test_no_canary_crosses_to_the_vendor(tmp_path, cluster, bank, monkeypatch, sealed):
    (tmp_path / "key").write_text("canary-customer-key-" + "x" * 20)
    monkeypatch.setattr(web, "json_response", lambda _: web.Response(text='"canary-result"'))
    async with Hybrid(tmp_path, (vendors := cluster.database(), "sqlite")) as fleet:
        fleet.customer = {"NARROWS_CUSTOMER_KEY_FILE": str(tmp_path / "key")} if sealed else {}
        fleet.links["broker-control"].close()
        tap = fleet.links["broker-control"] = await Tap().open()
        await fleet.start(CONFIG.format(url=bank.url))
        [broker], [gateway] = fleet.brokers, fleet.gateways
        await broker.ask("secret", "set", "key", input="canary-secret")
        await bank.start_task(fleet)
        assert await bank.call(gateway, "look", n="canary-prompt") == "ok"
        assert await bank.call(gateway, "pay", to="canary-payee") == "ok"
        assert await bank.call(gateway, "pay", to="canary-stranger") == "needs.endorse"
        assert await bank.call(gateway, "canary-tool") != "ok"
        assert len(bank.effects) == 2

        async with asyncio.timeout(60):
            while sealed:
                records = await broker.ask("log", "evidence", "--why", "a test")
                if {"apply", "allow", "escalate", "deny"} <= {
                    record.get("outcome", record["kind"]) for record in records
                }:
                    assert "canary" not in str(records)
                    assert (await broker.ask("log", "queries"))[0]["query"]["why"] == "a test"
                    break
                await asyncio.sleep(1)

    dump = await asyncio.to_thread(subprocess.check_output, ["pg_dump", vendors])
    files = [*fleet.control.home.rglob("*"), tmp_path / "control0.log"]
    held = [dump, *map(bytes, tap.heard), *(file.read_bytes() for file in files if file.is_file())]
    seen = b"\n".join(text for data in held for text in readable(data))
    assert bank.task["credential"].encode() not in seen
    assert (b"POST /control/deposit" in seen) == sealed
    # With no customer key control reads the config, which shows that the search can find one.
    in_config = {b"header", b"description", b"env", b"payee"}
    assert set(re.findall(rb"canary-([a-z]+)", seen)) == (set() if sealed else in_config)


async def test_one_customers_broker_reaches_no_other_tenant_at_control(tmp_path):
    async with Fleet(tmp_path) as fleet:
        [control] = await fleet._add("control", 1, [], fleet._stored(0))
        offices, peers = {}, []
        for tenant in ("acme", "birch"):
            [made] = await control.ask("component", "invite", "--tenant", tenant)
            peer = Peer("control", [f"https://127.0.0.1:{control.ports['peer-listen']}"], Clock())
            peers.append(peer)
            await peer.join(tmp_path / tenant, made["invitation"])
            offices[tenant] = rpc.client(
                Office, lambda name, body, peer=peer: peer.send(f"control/{name}", body)
            )
            await offices[tenant].publish(Bundle(tenant=tenant))

        acme, [key] = offices["acme"], await offices["birch"].keys("birch")
        assert await acme.tenants() == ["acme"]
        for attempt in (
            acme.publish(Bundle(tenant="birch")),
            acme.bundle("birch", 1),
            acme.revoke_key("birch", key["kid"]),
            acme.evidence("birch", Query(who="a", why="b")),
            acme.queries("birch"),
        ):
            with pytest.raises(Refused, match="not invited"):
                await attempt
        await acme.revoke_key("acme", key["kid"])
        assert await offices["birch"].current("birch") == 1
        await asyncio.gather(*(peer.close() for peer in peers))
