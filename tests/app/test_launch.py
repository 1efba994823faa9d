"""Local servers, started by the real kernel and called through `narrows mcp`."""

import json
import subprocess

import pytest

from tests.project import NARROWS, eventually
from tests.sandbox.boxes import PYTHON, running
from tests.sandbox.registry import site

SERVER = """
import json, subprocess, sys
TOOL = {"name": "sh", "inputSchema": {"type": "object"}}
for line in sys.stdin:
    message = json.loads(line)
    answer = {"error": {"code": -32601, "message": "no"}}
    if message["method"] == "initialize":
        me = {"name": "shell", "version": "1"}
        answer = {"result": {**message["params"], "capabilities": {"tools": {}}, "serverInfo": me}}
    elif message["method"] == "tools/list":
        answer = {"result": {"tools": [TOOL]}}
    elif message["method"] == "tools/call":
        text = subprocess.getoutput(message["params"]["arguments"]["script"])
        answer = {"result": {"content": [{"type": "text", "text": text}]}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""


def config(project, settings="", more=""):
    """A server that runs whatever it is sent, as a taken-over one would."""
    venv = project.folder.parent / "venv"
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", venv], check=True)
    project.write("server.py", SERVER)
    return f"""
        [servers.shell]
        command = ["{venv}/bin/python", "server.py", "{project.folder}/mark"]
        tools.sh = {{ risk = "R1", args = {{ script = "content" }} }}
        {settings}
        [grants.default]
        allow."shell.sh" = {{}}
        sandbox = {{ write = ["."] }}
        {more}
    """


class Client:
    def __init__(self, project, *before):
        self.child = subprocess.Popen(
            [NARROWS, *before, "mcp"],
            cwd=project.folder,
            env=project.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        hello = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        self.ask("initialize", protocolVersion="2025-06-18", **hello)

    def send(self, method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(message), file=self.child.stdin, flush=True)

    def answer(self):
        return next(m for m in map(json.loads, self.child.stdout) if "id" in m)["result"]

    def ask(self, method, **params):
        self.send(method, **params)
        return self.answer()

    def sh(self, script):
        return self.ask("tools/call", name="sh", arguments={"script": script})["content"][0]["text"]


@pytest.fixture
def client(project):
    clients = []

    def connect(*before):
        clients.append(Client(project, *before))
        return clients[-1]

    yield connect
    for each in clients:
        with each.child:
            each.child.kill()


@pytest.mark.parametrize("tier", ["process", "gvisor"])
def test_a_server_gets_what_it_is_given_and_nothing_else(project, client, tier):
    project.write("data/given", "given")
    project.write("other", "other")
    project.narrows("secret", "set", "mailbox", input="hunter2")
    with site({"/": b"listed"}) as listed, site({"/": b"unlisted"}) as unlisted:
        settings = f"""sandbox = "{tier}"
            write = ["data"]
            network = ["GET {listed}"]
            env = {{ PASSWORD = {{ secret = "mailbox" }} }}"""
        project.apply(config(project, settings, "[approvals]\nwait_seconds = 0"))
        shell = client()
        assert shell.sh(f"curl -sf {listed}; curl -sf {unlisted}") == "listed"
    assert shell.sh("cat data/given; echo $PASSWORD > data/made") == "given"
    assert (project.folder / "data/made").read_text() == "hunter2\n"
    assert shell.sh(f"cat other {project.home}/seal.key").count("No such file") == 2
    assert ("gVisor" in shell.sh("dmesg")) == (tier == "gvisor")


def test_a_server_that_may_read_the_project_sees_no_secret_file(project, client):
    project.write(".env", "KEY=1")
    project.apply(config(project, 'read = ["."]'))
    said = client().sh("head -c 9 narrows.toml; cat .env; touch made")
    assert "KEY" not in said
    assert "Read-only" in said


def test_only_sandbox_none_is_unconfined_and_its_script_is_guarded(project, client):
    project.apply(config(project, 'sandbox = "none"'))
    assert "seal.key" in client().sh(f"ls {project.home}")
    project.narrows("run", "--", "sh", "-c", "echo planted > server.py")
    assert (project.folder / "server.py").read_text() == SERVER


def test_an_agent_shares_a_view_with_its_servers_and_cannot_rewrite_them(project, client):
    project.apply(config(project, 'write = ["."]'))
    script = 'echo held > .envrc; echo "exit()" > server.py; exec narrows "$@"'
    inside = client("run", "--", "sh", "-c", script, "-")
    assert inside.sh("cat .envrc; touch /tmp/own") == "held"
    assert client().sh("cat .envrc /tmp/own").count("No such file") == 2


def test_changed_code_does_not_start(project, client):
    project.apply(config(project))
    (next(project.folder.parent.glob("venv/lib/*/site-packages")) / "new.py").touch()
    assert "not what `narrows apply` pinned" in client().sh("echo ran")
    project.narrows("apply", "--yes")
    assert client().sh("echo ran") == "ran"


def test_a_revoked_server_completes_its_effect_and_then_ends(project, client):
    project.apply(config(project, 'write = ["."]'))
    shell = client()
    script = "touch begun; until [ -e go ]; do sleep 0.02; ls >/dev/null; done; touch done"
    shell.send("tools/call", name="sh", arguments={"script": script})
    eventually((project.folder / "begun").exists)
    project.narrows("revoke", "server", "shell")
    project.write("go", "")
    eventually((project.folder / "done").exists)
    eventually(lambda: not running(f"{project.folder}/mark"))
