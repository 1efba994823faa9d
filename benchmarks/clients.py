"""Raw clients, the same for every arm. Each checks that what it sent came back."""

import http.client
import itertools
import time
from subprocess import Popen
from urllib.parse import urlsplit

from msgspec import json

from benchmarks.measure import Arm, fresh

REVISION = "2025-06-18"
_HELLO = {
    "protocolVersion": REVISION,
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}


class Http:
    """One connection, kept open."""

    def __init__(self, url: str, credential: str = "", **headers: str) -> None:
        parts = urlsplit(url)
        self.path, self.connection = parts.path, http.client.HTTPConnection(parts.netloc)
        self.headers = {"Content-Type": "application/json"} | headers
        if credential:
            self.headers["Authorization"] = f"Bearer {credential}"

    def send(self, body: bytes | None, method: str = "POST") -> None:
        self.connection.request(method, self.path, body, self.headers)

    def receive(self) -> bytes:
        self.response = self.connection.getresponse()
        body = self.response.read()
        assert self.response.status < 300, (self.path, self.response.status, body[:1000])
        return body

    def ask(self, body: bytes | None = None, method: str = "POST") -> bytes:
        self.send(body, method)
        return self.receive()

    def echoes(self, message) -> Arm:
        """`message(text)` is a request whose answer holds that text."""

        def turn() -> float:
            body = json.encode(message(text := fresh()))
            began = time.perf_counter()
            answer = self.ask(body)
            seconds = time.perf_counter() - began
            assert text.encode() in answer, answer
            return seconds

        return turn


class Pipes:
    def __init__(self, process: Popen) -> None:
        self.process = process

    def send(self, line: bytes) -> None:
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def receive(self) -> bytes:
        line = self.process.stdout.readline()
        assert line, f"{self.process.args} has ended"
        return line

    def times_itself(self, number: int) -> Arm:
        """For a program that answers a number with what it measured."""
        return lambda: self.send(b"%d" % number) or float(self.receive())


class Mcp:
    def __init__(self, line: Pipes | Http) -> None:
        self.line, self._ids = line, itertools.count(1)
        line.send(self._request("initialize", _HELLO))
        assert b'"result"' in (answer := line.receive()), answer
        if isinstance(line, Http):
            line.headers["MCP-Protocol-Version"] = REVISION
            if session := line.response.getheader("Mcp-Session-Id"):
                line.headers["Mcp-Session-Id"] = session
        line.send(json.encode({"jsonrpc": "2.0", "method": "notifications/initialized"}))
        if isinstance(line, Http):
            line.receive()

    @classmethod
    def at(cls, url: str, credential: str = "") -> "Mcp":
        return cls(Http(url, credential, Accept="application/json, text/event-stream"))

    def call(self, tool: str, size: int = 64, **more: str) -> float:
        self.begin(tool, size, **more)
        return self.finish()

    def begin(self, tool: str, size: int = 64, **more: str) -> None:
        self._text = fresh(size)
        params = {"name": tool, "arguments": {"text": self._text, **more}}
        request = self._request("tools/call", params)
        self._began = time.perf_counter()
        self.line.send(request)

    def finish(self) -> float:
        answer = self.line.receive()
        seconds = time.perf_counter() - self._began
        content = json.decode(answer).get("result", {}).get("content", [{}])
        assert content[0].get("text") == self._text, answer[:1000]
        return seconds

    def _request(self, method: str, params: dict) -> bytes:
        id = next(self._ids)
        return json.encode({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
