"""A server that knows no proxy, and that has to reach its database before it can start."""

import socketserver
import subprocess
import sys
import threading

import pytest

from tests.developer import Client
from tests.project import NARROWS

SERVER = """
import json, socket, sys

def hear(host, port):
    try:
        with socket.create_connection((host, port), 20) as line:
            return line.recv(9).decode()
    except OSError:
        return ""

granted, other = map(int, sys.argv[1:])
assert hear("localhost", granted) == "hello"
for line in sys.stdin:
    asked = json.loads(line)
    answer = {
        "initialize": lambda: {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
        "tools/list": lambda: {"tools": [{"name": "hear", "inputSchema": {"type": "object"}}]},
        "tools/call": lambda: {"content": [
            {"type": "text", "text": f"{hear('localhost', granted)}/{hear('localhost', other)}"}
        ]},
    }.get(asked["method"])
    said = {"result": answer()} if answer else {"error": {"code": -32601, "message": ""}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **said}), flush=True)
"""


class Greeter(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.visits += 1
        self.request.sendall(b"hello")


@pytest.fixture
def greeters():
    servers = [socketserver.TCPServer(("127.0.0.1", 0), Greeter) for _ in range(2)]
    for server in servers:
        server.visits = 0
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield servers
    for server in servers:
        server.shutdown()
        server.server_close()


def config(project, greeters, more=""):
    granted, other = (each.server_address[1] for each in greeters)
    project.write("server.py", SERVER)
    return f"""
[servers.db]
command = ["{sys.executable}", "server.py", "{granted}", "{other}"]
network = ["localhost:{granted}"]
{more}
[grants.default.allow]
"db.hear" = {{}}
"""


@pytest.mark.parametrize("more", ["", 'write = ["data"]'])
def test_it_reaches_its_own_port_and_no_other_from_its_first_start(project, greeters, more):
    (project.folder / "data").mkdir()
    project.apply(config(project, greeters, more))
    assert greeters[0].visits == 1
    assert any(each.get("action") == "network.server" for each in project.json("log"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([NARROWS, "mcp"], cwd=project.folder, env=project.env, **pipes) as gate:
        assert Client(gate).text("hear") == "hello/"
    assert greeters[1].visits == 0


def test_apply_gives_no_network_during_a_stop(project, greeters):
    project.apply(config(project, greeters))
    project.narrows("stop")
    assert project.narrows("apply", "--yes", check=False).returncode == 1
    assert greeters[0].visits == 1
