"""An MCP server on stdio whose tools return their `text`. Its argument is how many more it has."""

import json
import sys

SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}, "vendor": {"type": "string"}},
    "required": ["text"],
}


def answer(message, more=0):
    match message["method"]:
        case "tools/call":
            result = {"content": [{"type": "text", "text": message["params"]["arguments"]["text"]}]}
        case "tools/list":
            names = ["r0", "r1", "r2", "pay", *(f"tool{n}" for n in range(more))]
            result = {"tools": [{"name": name, "inputSchema": SCHEMA} for name in names]}
        case "initialize":
            result = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "echo", "version": "1"},
            }
        case "ping":
            result = {}
        case _:
            error = {"code": -32601, "message": "Method not found"}
            return {"jsonrpc": "2.0", "id": message["id"], "error": error}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        if "id" in (message := json.loads(line)):
            print(json.dumps(answer(message, *map(int, sys.argv[1:]))), flush=True)
