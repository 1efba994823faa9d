import itertools

import aiohttp
import pytest
from aiohttp import web

from narrows.verify.fleet import Fleet

CONFIG = """
[timing]
token_seconds = 60
lease_seconds = {lease}
grace_seconds = {lease}
skew_seconds = 1

[servers.bank]
protocol = "http"
url = "{url}"
audience = ""
timeout_seconds = {timeout}
tools.R0 = {{ risk = "R0", route = "POST /R0", args = {{ n = "content" }} }}
tools.R1 = {{ risk = "R1", route = "POST /R1", args = {{ n = "content" }} }}
tools.R2 = {{ risk = "R2", route = "POST /R2", args = {{ n = "content", amount = "money" }} }}
tools.ask = {{ risk = "R2", route = "POST /ask", args = {{ n = "content" }} }}

[grants.default]
budget = {budget}
allow = {{ "bank.R*" = {{ money = {{ max = "1 USD" }} }} }}
ask = {{ "bank.ask" = {{}} }}
"""


class Bank:
    """A server that notes what reaches it, and a client of the gateways in front of it."""

    def __init__(self, http):
        self.effects, self.hold, self._http, self._numbers = [], None, http, itertools.count()

    async def serve(self, request):
        self.effects.append((request.path[1:], (await request.json()).get("n")))
        if self.hold:
            await self.hold.wait()
        return web.json_response({})

    def config(self, budget="{ calls = 5000 }", lease=60, timeout=60):
        return CONFIG.format(url=self.url, budget=budget, lease=lease, timeout=timeout)

    async def start_task(self, fleet):
        [self.task] = await fleet.brokers[0].ask("task", "start")

    async def call(self, gateway, tool, **arguments):
        """The code of the refusal, or "ok"."""
        if tool == "R2":
            arguments.setdefault("amount", "0 USD")
        arguments |= {"amount": "1 USD"} if tool == "R2" else {}
        try:
            async with self._http.post(
                f"{gateway.url}/api/v1/call",
                json={
                    "action": f"bank.{tool}",
                    "arguments": {"n": next(self._numbers)} | arguments,
                },
                headers={"Authorization": f"Bearer {self.task['credential']}"},
            ) as reply:
                return "ok" if reply.ok else (await reply.json())["code"]
        except aiohttp.ClientError:
            return "no answer"

    async def status(self, url):
        async with self._http.get(url) as reply:
            return reply.status


@pytest.fixture
async def bank():
    async with aiohttp.ClientSession() as http:
        bank, application = Bank(http), web.Application()
        application.router.add_post("/{tool}", bank.serve)
        runner = web.AppRunner(application, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        bank.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield bank
        await runner.cleanup()


@pytest.fixture
async def fleet(tmp_path, cluster):
    fleet = Fleet(tmp_path, (cluster.database(), database := cluster.database()))
    fleet.database = database
    async with fleet:
        yield fleet
