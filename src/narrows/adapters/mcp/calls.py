"""The methods with content, each turned into an action and put through the point."""

import asyncio
from collections.abc import Callable
from functools import partial

import msgspec

from narrows.adapters.mcp import jsonrpc, revisions
from narrows.adapters.mcp.asking import Asking
from narrows.adapters.mcp.catalog import Catalog
from narrows.adapters.mcp.exchange import Exchange
from narrows.adapters.mcp.jsonrpc import Json, Result, RpcError, field
from narrows.adapters.mcp.lines import Lines
from narrows.adapters.mcp.servers import ERROR, Servers
from narrows.adapters.mcp.slot import Watcher
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.point.point import Point
from narrows.wire.upstream import Cleared, Reply

_LIST_SECONDS = 10
_URL_ELICITATION_REQUIRED = -32042


class Calls:
    """For one client."""

    def __init__(self, point: Point, servers: Servers, task: Task, watcher: Watcher) -> None:
        self._point, self._servers, self._task, self._watcher = point, servers, task, watcher
        self._listed: dict[str, set[str]] = {}  # by server, the URIs that it last listed

    async def tool(self, exchange: Exchange, catalog: Catalog) -> Json:
        request = exchange.request
        name, arguments = request.params.get("name"), request.params.get("arguments")
        if not (isinstance(name, str) and isinstance(arguments, dict | None)):
            raise malformed("`name` must be a string, and `arguments` an object.")
        if name not in catalog.actions:
            reason = f"There is no tool called {name:.120}."
            unknown = Refused(
                "grant.action", reason, "List the tools to see those that are granted."
            )
            raise await self._point.refuse(self._task, name[:200], unknown)
        result = await self._call(exchange, catalog, catalog.actions[name], arguments or {})
        return revisions.tool_result_for(request.revision, result)

    async def prompt(self, exchange: Exchange, catalog: Catalog) -> Json:
        params = exchange.request.params
        server, name = _prompt(catalog, params.get("name"))
        arguments = {"name": name, **_given(params, "arguments")}
        return await self._call(exchange, catalog, f"{server}.prompts/get", arguments)

    async def completion(self, exchange: Exchange, catalog: Catalog) -> Json:
        params = exchange.request.params
        match params.get("ref"):
            case {"type": "ref/prompt", "name": listed}:
                server, name = _prompt(catalog, listed)
                ref = {"type": "ref/prompt", "name": name}
            case {"type": "ref/resource", "uri": uri}:
                server = self.owner(catalog, uri, "completion/complete")
                ref = {"type": "ref/resource", "uri": uri}
            case _:
                raise malformed("`ref` must name a prompt or a resource.")
        arguments = {"ref": ref, **_given(params, "argument", "context")}
        return await self._call(exchange, catalog, f"{server}.completion/complete", arguments)

    async def resource(self, exchange: Exchange, catalog: Catalog) -> Json:
        uri = exchange.request.params.get("uri")
        action = f"{self.owner(catalog, uri, 'resources/read')}.resources/read"
        return await self._call(exchange, catalog, action, {"uri": uri})

    async def subscribe(self, exchange: Exchange, catalog: Catalog, uri: str) -> tuple[str, str]:
        """The server, and the URI as it was normalised and sent."""
        server, sent = self.owner(catalog, uri, "resources/subscribe"), [uri]
        action = f"{server}.resources/subscribe"
        await self._call(exchange, catalog, action, {"uri": uri}, lambda a: sent.append(a["uri"]))
        return server, sent[-1]

    async def resources(self, exchange: Exchange, catalog: Catalog) -> Json:
        """From every granted server that answers in time. It fails only if they all do."""
        asked = {
            name: asyncio.create_task(self._call(exchange, catalog, f"{name}.resources/list", {}))
            for name in catalog.offering("resources/list")
        }
        if not asked:
            return {"resources": []}
        try:
            done, _ = await asyncio.wait(asked.values(), timeout=_LIST_SECONDS)
            if not done:
                done, _ = await asyncio.wait(asked.values(), return_when="FIRST_COMPLETED")
        finally:
            for task in asked.values():
                task.cancel()
        failures = [failure for task in done if (failure := task.exception())]
        if len(failures) == len(done):
            raise failures[0]
        resources = []
        for name, task in asked.items():
            if task in done and not task.exception():
                listed = field(task.result(), "resources", list[Json], [])
                self._listed[name] = {str(each.get("uri")) for each in listed}
                resources += listed
        return {"resources": resources}

    def owner(self, catalog: Catalog, uri: object, method: str) -> str:
        if not isinstance(uri, str):
            raise malformed("`uri` must be a string.")
        match catalog.owners(uri, method, self._listed):
            case [server]:
                return server
            case []:
                raise Refused("grant.action", f"No server offers {method}.")
        reason = "That URI could belong to several servers."
        raise Refused("request.ambiguous", reason, "List the resources first, or grant just one.")

    async def _call(
        self,
        exchange: Exchange,
        catalog: Catalog,
        action: str,
        arguments: Json,
        sending: Callable[[Json], None] | None = None,
    ) -> Result:
        forward = partial(self._forward, exchange, catalog, sending)
        outlet = exchange.request.outlet
        receipt = outlet.receipt if isinstance(outlet, Lines) else None
        reply = await self._point.call(
            self._task, action, arguments, forward, gone=exchange.gone, receipt=receipt
        )
        bundle = catalog.view.bundle
        tool = bundle.tools.get(action)
        if tool is None or reply.body is None or bundle.servers[tool.server].protocol != "mcp":
            return _parsed(_from_data(reply))
        result = _parsed(reply.body)
        if reply.failed and ERROR in result:
            error = RpcError.received(field(result, ERROR, Json))
            asks_user = error.body["code"] == _URL_ELICITATION_REQUIRED
            if asks_user and not catalog.grants(tool.server, "elicitation/create"):
                raise Refused("grant.action", f"The grant does not let {tool.server} ask the user.")
            raise error
        return result

    async def _forward(
        self,
        exchange: Exchange,
        catalog: Catalog,
        sending: Callable[[Json], None] | None,
        cleared: Cleared,
    ) -> Reply:
        exchange.effect_sent = not (cleared.tool.readonly or cleared.tool.risk == "R0")
        if cleared.server.protocol != "mcp":
            return await self._point.forward(cleared)
        if sending:
            sending(cleared.arguments)
        slot = self._servers.slot(cleared.task, cleared.bundle, cleared.tool.server)
        slot.stateless_first = exchange.request.revision == revisions.STATELESS
        asking = Asking(self, self._point, catalog, exchange, cleared)
        return await self._servers.forward(cleared, asking, self._watcher)


def malformed(reason: str) -> Refused:
    return Refused("request.params", reason)


def refused_tool(refusal: Refused) -> Json:
    """A result and not an error, because clients show only results to the model."""
    return {
        "isError": True,
        "content": [{"type": "text", "text": str(refusal)}],
        "_meta": {"narrows/decision": refusal.decision()},
    }


def _prompt(catalog: Catalog, name: object) -> tuple[str, str]:
    if not isinstance(name, str) or name not in catalog.prompts:
        raise malformed(f"There is no prompt called {name!s:.120}.")
    return catalog.prompts[name]


def _given(params: Json, *keys: str) -> Json:
    return {key: params[key] for key in keys if params.get(key) is not None}


def _parsed(body: object) -> Result:
    """A body that the kernel made, or kept for a retry, is not yet in that form."""
    if isinstance(body, dict) and all(type(value) is msgspec.Raw for value in body.values()):
        return body
    return msgspec.json.decode(jsonrpc.encode(body), type=Result)


def _from_data(reply: Reply) -> Json:
    data = reply.data
    text = data if isinstance(data, str) else jsonrpc.encode(data).decode()
    structured = {"structuredContent": data} if isinstance(data, dict) else {}
    return {"content": [{"type": "text", "text": text}], **structured, "isError": reply.failed}
