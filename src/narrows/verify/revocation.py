"""I5, measured: revoke something under a stream of calls, and note when the last one got through.

The clock starts before the operator's request is sent. A call through the gateway counts when it
reaches the server. At a Guard, the calls are artifacts that were issued beforehand.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, get_args

import aiohttp
from aiohttp import web
from msgspec import Struct

from narrows.contract.lease import Timing
from narrows.contract.refusal import Refused
from narrows.contract.request import Risk
from narrows.resource import Guard
from narrows.verify.fleet import TENANT, Fleet
from narrows.wire.link import ask

KINDS = ("grant", "agent", "key", "policy", "server")
NETWORKS = ("connected", "gateway-broker cut", "broker-control cut", "guard-broker cut")
TIMING = Timing(token=6, lease=3, grace=1, skew=0.5)

_RISKS: tuple[Risk, ...] = get_args(Risk)
_STOCK = 25  # R2 artifacts, as each is good once


class Case(Struct, frozen=True):
    kind: str
    risk: Risk
    network: str
    point: str
    bound_seconds: float
    measured_seconds: float


def config(url: str, round: int) -> str:
    """`plain` is reached only through the gateway. `guarded` checks artifacts."""
    tools = "\n".join(
        f'tools.{risk} = {{ risk = "{risk}", route = "POST /{risk}", args = {{ n = "content" }} }}'
        for risk in _RISKS
    )
    return f"""
        [timing]
        token_seconds = {TIMING.token}
        lease_seconds = {TIMING.lease}
        grace_seconds = {TIMING.grace}
        skew_seconds = {TIMING.skew}
        [servers.plain{round}]
        protocol = "http"
        url = "{url}/plain"
        audience = ""
        {tools}
        [servers.guarded{round}]
        protocol = "http"
        url = "{url}/guarded"
        audience = "guarded"
        {tools}
        [grants.round{round}]
        budget.calls = 100000
        allow = {{ "plain{round}.*" = {{}}, "guarded{round}.*" = {{}} }}
    """


async def measure(
    folder: Path, databases: tuple[str, str], rounds: list[tuple[str, str]]
) -> AsyncIterator[Case]:
    """One round for each kind and network. It takes over this process's NARROWS_HOME."""
    async with AsyncExitStack() as stack:
        bench = _Bench(await stack.enter_async_context(Fleet(folder, databases)))
        await bench.start(stack)
        for number, (kind, network) in enumerate(rounds, 1):
            for case in await bench.round(number, kind, network):
                yield case


class _Bench:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._numbers = fleet, count()
        self._passed: dict[tuple[str, str], float] = {}  # by point and risk: when one last did
        self._artifacts: dict[str, list[tuple[str, Any]]] = {}

    async def start(self, stack: AsyncExitStack) -> None:
        application = web.Application()
        application.router.add_post("/{server}/{risk}", self._serve)
        runner = web.AppRunner(application)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self._url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        self._http = await stack.enter_async_context(aiohttp.ClientSession())

        await self._fleet.start(config(self._url, 0))
        os.environ.update(NARROWS_HOME=str(self._fleet.brokers[0].home), NARROWS_TENANT=TENANT)
        made = await _operate("resource.add", server="guarded0")
        self._guard = Guard(made["issuer"], audience="guarded", credential=made["credential"])
        stack.callback(self._guard.close)

    async def round(self, number: int, kind: str, network: str) -> list[Case]:
        await self._fleet.apply(config(self._url, number))
        name, self._round = f"round{number}", number
        self._credentials = {risk: await _credential(name) for risk in _RISKS}
        ids = {
            "key": [(await _operate("kernel.status"))["keys"]["bundle"]],
            "policy": ["current"],
            "server": [f"plain{number}", f"guarded{number}"],
        }.get(kind, [name])
        probes = await self._warm_up()
        self._credentials["R0"] = await _credential(name)  # the worst case is a whole slice in hand
        await self._at_gateway("R0")

        link = self._fleet.links.get(network.removesuffix(" cut"))
        if link:
            link.cut()
        # Behind a cut, R0 calls come slowly enough that the lease, and not the slice, ends them.
        probing = [asyncio.create_task(_repeat(each, 0.2 if link else 0.01)) for each in probes]
        began = {}
        for point, id in zip(("gateway", "guard"), ids, strict=False):
            began[point] = time.monotonic()
            await _succeeds(_operate("revoke.add", kind=kind, id=id))
        await asyncio.sleep(TIMING.bound("R0") + 1 if link else 1)
        for task in probing:
            task.cancel()
        if link:
            link.mend()
        if kind == "key":  # control could not be told while it was cut off
            await _until(lambda: _succeeds(_operate("revoke.add", kind=kind, id=ids[0])))
        await _until(lambda: _succeeds(_operate("kernel.status")))
        return [
            Case(kind, risk, network, point, TIMING.bound(risk), round(max(0, late), 4))
            for point in ("gateway", "guard")
            for risk in _RISKS
            for late in [self._passed[point, risk] - began.get(point, began["gateway"])]
        ]

    async def _warm_up(self) -> list[Callable[[], Awaitable[None]]]:
        """Every probe has to get through first, or its silence afterwards would show nothing."""
        self._passed.clear()
        self._artifacts = {risk: [] for risk in _RISKS}
        probes = {
            (point, risk): partial(probe, risk)
            for point, probe in (("gateway", self._at_gateway), ("guard", self._at_guard))
            for risk in _RISKS
        }

        async def all_pass() -> bool:
            for risk in _RISKS:
                await self._call("guarded", risk)
            await asyncio.gather(*(probe() for probe in probes.values()))
            return self._passed.keys() == probes.keys()

        await _until(all_pass)
        for risk in (*["R2"] * _STOCK, "R1", "R0"):
            await self._call("guarded", risk)
        return list(probes.values())

    async def _at_gateway(self, risk: str) -> None:
        await self._call("plain", risk)

    async def _at_guard(self, risk: str) -> None:
        if stock := self._artifacts[risk]:
            artifact, arguments = stock[-1]
            with suppress(Refused):
                await self._guard.averify(artifact, risk, arguments)
                self._passed["guard", risk] = time.monotonic()
                if risk == "R2":
                    stock.pop()

    async def _call(self, server: str, risk: Any) -> None:
        async with self._http.post(
            f"{self._fleet.gateways[0].url}/api/v1/call",
            json={
                "action": f"{server}{self._round}.{risk}",
                "arguments": {"n": next(self._numbers)},
            },
            headers={"Authorization": f"Bearer {self._credentials[risk]}"},
        ) as reply:
            await reply.read()

    async def _serve(self, request: web.Request) -> web.Response:
        risk = request.match_info["risk"]
        if request.match_info["server"] == "plain":
            self._passed["gateway", risk] = time.monotonic()
        else:
            artifact = request.headers["Authorization"].removeprefix("Bearer ")
            self._artifacts[risk].append((artifact, await request.json()))
        return web.json_response({})


async def _operate(operation: str, **arguments: Any) -> Any:
    return await asyncio.to_thread(ask, None, operation, **arguments)


async def _credential(name: str) -> str:
    return str((await _operate("task.start", grant=name, agent=name, principal=None))["credential"])


async def _succeeds(operation: Awaitable[Any]) -> bool:
    try:
        answer = await operation
    except Refused as refusal:
        return not refusal.code.endswith("_unreachable")
    return "cannot be reached" not in answer.get("trouble", "")


async def _repeat(probe: Callable[[], Awaitable[None]], pause: float) -> None:
    while True:
        await probe()
        await asyncio.sleep(pause)


async def _until(condition: Callable[[], Awaitable[bool]]) -> None:
    deadline = time.monotonic() + 60
    while not await condition():
        if time.monotonic() > deadline:
            raise Refused("eval.unsteady", "The fleet did not come back to health in a minute.")
        await asyncio.sleep(0.1)
