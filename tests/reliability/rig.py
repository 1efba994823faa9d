"""A project behind the real command, with a client that can have many calls under way."""

import itertools
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from tests.project import NARROWS, Project

HERE = Path(__file__).parent
CONFIG = """
[servers.bank]
command = {command}
sandbox = "none"
timeout_seconds = {timeout}
tools.pay = {{ risk = "R2", args = {{ to = "id", amount = "money", how = "content" }} }}
tools.save = {{ risk = "R1", args = {{ path = "path" }} }}
tools.echo = {{ risk = "R0", readonly = true, args = {{ text = "content", how = "content" }} }}

[approvals]
wait_seconds = 0
desktop = false

[grants.default]
budget = {{ {budget} }}

[grants.default.allow]
"bank.pay" = {{ to = ["v-*"], amount = {{ max = "100 USD" }} }}
"bank.save" = {{ path = ["./out/**"] }}
"bank.echo" = {{}}
"""


class Client:
    def __init__(self, project, command):
        pipe, self._ids = subprocess.PIPE, itertools.count()
        self.process = subprocess.Popen(
            command,
            cwd=project.folder,
            env=project.env,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
        )

    def send(self, name, /, **arguments):
        params = {"name": name, "arguments": arguments}
        call = {"jsonrpc": "2.0", "id": next(self._ids), "method": "tools/call", "params": params}
        self.write(msgspec.json.encode(call))
        return call["id"]

    def write(self, line):
        with suppress(BrokenPipeError):  # `answer` tells of it
            self.process.stdin.write(line + b"\n")
            self.process.stdin.flush()

    def answer(self):
        """The next one, or None once the kernel has gone."""
        while (line := self.process.stdout.readline()).endswith(b"\n"):
            if "method" not in (message := msgspec.json.decode(line)):
                return message
        return None

    def call(self, name, /, **arguments):
        self.send(name, **arguments)
        return code(self.answer())

    def close(self):
        with suppress(BrokenPipeError), self.process:
            self.process.kill()


def code(answer):
    """The refusal's code, or else "ok"."""
    if answer is None:
        return "gone"
    about = answer["error"].get("data") if "error" in answer else answer["result"].get("_meta")
    return about["narrows/decision"]["code"] if about else "error" if "error" in answer else "ok"


class Bank(Project):
    """Use it with `with`."""

    def __init__(self, base):
        super().__init__(base)
        self._effects, self._clients = base / "effects", []
        self._effects.touch()

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.hang_up()
        self.narrows("shutdown", check=False)

    def open(self, budget="calls = 100_000_000", timeout=120, noted=True):
        command = [sys.executable, "-S", str(HERE / "server.py"), *[str(self._effects)] * noted]
        self.apply(CONFIG.format(command=json.dumps(command), budget=budget, timeout=timeout))

    def connect(self, *options, command=(NARROWS,)):
        self._clients.append(Client(self, [*command, "mcp", *options]))
        return self._clients[-1]

    def hang_up(self):
        while self._clients:
            self._clients.pop().close()

    def effects(self):
        return self._effects.read_text().splitlines()

    def pid(self):
        return self.json("status")[0]["pid"]

    def require_sound(self):
        """No effect came twice or has no record, and the log verifies."""
        effects = self.effects()
        assert len(effects) == len(set(effects))
        records = self.json("log", "--limit", "10000000", timeout=600)
        allowed = {
            t[2] for r in records if r.get("outcome") == "allow" for t in r.get("targets", ())
        }
        assert set(effects) <= allowed
        self.narrows("log", "verify", timeout=600)


def usage(pid):
    """A process's memory and its peak in MiB, its descriptors, and its seconds of CPU."""
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return {
        "memory": round(int(status["VmRSS"].split()[0]) / 1024, 1),
        "peak": round(int(status["VmHWM"].split()[0]) / 1024, 1),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "cpu": sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"),
    }
