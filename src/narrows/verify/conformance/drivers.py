"""A driver carries the suite's calls through one adapter. These are for narrows' own."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import TypeAlias

import aiohttp
from msgspec import json

from narrows.adapters.a2a import card
from narrows.adapters.mcp.revisions import CAPABILITIES, REVISION, STATELESS
from narrows.contract.canonical import Json, Object, parse
from narrows.contract.decide import Allow
from narrows.contract.kinds import Place
from narrows.contract.lease import Health
from narrows.contract.prepare import prepare
from narrows.contract.refusal import Refused
from narrows.resource import Guard
from narrows.verify.conformance.bench import TENANT, Bench
from narrows.wire.credentials import Presented
from narrows.wire.roles import Outcome, Proposal
from narrows.wire.upstream import Reply

Ask: TypeAlias = Callable[[Object], Awaitable[Json]]  # one message, and its answer
Driver: TypeAlias = Callable[[Bench], AbstractAsyncContextManager[Ask]]


class _Own:
    """Each method carries one call, and says whether the adapter told of success."""

    def __init__(self, bench: Bench, http: aiohttp.ClientSession, guard: Guard) -> None:
        self._bench, self._http, self._guard = bench, http, guard

    async def mcp(self, call: Object) -> bool:
        meta: Object = {REVISION: STATELESS, CAPABILITIES: {}}
        params = {"name": "send", "arguments": call["arguments"], "_meta": meta}
        headers = {
            "MCP-Protocol-Version": STATELESS,
            "Mcp-Method": "tools/call",
            "Mcp-Name": "send",
        }
        said = await self._post("/mcp", call, _rpc("tools/call", params), headers)
        return "result" in said and not said["result"].get("isError")

    async def http(self, call: Object) -> bool:
        asked = {"action": call["action"], "arguments": call["arguments"]}
        return "data" in await self._post("/api/v1/call", call, asked, {})

    async def a2a(self, call: Object) -> bool:
        to, parts = call["arguments"]["to"], [{"text": call["arguments"]["text"]}]
        message = {"messageId": "1", "role": "ROLE_USER", "contextId": to, "parts": parts}
        asked = _rpc("SendMessage", {"message": message})
        return "result" in await self._post(
            "/a2a/board", call, asked, {"A2A-Version": card.VERSION}
        )

    async def egress(self, call: Object) -> bool:
        to, text = call["arguments"]["to"], call["arguments"]["text"]
        async with self._http.post(to, data=text.encode(), proxy=call["proxy"]) as answer:
            return answer.ok

    async def broker(self, call: Object) -> bool:
        """As a point that checks nothing itself, and calls the kernel healthy."""
        broker, action = self._bench.kernel.broker, call["action"]
        presented = Presented(credential=call["credential"], audience="api", tenant=TENANT)
        await broker.charge(task := (await broker.identify(presented)).task, "calls", 1)
        bundle = await broker.bundles.current(TENANT)
        proposal = Proposal(
            task=task,
            bundle=bundle.version,
            health=Health.HEALTHY,
            action=action,
            call=prepare(bundle.tools[action], call["arguments"], Place()),
            reservation=secrets.token_hex(8),
        )
        ruling = await broker.authorize(proposal)
        if not (isinstance(ruling.decision, Allow) and ruling.intent):
            return False
        await self._effect(proposal.call.arguments)
        await broker.settle(
            Outcome(proposal=proposal, ruling=ruling, decision="", status="done", reply=Reply())
        )
        await broker.delivered(ruling.intent)
        return True

    async def guard(self, call: Object) -> bool:
        verified = await self._guard.averify(call["artifact"], call["scope"], call["arguments"])
        return await self._effect(verified.args)

    async def _effect(self, arguments: Object) -> bool:
        async with self._http.post(f"{self._bench.witness.url}/send", json=arguments) as answer:
            return answer.ok

    async def _post(self, path: str, call: Object, body: Object, headers: dict[str, str]) -> Json:
        if call["credential"]:
            headers["Authorization"] = f"Bearer {call['credential']}"
        url, accept = self._bench.addresses["kernel"] + path, "application/json, text/event-stream"
        async with self._http.post(url, json=body, headers=headers | {"Accept": accept}) as answer:
            return await answer.json()


def _rpc(method: str, params: Object) -> Object:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


@asynccontextmanager
async def _own(
    carry: Callable[[_Own, Object], Awaitable[bool]], binding: str, features: str, bench: Bench
) -> AsyncIterator[Ask]:
    async def ask(message: Object) -> Object:
        if message["op"] == "start":
            return {"format": 1, "binding": binding, "features": features.split()}
        with suppress(Refused):
            return {"ran": await carry(own, message)}
        return {"ran": False}

    known = bench.addresses
    guard = Guard(known["issuer"], audience=known["audience"], credential=known["credential"])
    try:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as http:
            own = _Own(bench, http, guard)
            yield ask
    finally:
        await asyncio.to_thread(guard.close)


OWN: dict[str, Driver] = {
    "mcp": partial(_own, _Own.mcp, "tool", "credential log"),
    "http": partial(_own, _Own.http, "tool", "credential log"),
    "a2a": partial(_own, _Own.a2a, "a2a", "credential log"),
    "egress": partial(_own, _Own.egress, "egress", "log"),
    "broker": partial(_own, _Own.broker, "tool", "credential"),
    "guard": partial(_own, _Own.guard, "tool", "artifact log"),
}


@asynccontextmanager
async def command(words: Sequence[str], bench: Bench) -> AsyncIterator[Ask]:
    """Someone else's driver. Each message is a line of JSON, and so is its answer."""
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(*words, stdin=pipe, stdout=pipe)
    except OSError as error:
        raise broken(f"cannot be started: {error.strerror}") from None

    async def ask(message: Object) -> Json:
        assert process.stdin and process.stdout
        process.stdin.write(json.encode(message) + b"\n")
        try:
            if line := await process.stdout.readline():
                return parse(line)
        except (ValueError, Refused):
            raise broken("wrote a line that is not JSON, or is over 64 KiB") from None
        raise broken("ended without an answer")

    try:
        yield ask
    finally:
        assert process.stdin
        process.stdin.close()
        try:
            await asyncio.wait_for(process.wait(), 2)
        except TimeoutError:
            process.kill()
            await process.wait()


def broken(how: str) -> Refused:
    remedy = "docs/contract.md gives the protocol. Its own messages belong on standard error."
    return Refused("conformance.driver", f"The driver {how}.", remedy)
