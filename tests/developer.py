"""A developer's machine: a home folder of its own, a repository, and a client's MCP config."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

import msgspec

from narrows.broker.approvals.ceremony import Ceremony
from narrows.broker.approvals.terminal import TerminalKey
from narrows.wire.link import ask
from tests.project import NODE_MODULES

GIT = ["git", "-c", "user.name=Dev", "-c", "user.email=dev@example.com"]
_PASSED = ("PATH", "NARROWS_HOME", "NO_COLOR")


def settle(project):
    """Neither the real home folder nor a real key is within reach of `narrows init`."""
    project.user = project.folder.with_name("user")
    project.user.mkdir()
    project.env = {name: project.env[name] for name in _PASSED} | {"HOME": str(project.user)}
    return project


def git(project, *words):
    done = subprocess.run(
        [*GIT, *words], cwd=project.folder, env=project.env, check=True, capture_output=True
    )
    return done.stdout.decode()


def installed(name, *arguments):
    """A client's entry for the installed copy of an official server."""
    script = NODE_MODULES / f"@modelcontextprotocol/server-{name}/dist/index.js"
    if script.exists():
        return {"command": "node", "args": [str(script), *arguments]}
    return {"command": sys.executable, "args": ["-m", f"mcp_server_{name}", *arguments]}


def configure(project, **servers):
    return project.write(".mcp.json", json.dumps({"mcpServers": servers}, indent=2))


def approver(project, monkeypatch):
    """Enrols a key, and returns a function that approves a request with it."""
    monkeypatch.setenv("NARROWS_HOME", str(project.home))
    config, key = str(project.folder / "narrows.toml"), TerminalKey()
    ask(config, "approvals.enrol", person="operator", public=key.public, locked="")

    def approve(id):
        begun = msgspec.convert(ask(config, "approvals.begin", id=id, person="operator"), Ceremony)
        ask(config, "approvals.finish", proof=msgspec.to_builtins(key.prove(begun)))

    return approve


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Client:
    def __init__(self, process):
        self._process, self._id = process, 0
        hello = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        self.request("initialize", protocolVersion="2025-06-18", **hello)
        self._send(method="notifications/initialized")

    def _send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._process.stdin, flush=True)

    def request(self, method, /, **params):
        self._id += 1
        self._send(id=self._id, method=method, params=params)
        while (answer := json.loads(self._process.stdout.readline())).get("id") != self._id:
            pass
        assert "result" in answer, answer
        return answer["result"]

    def call(self, tool, /, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)

    def text(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert not result.get("isError"), result
        return result["content"][0]["text"]

    def outcome(self, tool, /, **arguments):
        decision = self.call(tool, **arguments).get("_meta", {}).get("narrows/decision", {})
        return decision.get("outcome", "allow")


@contextmanager
def client(project, *before):
    """Starts the gateway just as .mcp.json says, as the last words of a command `before`."""
    entry = json.loads((project.folder / ".mcp.json").read_text())["mcpServers"]["narrows"]
    env = project.env if before else {"HOME": str(project.user), "PATH": os.defpath}
    with subprocess.Popen(
        [*before, entry["command"], *entry["args"]],
        cwd=project.folder if before else "/",
        env=env | entry["env"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield Client(process)
        except BaseException:
            process.kill()
            raise
