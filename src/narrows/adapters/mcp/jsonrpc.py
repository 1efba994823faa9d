"""JSON-RPC 2.0: its errors, its limits here, and the four shapes of message."""

from typing import Any

import msgspec

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
TOO_LARGE = f"the message is larger than {MAX_MESSAGE_BYTES >> 20} MiB"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
UNSUPPORTED_REVISION = -32022
REFUSED = -31403  # outside the range that JSON-RPC and MCP reserve

Id = int | str
Json = dict[str, Any]
# A server's result, parsed one level deep: what narrows does not read, it cannot alter.
Result = dict[str, msgspec.Raw]

encode = msgspec.json.Encoder().encode


class RpcError(Exception):
    """An error that a peer sent, or is to be sent."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.body: Json = {"code": code, "message": message}
        if data is not None:
            self.body["data"] = data

    @classmethod
    def received(cls, body: Any) -> "RpcError":
        match body:
            case {"code": int(code), "message": str(message)}:
                return cls(code, message, body.get("data"))
        return cls(INTERNAL_ERROR, "The peer sent a malformed error.")


def request(id: Id, method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def success(id: Id | None, result: Json) -> Json:
    return {"jsonrpc": "2.0", "id": id, "result": result}


def failure(id: Id | None, error: RpcError) -> Json:
    return {"jsonrpc": "2.0", "id": id, "error": error.body}


def is_id(value: object) -> bool:
    return type(value) is int or type(value) is str


def field(result: Result, name: str, kind: Any, default: Any = None) -> Any:
    """One field of a result, or `default` if it is absent or not of that kind."""
    try:
        return msgspec.json.decode(result[name], type=kind) if name in result else default
    except (ValueError, msgspec.DecodeError, RecursionError):
        return default
