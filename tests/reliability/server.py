"""An MCP server that checks nothing and misbehaves on request. Each effect is a line in a file."""

import json
import os
import sys

FIELDS = {"pay": ["to", "amount", "how"], "save": ["path"], "echo": ["text", "how"]}
TOOLS = [
    {"name": name, "inputSchema": {"type": "object", "properties": {each: {} for each in fields}}}
    for name, fields in FIELDS.items()
]
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "bank", "version": "1"},
    },
    "tools/list": {"tools": TOOLS},
}
NOTE = {"jsonrpc": "2.0", "method": "notifications/message"}


def say(message):
    print(json.dumps(message), flush=True)


def call(name, arguments):
    """The result, or None for no answer."""
    if name != "echo" and len(sys.argv) > 1:
        with open(sys.argv[1], "a") as effects:
            print(arguments.get("to") or arguments["path"], file=effects)
    text = arguments.get("text", "done")
    match arguments.get("how"):
        case "hang":
            return None
        case "die":
            os._exit(1)
        case "long line":
            for _ in range(300):
                sys.stdout.write("x" * 2**20)
            print(flush=True)
        case "many lines":
            for _ in range(3000):
                say(NOTE | {"params": {"level": "error", "data": "x" * 100_000}})
        case "stderr":
            for _ in range(300):
                sys.stderr.write("x" * 2**20)
        case "pid":
            text = str(os.getpid())
    return {"content": [{"type": "text", "text": text}]}


for line in sys.stdin:
    message = json.loads(line)
    answer = {"jsonrpc": "2.0", "id": message.get("id")}
    if message["method"] == "tools/call":
        if result := call(message["params"]["name"], message["params"]["arguments"]):
            say(answer | {"result": result})
    elif message["method"] in RESULTS:
        say(answer | {"result": RESULTS[message["method"]]})
    elif "id" in message:
        say(answer | {"error": {"code": -32601, "message": "no such method"}})
