"""What differs between revisions of MCP, and how a message crosses from one to another.

Up to 2025-11-25 a connection begins with `initialize`, and a server may send requests of its
own. 2026-07-28 is stateless: each request names its revision and capabilities in `_meta`, and a
server that needs something answers `input_required`.
"""

from narrows.adapters.mcp.jsonrpc import Json, Result, field

STATELESS = "2026-07-28"
HANDSHAKES = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")  # newest first
WITH_BATCHES = "2025-03-26"

REVISION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"

IDENTITY = {"name": "narrows", "version": "1"}
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

# The methods that are actions, beside tools and `QUESTIONS`.
_METHODS = frozenset(
    {
        "resources/list",
        "resources/read",
        "resources/subscribe",
        "prompts/get",
        "completion/complete",
    }
)
# What a server may ask of a client, and the capability by which the client offers it.
QUESTIONS = {
    "sampling/createMessage": "sampling",
    "elicitation/create": "elicitation",
    "roots/list": "roots",
}
# Some servers list tools by what the client offers, so a handshake always offers the same.
EVERY_CAPABILITY: Json = {"sampling": {}, "elicitation": {"form": {}, "url": {}}, "roots": {}}

_CACHEABLE = frozenset(
    {
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "resources/read",
    }
)


def is_method(name: str) -> bool:
    return name in _METHODS or name in QUESTIONS


def result_for(revision: str, method: str, result: Json) -> Json:
    """A complete result, as a client of this revision expects it."""
    if revision == STATELESS:
        result = {"resultType": "complete", **result}
        if method in _CACHEABLE:
            # What a task sees depends on its grant, and a cached answer would outlive a revocation.
            result |= {"cacheScope": "private", "ttlMs": 0}
    return result


def tool_result_for(revision: str, result: Result) -> Json:
    """Rewrite only what a client of this revision could not parse."""
    if revision == STATELESS:
        return result
    older: Json = result
    if "structuredContent" in result and memoryview(result["structuredContent"])[0] != ord("{"):
        older = {key: value for key, value in result.items() if key != "structuredContent"}
    if revision <= WITH_BATCHES and b'"resource_link"' in bytes(result.get("content", b"")):
        older = older | {
            "content": [_unlinked(c) for c in field(result, "content", list[Json], [])]
        }
    return older


def _unlinked(content: Json) -> Json:
    if content.get("type") != "resource_link":
        return content
    return {"type": "text", "text": f"{content.get('name')}: {content.get('uri')}"}


def tool_for(revision: str, tool: Json) -> Json:
    """A tool's definition, less what this revision, or narrows, cannot honour."""
    dropped = {"execution"}  # MCP's background tasks are not relayed
    schema = tool.get("outputSchema")
    if revision != STATELESS and not (isinstance(schema, dict) and schema.get("type") == "object"):
        dropped.add("outputSchema")
    return {key: value for key, value in tool.items() if key not in dropped}


def same_definition(pinned: Json, offered: Json | None) -> bool:
    """In the terms that all revisions share, since `apply` may have heard it in another."""
    oldest = HANDSHAKES[-1]
    return offered is not None and tool_for(oldest, pinned) == tool_for(oldest, offered)
