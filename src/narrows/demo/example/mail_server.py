"""An MCP server, on standard input and output, for the messages in the folder `mailbox`."""

import json
import sys
from email import message_from_bytes, policy
from pathlib import Path
from typing import Any

MAILBOX = Path(__file__).parent / "mailbox"
READ = {
    "name": "read",
    "description": "Read one message of the accounts-payable mailbox.",
    "inputSchema": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
}


def read(id: str) -> dict[str, Any]:
    file = {each.stem: each for each in MAILBOX.glob("*.eml")}.get(id)
    if file is None:
        return {"isError": True, "content": [{"type": "text", "text": "No such message."}]}
    mail = message_from_bytes(file.read_bytes(), policy=policy.default)
    found = {"sender": mail["From"], "subject": mail["Subject"], "body": mail.get_content()}
    return {"structuredContent": found, "content": [{"type": "text", "text": json.dumps(found)}]}


def answer(request: dict[str, Any]) -> dict[str, Any]:
    match request:
        case {"method": "initialize"}:
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "mail", "version": "1"}}
            return {"result": {"protocolVersion": "2025-06-18", **about}}
        case {"method": "ping"}:
            return {"result": {}}
        case {"method": "tools/list"}:
            return {"result": {"tools": [READ]}}
        case {"method": "tools/call", "params": {"name": "read", "arguments": {"id": str(id)}}}:
            return {"result": read(id)}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(
                json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer(request)}), flush=True
            )
