import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.project import NARROWS

CONFIG = """
[servers.bank]
command = ["{python}", "{server}", "{effects}"]
sandbox = "none"
tools.pay = {{ risk = "R2", args = {{ to = "id", amount = "money" }} }}
tools.mail = {{ risk = "R2", args = {{ to = "email", body = "content" }} }}
tools.save = {{ risk = "R1", args = {{ path = "path" }} }}
tools.get = {{ risk = "R0", args = {{ url = "url" }} }}

[grants.default]
budget = {{ calls = {calls} }}

[grants.default.allow]
"bank.pay" = {{ to = ["v-1"], amount = {{ max = "100 USD" }} }}
"bank.mail" = {{ to = ["*@example.com"] }}
"bank.save" = {{ path = ["./out/**"] }}
"bank.get" = {{ url = ["https://docs.example.com/guide/**"] }}
"""


class Client:
    """Speaks raw JSON-RPC to `narrows mcp`, so it can say what no SDK would."""

    def __init__(self, project):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [NARROWS, "mcp"], cwd=project.folder, env=project.env, stdin=pipe, stdout=pipe
        )
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t"}}
        self.ask("initialize", json.dumps(hello))

    def ask(self, method, params):
        line = f'{{"jsonrpc": "2.0", "id": 1, "method": "{method}", "params": {params}}}\n'
        self.process.stdin.write(line.encode())
        self.process.stdin.flush()
        while "method" in (answer := json.loads(self.process.stdout.readline())):
            pass
        return answer

    def call(self, name, /, **arguments):
        """The kernel's refusal, or None."""
        answer = self.ask("tools/call", json.dumps({"name": name, "arguments": arguments}))
        return answer["result"].get("_meta", {}).get("narrows/decision")


class Bank:
    def __init__(self, project):
        self.project, self.clients = project, []
        self._effects = project.folder.parent / "effects"
        self._effects.touch()

    def config(self, calls=1000):
        server = Path(__file__).with_name("bank_server.py")
        return CONFIG.format(
            python=sys.executable, server=server, effects=self._effects, calls=calls
        )

    def connect(self):
        self.clients.append(Client(self.project))
        return self.clients[-1]

    def effects(self):
        return [json.loads(line) for line in self._effects.read_text().splitlines()]


@pytest.fixture
def bank(project):
    bank = Bank(project)
    project.apply(bank.config())
    yield bank
    for client in bank.clients:
        with client.process:
            client.process.kill()
