"""The MCP project's own suite, against a server directly and through the gateway."""

import asyncio
import json

import pytest
from starlette.routing import Route

from narrows.app import gateways
from tests.adapters.mcp import conformance_server
from tests.gateway import apply_for_real, hosted, served
from tests.project import REPOSITORY

pytestmark = pytest.mark.filterwarnings("ignore:The .* capability is deprecated")

SUITES = REPOSITORY / ".tools/conformance/node_modules"
CONFIG = """
[servers.s]
url = "{url}"
{tools}
tools."resources/read".args = {{ uri = "content" }}
tools."resources/subscribe".args = {{ uri = "content" }}

[servers.s.tools."prompts/get".args]
"arguments.arg1" = "content"
"arguments.arg2" = "content"
"arguments.resourceUri" = "content"

[grants.default.allow]
"s.*" = {{}}
"s.sampling/createMessage" = {{}}
"s.elicitation/create" = {{}}
"s.roots/list" = {{}}
"""
TOOL = 'tools.{} = {{ risk = "R1", args = {{ prompt = "content", message = "content" }} }}'


@pytest.fixture
async def urls(world):
    """Of the server, and of the gateway behind a shim, since the suite sends no credential."""

    def routes(site):
        gateway = gateways.routes(site)[0].app

        class Shim:
            async def __call__(self, scope, receive, send):
                headers = [*scope["headers"], (b"authorization", f"Bearer {credential}".encode())]
                await gateway(scope | {"headers": headers}, receive, send)

        return [Route("/mcp", Shim())]

    async with (
        hosted(conformance_server.application) as url,
        hosted(conformance_server.application) as twin,
    ):
        tools = "\n".join(map(TOOL.format, conformance_server.TOOLS))
        await apply_for_real(world, CONFIG.format(url=f"{url}/mcp", tools=tools))
        credential = await world.broker.credentials.issue(await world.task())
        async with served(world, routes) as site:
            yield f"{twin}/mcp", f"{site.url}/mcp"


async def faults(suite, url, folder, *options):
    """By scenario, the checks that did not pass."""
    words = [SUITES / ".bin/node", SUITES / suite / "dist/index.js", "server", "--url", url]
    with folder.with_suffix(".txt").open("w") as said:
        run = await asyncio.create_subprocess_exec(*words, "-o", folder, *options, stdout=said)
    await run.wait()
    return {
        file.parent.name.removeprefix("server-").rsplit("-", 6)[0]: {
            check["id"]: check.get("errorMessage")
            for check in json.loads(file.read_text())
            if check["status"] in ("FAILURE", "WARNING")
        }
        for file in folder.glob("*/checks.json")
    }


async def test_all_thirty_scenarios_pass_through_the_gateway(urls, tmp_path):
    found = await faults("conformance-stable", urls[1], tmp_path / "through")
    assert {name: checks for name, checks in found.items() if checks} == {}
    assert len(found) == 30


async def test_a_stateless_client_loses_nothing_against_the_server_itself(urls, tmp_path):
    required = "--requirements", "2026-07-28"
    direct = await faults("conformance-next", urls[0], tmp_path / "direct", *required)
    through = await faults("conformance-next", urls[1], tmp_path / "through", *required)
    for attempt in range(3):  # this scenario gives a notification under a second to arrive
        if through["server-stateless"]:
            again = tmp_path / f"again-{attempt}", "--scenario", "server-stateless"
            through |= await faults("conformance-next", urls[1], *again)

    assert direct.keys() == through.keys()
    assert {name: through[name].keys() - direct[name].keys() for name in through} == {
        name: set() for name in through
    }
    unbuilt = ("tasks-", "json-schema")  # in the server; the suite does not score these
    assert {name: it for name, it in through.items() if it and not name.startswith(unbuilt)} == {}
