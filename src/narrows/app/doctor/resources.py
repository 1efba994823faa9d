"""I0: whether each resource refuses a call that has no artifact and no credential.

A probe goes only to a server of the bundle, and cannot have an effect: it is a GET that the
manifest calls read-only, or a call to an MCP tool that does not exist.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec

from narrows.app import facts
from narrows.app.doctor.report import Finding, Item
from narrows.app.kernel import Kernel
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import Object
from narrows.contract.manifest import Server
from narrows.contract.refusal import Refused
from narrows.resource.routes import route
from narrows.wire.services import Answer, Services

PROBE = "narrows-doctor-probe"

_GUARD = "Put `Guard` in front of every route, and give the server an `audience`."


async def check(kernel: Kernel, bundle: Bundle) -> AsyncIterator[Item | Finding]:
    granted = [bundle.tools[action] for grant in bundle.grants.values() for action in grant.permits]
    effects = {tool.server for tool in granted if tool.risk == "R2" and not tool.readonly}
    probes = []
    for name, server in bundle.servers.items():
        if server.url and server.protocol in ("http", "mcp"):
            if name in effects and not server.audience:
                text = "It checks no artifact, so its credential is enough to go round the kernel."
                yield Finding("low", "resource.unguarded", name, text, f"If it is yours: {_GUARD}")
            if server.audience or (name in effects and server.protocol == "http"):
                probes.append(_probe(kernel.part(facts.services), bundle, name))
    for found in await asyncio.gather(*probes):
        yield found


async def _probe(services: Services, bundle: Bundle, name: str) -> Item | Finding:
    server = bundle.servers[name]
    try:
        if server.protocol == "mcp":
            return await _probe_mcp(services, bundle, name)
        ways = [route(t.route) for t in bundle.tools.values() if t.server == name and t.readonly]
        if not (reads := [way for way in ways if way.method in ("GET", "HEAD")]):
            text = "It has no read-only GET route, so it cannot be probed harmlessly."
            return Finding("low", "resource.unprobed", name, text, "Add one to its manifest.")
        for way in reads[:20]:
            path, _ = way.write(dict.fromkeys(way.parameters, PROBE))
            url = server.url.rstrip("/") + path
            status = (await services.send(bundle, Server(url=server.url), way.method, url)).status
            if status not in (401, 403):
                return _not_refused(name, f"{way.method} {way.path}", status)
    except Refused as refusal:
        return Finding("low", "resource.unprobed", name, refusal.reason, "Start it, and try again.")
    return _refuses(name)


async def _probe_mcp(services: Services, bundle: Bundle, name: str) -> Item | Finding:
    url = bundle.servers[name].url
    bare = Server(url=url, headers={"Accept": "application/json, text/event-stream"})

    async def send(**message: object) -> Answer:
        body = msgspec.json.encode({"jsonrpc": "2.0", **message})
        return await services.send(bundle, bare, "POST", url, body)

    hello: Object = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": PROBE, "version": "1"}
    answer = await send(id=1, method="initialize", params=hello)
    if answer.status < 300:
        if session := answer.headers.get("Mcp-Session-Id"):
            bare.headers["Mcp-Session-Id"] = session
        await send(method="notifications/initialized")
        answer = await send(id=2, method="tools/call", params={"name": PROBE, "arguments": {}})
        if session:
            with suppress(Refused):
                await services.send(bundle, bare, "DELETE", url)
    if answer.status in (401, 403) or b"artifact.missing" in answer.body:
        return _refuses(name)
    return _not_refused(name, "tools/call", answer.status)


def _refuses(name: str) -> Item:
    return Item("resource", name, "refuses a call with no artifact")


def _not_refused(name: str, call: str, status: int) -> Finding:
    text = f"It answered {status} to {call}, which had no artifact and no credential"
    if status < 300:
        return Finding("high", "resource.open", name, f"{text}.", _GUARD)
    return Finding("medium", "resource.open", name, f"{text}, where a guard answers 401.", _GUARD)
