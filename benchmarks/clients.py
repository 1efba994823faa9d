"""Raw clients, the same for every arm. Each checks that what it sent came back."""

import itertools
import select
import socket
import time
from subprocess import Popen
from urllib.parse import urlsplit

import httptools
from msgspec import json

from benchmarks.measure import Arm, fresh

REVISION = "2025-06-18"
_HELLO = {
    "protocolVersion": REVISION,
    "capabilities": {},
    "clientInfo": {"name": "benchmark", "version": "1"},
}


class _Response:
    """Filled in by httptools."""

    def __init__(self) -> None:
        self.headers, self.body, self.complete = {}, b"", False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode().lower()] = value.decode()

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.complete = True


class Http:
    """One connection, kept open. `http.client` would take as long as the gateway that it times."""

    def __init__(self, url: str, credential: str = "", **headers: str) -> None:
        self._url = urlsplit(url)
        self.path, self.socket = self._url.path, None
        self.headers = {"Host": self._url.netloc, "Content-Type": "application/json"} | headers
        if credential:
            self.headers["Authorization"] = f"Bearer {credential}"

    def connect(self) -> None:
        self.socket = socket.create_connection((self._url.hostname, self._url.port))

    def send(self, body: bytes = b"", method: str = "POST") -> None:
        if self.socket is None or select.select([self.socket], [], [], 0)[0]:  # closed as idle
            self.connect()
        headers = "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        head = f"{method} {self.path} HTTP/1.1\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
        self.socket.sendall(head.encode() + body)

    def receive(self) -> bytes:
        response = self.response = _Response()
        parser = httptools.HttpResponseParser(response)
        while not response.complete:
            chunk = self.socket.recv(2**16)
            assert chunk, f"{self.path} hung up"
            parser.feed_data(chunk)
        assert parser.get_status_code() < 300, (self.path, response.body[:1000])
        return response.body

    def ask(self, body: bytes = b"", method: str = "POST") -> bytes:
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
            if session := line.response.headers.get("mcp-session-id"):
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
