"""Guard for a server of the MCP SDK. Only what describes the server needs no artifact."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeAlias

from narrows.contract.refusal import Refused
from narrows.resource.call import Call
from narrows.resource.guard import Guard

Next: TypeAlias = Callable[[Any], Awaitable[Any]]

ARTIFACT = "narrows/artifact"  # in a request's `_meta`
_DESCRIBING = (
    "initialize",
    "server/discover",
    "ping",
    "logging/setLevel",
    "tools/list",
    "prompts/list",
    "resources/templates/list",
)
_call: ContextVar[Call] = ContextVar("narrows.call")


def current_call() -> Call:
    """The verified call, inside a tool."""
    return _call.get()


def middleware(guard: Guard) -> Callable[[Any, Next], Awaitable[Any]]:
    from mcp import MCPError

    async def guarded(context: Any, call_next: Next) -> Any:
        if context.method in _DESCRIBING or context.request_id is None:
            return await call_next(context)
        scope, arguments = context.method, dict(context.params or {})
        artifact = (arguments.pop("_meta", None) or {}).get(ARTIFACT)
        if scope == "tools/call":
            scope, arguments = arguments.get("name"), arguments.get("arguments") or {}
        try:
            call = await guard.averify(artifact and str(artifact), scope, arguments)
        except Refused as refusal:
            raise MCPError(-31403, str(refusal), {"code": refusal.code}) from None
        token = _call.set(call)
        try:
            return await call_next(context)
        finally:
            _call.reset(token)

    return guarded
