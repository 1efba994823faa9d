"""The real kernel and gateway, between a raw JSON-RPC client and real server processes."""

import asyncio
import itertools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from msgspec.structs import replace

from narrows.adapters.mcp.gateway import Gateway
from narrows.adapters.mcp.instance import Reach
from narrows.contract.bundle import Bundle
from narrows.contract.grant import Budget, Grant, Permit
from narrows.contract.manifest import Argument, Server, Tool
from narrows.wire.dialer import Dialer

FIXTURE = str(Path(__file__).with_name("fixture_server.py"))
OLD, NEW = "2025-11-25", "2026-07-28"
REVISIONS = ("2025-03-26", "2025-06-18", OLD, NEW)
META = "io.modelcontextprotocol/"
EVERYTHING = {"sampling": {}, "elicitation": {}, "roots": {}}
METHODS = {
    "resources/list": [],
    "resources/read": ["uri"],
    "resources/subscribe": ["uri"],
    "prompts/get": ["name", "arguments"],
    "completion/complete": ["ref", "argument", "context"],
    "sampling/createMessage": ["messages", "maxTokens"],
    "elicitation/create": ["message", "requestedSchema", "mode"],
    "roots/list": [],
}
PATIENCE = 60


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not (found := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return found


def text(answer):
    return answer["result"]["content"][0]["text"]


def decision(answer):
    return answer["result"]["_meta"]["narrows/decision"]


class Plain:
    """An unconfined server process."""

    def __init__(self, command):
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe)
        self.stdin, self.stdout = self._process.stdin.fileno(), self._process.stdout.fileno()

    async def serve(self, cleared, send):
        return await send()

    def complaint(self):
        return ""

    async def wait(self):
        while self._process.poll() is None:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        return self._process.returncode

    async def close(self):
        with self._process:
            self._process.kill()


class Fixture:
    """What a fixture server has seen."""

    def __init__(self, folder, revision):
        folder.mkdir()
        self.folder = folder
        command = (sys.executable, "-S", FIXTURE, revision, str(folder))
        self.server = Server(command=command, sandbox="none", read=(str(folder),))

    def received(self, method):
        journal = self.folder / "journal"
        lines = journal.read_bytes().split(b"\n")[:-1] if journal.exists() else []
        return [each for each in map(json.loads, lines) if each.get("method") == method]

    def called(self):
        return [call["params"]["name"] for call in self.received("tools/call")]

    def processes(self):
        return [
            p for p in (self.folder / "pids").read_text().split() if os.path.exists(f"/proc/{p}")
        ]

    def signal(self, name):
        (self.folder / name).touch()


class Client:
    def __init__(self, reader, writer, revision, capabilities):
        self.reader, self.writer = reader, writer
        self.revision, self.capabilities = revision, capabilities
        self.heard, self._ids = [], itertools.count(100)

    def write(self, message):
        self.writer.write(
            (message if type(message) is bytes else json.dumps(message).encode()) + b"\n"
        )

    def send(self, method, /, **params):
        if self.revision == NEW:
            terms = {META + "protocolVersion": NEW, META + "clientCapabilities": self.capabilities}
            params["_meta"] = params.get("_meta", {}) | terms
        id = next(self._ids)
        self.write({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        return id

    def start(self, name, text="", **params):
        return self.send("tools/call", name=name, arguments={"text": text}, **params)

    def cancel(self, id):
        self.write(
            {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}
        )

    async def take(self, wanted):
        async with asyncio.timeout(PATIENCE):
            while not (found := [each for each in self.heard if wanted(each)]):
                self.heard.append(json.loads(await self.reader.readline()))
        self.heard.remove(found[0])
        return found[0]

    async def answer(self, id):
        return await self.take(lambda m: "method" not in m and m["id"] == id)

    async def told(self, method):
        return await self.take(lambda m: m.get("method") == method)

    async def ask(self, method, /, **params):
        return await self.answer(self.send(method, **params))

    async def call(self, name, text="", **params):
        return await self.answer(self.start(name, text, **params))

    async def call_answering(self, name, reply):
        """Calls a tool that asks one question, in this revision's way. Returns both."""
        id = self.start(name)
        if self.revision != NEW:
            question = await self.take(lambda m: "method" in m and "id" in m)
            self.write({"jsonrpc": "2.0", "id": question["id"], "result": reply})
            return question, await self.answer(id)
        needs = (await self.answer(id))["result"]
        assert needs["resultType"] == "input_required"
        [(key, question)] = needs["inputRequests"].items()
        state = needs["requestState"]
        return question, await self.call(name, requestState=state, inputResponses={key: reply})

    async def tools(self):
        return {tool["name"]: tool for tool in (await self.ask("tools/list"))["result"]["tools"]}

    async def listen(self, **wanted):
        id = self.send("subscriptions/listen", notifications=wanted)
        await self.told("notifications/subscriptions/acknowledged")
        return id

    async def hang_up(self):
        self.writer.close()
        await self.serving


class Rig:
    def __init__(self, world):
        self.world, self.servers, self.tools, self.clients = world, {}, {}, []
        self.headers = {}
        self.gateway = Gateway(world.point, Reach(self, self._dial, self._headers))
        self.task = None

    async def launch(self, bundle, server, task):
        return Plain(bundle.servers[server].command)

    def _dial(self, bundle, server):
        return Dialer(bundle.servers[server].url).session()

    async def _headers(self, bundle, server, task):
        return self.headers

    async def fixture(self, name="a", revision=OLD):
        fixture = Fixture(self.world.folder / name, revision)
        await self.pin(name, fixture.server)
        return fixture

    async def pin(self, name, server):
        draft = Bundle(tenant="test", servers={name: server})
        definitions, pins = await self.gateway.servers.discover(draft, name)
        self.servers[name] = replace(server, pins=pins)
        for tool, definition in definitions.items():
            arguments = definition["inputSchema"].get("properties", {})
            self.declare(name, tool, arguments, definition=definition)
        for method, arguments in METHODS.items():
            self.declare(name, method, arguments)

    def declare(self, server, name, arguments, **stated):
        arguments = dict.fromkeys(arguments, Argument("content"))
        tool = Tool(server=server, name=name, arguments=arguments, risk="R1", **stated)
        self.tools[f"{server}.{name}"] = tool

    def state(self, action, **changes):
        self.tools[action] = replace(self.tools[action], **changes)

    async def apply(self, only=None, without=(), **parts):
        permits = {action: (Permit(),) for action in only or self.tools if action not in without}
        budget = Budget(calls=10**6, concurrency=10**4)
        grants = {"default": Grant(permits=permits, budget=budget, depth=1)}
        await self.world.publish(servers=self.servers, tools=self.tools, grants=grants, **parts)

    async def client(self, revision=OLD, capabilities=EVERYTHING, task=None):
        self.task = self.task or await self.world.task()
        ours, theirs = socket.socketpair()

        async def serve():
            with theirs:
                await self.gateway.serve(task or self.task, theirs.fileno(), theirs.fileno())

        client = Client(
            *await asyncio.open_connection(sock=ours, limit=2**27), revision, capabilities
        )
        client.serving = asyncio.create_task(serve())
        self.clients.append(client)
        if revision == NEW:
            client.greeting = await client.ask("server/discover")
        else:
            client.greeting = await client.ask(
                "initialize", protocolVersion=revision, capabilities=capabilities
            )
        return client

    async def close(self):
        for client in self.clients:
            client.serving.cancel()
            client.writer.close()
        await asyncio.gather(*(client.serving for client in self.clients), return_exceptions=True)
        await self.gateway.servers.close()
