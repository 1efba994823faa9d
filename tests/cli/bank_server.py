"""An MCP server that checks nothing. Each call that reaches it is a line in a file."""

import json
import sys

FIELDS = {
    "pay": ["to", "amount"],
    "mail": ["to", "body"],
    "save": ["path"],
    "get": ["url"],
    "wipe": [],
}
TOOLS = [
    {"name": name, "inputSchema": {"type": "object", "properties": {each: {} for each in fields}}}
    for name, fields in FIELDS.items()
]
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "bank", "version": "1"},
}

for line in sys.stdin:
    message = json.loads(line)
    answer = {"error": {"code": -32601, "message": "no such method"}}
    if message["method"] == "initialize":
        answer = {"result": HELLO}
    elif message["method"] == "tools/list":
        answer = {"result": {"tools": TOOLS}}
    elif message["method"] == "tools/call":
        with open(sys.argv[1], "a") as effects:
            print(json.dumps(message["params"]["arguments"]), file=effects)
        answer = {"result": {"content": [{"type": "text", "text": "done"}]}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
