"""All MCP servers, as an `Upstream`. Each task tree has its own (I3)."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import structs

from narrows.adapters.mcp import jsonrpc
from narrows.adapters.mcp.instance import Instance, Reach, WillNotStart
from narrows.adapters.mcp.jsonrpc import Json, Result, RpcError, field
from narrows.adapters.mcp.peer import Asker, Lost, NotSent
from narrows.adapters.mcp.revisions import is_method
from narrows.adapters.mcp.slot import Slot, Watcher
from narrows.contract.bundle import Bundle
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.point.tenancy import View
from narrows.wire.background import Background
from narrows.wire.upstream import Cleared, Reply, Unsent

ERROR = "narrows/error"  # the one key of a reply's body, when the server answered with an error
IDLE_SECONDS = 30.0  # for a tree with no client, whose servers the kernel or an API call started
_FAREWELL_SECONDS = 0.5

Tree = tuple[str, str]


def tree_of(task: Task) -> Tree:
    return task.tenant, task.root


class Servers:
    def __init__(self, reach: Reach, changed: Callable[[Tree, str, bool], None]) -> None:
        self._reach, self._changed = reach, changed
        self._slots: dict[tuple[Tree, str], Slot] = {}
        self._retired: set[Slot] = set()
        self._clients: Counter[Tree] = Counter()
        self._work = Background()
        self._sweeper: asyncio.Task[None] | None = None

    async def discover(self, bundle: Bundle, name: str) -> tuple[dict[str, Json], Json]:
        """A server's tools by name, and its `pins`. Of `bundle`, only the server need be filled."""
        instance = Instance(self._reach, bundle, name, None)
        try:
            offers = await instance.start(stateless_first=True)
        except WillNotStart as failure:
            server = bundle.servers[name]
            if server.network and (server.read or server.write):  # here it has either, never both
                bare = {name: structs.replace(server, read=(), write=())}
                with suppress(Refused):
                    return await self.discover(
                        structs.replace(bundle, servers=bundle.servers | bare), name
                    )
            reason = f"The server {name} did not start: {failure.complaint}"
            remedy = f"Check [servers.{name}], then run `narrows apply` again."
            raise Refused(failure.code, reason, remedy) from None
        told = instance.connection
        await instance.close()
        tools = {k: v for k, v in offers["tools"].items() if not is_method(k)}
        pins = {
            "prompts": offers["prompts"],
            "resourceTemplates": offers["resourceTemplates"],
            "capabilities": told.capabilities,
            "instructions": told.instructions,
        }
        return tools, pins

    async def forward(
        self, cleared: Cleared, asker: Asker | None = None, watcher: Watcher | None = None
    ) -> Reply:
        name = cleared.tool.server
        slot = self.slot(cleared.task, cleared.bundle, name)
        slot.calls += 1
        try:
            instance = await slot.ready()
            _require_pinned(slot, cleared)
            send = partial(self._send, slot, instance, cleared, asker, watcher)
            result = await (instance.process.serve(cleared, send) if instance.process else send())
        except RpcError as error:
            return _failed(cleared, {ERROR: error.body}, str(error))
        except NotSent as why:
            raise Unsent(
                "server.unavailable", f"{name} got nothing: {why}.", "Try again."
            ) from None
        except Lost as why:
            reason = f"The call went to {name}, but {why}."
            raise Refused("server.lost", reason, "It may have taken effect.") from None
        finally:
            slot.calls -= 1
            slot.used = asyncio.get_running_loop().time()
        data = _data(result) if cleared.wants_data else None
        if field(result, "isError", bool):
            return _failed(cleared, result, data)
        return Reply(body=None if cleared.sealed else result, data=data)

    def slot(self, task: Task, bundle: Bundle, name: str) -> Slot:
        key = tree_of(task), name
        slot = self._slots.get(key)
        if slot and bundle.version > slot.bundle.version and _outdated(slot, bundle):
            self._retire(key)
            watchers, slot = slot.watchers, self._open(task, bundle, name)
            slot.watchers = watchers
            if watchers:
                slot.warm()
        elif slot is None:
            slot = self._open(task, bundle, name)
        elif bundle.version > slot.bundle.version:
            slot.bundle = bundle
        return slot

    def follow(self, tenant: str, version: int, view: Callable[[Task], Awaitable[View]]) -> None:
        """I5: no server waits for its next call to learn that `apply` has changed or removed it."""

        async def catch_up(key: tuple[Tree, str], slot: Slot) -> None:
            with suppress(Refused):  # the next lease tries again
                bundle = (await view(slot.task)).bundle
                if self._slots.get(key) is not slot:
                    return
                if slot.name in bundle.servers:
                    self.slot(slot.task, bundle, slot.name)
                else:
                    self._retire(key)

        for key, slot in self._slots.items():
            if slot.task.tenant == tenant and slot.bundle.version < version:
                self._work.spawn(catch_up(key, slot))

    def running(self, task: Task, name: str) -> Slot | None:
        return self._slots.get((tree_of(task), name))

    def attach(self, task: Task) -> None:
        """A server may keep state between calls, so it lives while its tree has a client."""
        self._clients[tree_of(task)] += 1

    def detach(self, task: Task) -> None:
        tree = tree_of(task)
        self._clients[tree] -= 1
        if not self._clients[tree]:
            del self._clients[tree]
            self.retire(lambda slot: tree_of(slot.task) == tree)

    def retire(self, chosen: Callable[[Slot], bool]) -> None:
        """These end once their calls are done. A later call starts another."""
        for key in [key for key, slot in self._slots.items() if chosen(slot)]:
            self._retire(key)

    async def close(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        slots = [*self._slots.values(), *self._retired]
        self._slots.clear()
        self._retired.clear()
        await asyncio.gather(*(slot.close() for slot in slots), return_exceptions=True)
        await asyncio.gather(*self._work, return_exceptions=True)

    async def _send(
        self,
        slot: Slot,
        instance: Instance,
        cleared: Cleared,
        asker: Asker | None,
        watcher: Watcher | None,
    ) -> Result:
        connection, name, arguments = instance.connection, cleared.tool.name, cleared.arguments
        headers = None
        if not cleared.server.command:  # read afresh, so that a rotated secret takes effect
            try:
                headers = await self._reach.headers(cleared.bundle, slot.name, cleared.task)
            except Refused as refusal:
                raise Unsent.of(refusal) from None
        cleared.require_uncut()
        proof = {"_meta": {"narrows/artifact": cleared.artifact}} if cleared.artifact else {}
        match name:
            case "resources/list":
                listed = await connection.listed("resources", headers)
                return {"resources": msgspec.Raw(jsonrpc.encode(listed))}
            case "resources/subscribe" if watcher:
                await connection.subscribe(arguments["uri"], headers)
                slot.watchers.setdefault(arguments["uri"], set()).add(watcher)
                return {}
            case "resources/read" | "prompts/get" | "completion/complete":
                return await connection.request(name, arguments | proof, asker, headers)
        if is_method(name):
            raise Unsent("request.method", f"{name} only has a meaning on an MCP connection.")
        call = {"name": name, "arguments": arguments, **proof}
        return await connection.request("tools/call", call, asker, headers)

    def _open(self, task: Task, bundle: Bundle, name: str) -> Slot:
        changed = partial(self._changed, tree_of(task), name)
        slot = Slot(self._reach, bundle, name, task, self._work.spawn, changed)
        self._slots[tree_of(task), name] = slot
        self._sweeper = self._sweeper or self._work.spawn(self._sweep())
        return slot

    def _retire(self, key: tuple[Tree, str]) -> None:
        slot = self._slots.pop(key)
        if slot.calls:
            self._retired.add(slot)
        else:
            self._work.spawn(slot.close())

    async def _sweep(self) -> None:
        while self._slots or self._retired:
            await asyncio.sleep(_FAREWELL_SECONDS)
            since = asyncio.get_running_loop().time() - IDLE_SECONDS
            for key, slot in list(self._slots.items()):
                if key[0] not in self._clients and not slot.calls and slot.used < since:
                    self._retire(key)
            for slot in [slot for slot in self._retired if not slot.calls]:
                self._retired.remove(slot)
                self._work.spawn(slot.close())
        self._sweeper = None


def _outdated(slot: Slot, bundle: Bundle) -> bool:
    """It was started on other terms, or from other code than the one that was just pinned."""
    return slot.bundle.servers[slot.name] != bundle.servers[slot.name] or any(
        slot.holds_back("tools", tool.definition)
        for tool in bundle.tools.values()
        if tool.server == slot.name and not is_method(tool.name)
    )


def _require_pinned(slot: Slot, cleared: Cleared) -> None:
    tool, pins = cleared.tool, cleared.server.pins
    match tool.name, cleared.arguments:
        case ("prompts/get", {"name": str(name)}) | (
            "completion/complete",
            {"ref": {"type": "ref/prompt", "name": str(name)}},
        ):
            kind, pinned = "prompts", pins.get("prompts", {}).get(name)
        case name, _ if is_method(name):
            return
        case _:
            kind, pinned = "tools", tool.definition
    if not pinned or slot.holds_back(kind, pinned):
        raise Unsent(
            "server.changed",
            f"{slot.name} no longer defines {name:.120} as it was pinned, so it is held back.",
            "The operator can review the difference with `narrows apply`.",
        )


def _failed(cleared: Cleared, body: Json, data: Any) -> Reply:
    if cleared.sealed:  # an error can quote what the result would have hidden
        return Reply(data="The server answered with an error, which is hidden.", failed=True)
    return Reply(body=body, data=data, failed=True)


def _data(result: Result) -> Any:
    """A result as plain data: its structured form, or else its text, read as JSON if it is."""
    structured = field(result, "structuredContent", Any)
    if isinstance(structured, dict) and structured.keys() == {"result"}:
        return _read(structured["result"])  # the SDKs' wrapping of what is no object
    if structured is not None:
        return structured
    if "content" not in result:
        return {key: field(result, key, Any) for key in result}
    blocks = field(result, "content", list[Json], [])
    values = [_read(block["text"]) if "text" in block else block for block in blocks]
    return values[0] if len(values) == 1 else values


def _read(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(value)
    return value
