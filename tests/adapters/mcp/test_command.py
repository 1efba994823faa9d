"""`narrows mcp` as users run it: the real kernel, official servers and the official client."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mcp import Client, StdioServerParameters

from tests.adapters.mcp.rig import FIXTURE, OLD
from tests.project import BIN, NARROWS, NODE_MODULES, eventually

FILESYSTEM = NODE_MODULES / "@modelcontextprotocol/server-filesystem/dist/index.js"
CALL = {"name": "echo", "arguments": {"text": "hi"}}
REQUEST = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": CALL})


@pytest.fixture
def site():
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_response(404 if self.path == "/robots.txt" else 200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"Use the --frobnicate flag.")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def git(project, *words):
    return subprocess.check_output(["git", *words], cwd=project.folder, text=True)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_does_real_work_on_the_official_servers(project, site, mode):
    folder = project.folder
    project.write("README.md", "# Widget\n")
    git(project, "init", "-q")
    git(project, "config", "user.name", "Dana")
    git(project, "config", "user.email", "dana@example.com")
    git(project, "add", ".")
    git(project, "commit", "-qm", "Begin")
    project.apply(f"""
        [servers.files]
        command = ["node", "{FILESYSTEM}", "."]
        manifest = "filesystem"
        write = ["."]

        [servers.git]
        command = ["{BIN}/mcp-server-git"]
        manifest = "git"
        write = ["."]

        [servers.web]
        command = ["{BIN}/mcp-server-fetch", "--allow-private-ips"]
        manifest = "fetch"

        [approvals]
        wait_seconds = 0

        [grants.default.allow]
        "files.*" = {{ path = ["./**"] }}
        "git.*" = {{ path = [".", "./**"] }}
        "web.fetch" = {{ url = ["{site.url}/guide"] }}
    """)
    gateway = StdioServerParameters(command=NARROWS, args=["mcp"], cwd=folder, env=project.env)

    async with Client(gateway, mode=mode) as client:

        async def work(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result.content
            return result.content[0].text

        listed = {tool.name for tool in (await client.list_tools()).tools}
        assert {"read_text_file", "git_commit", "fetch"} <= listed
        assert await work("read_text_file", path="README.md") == "# Widget\n"
        assert "--frobnicate" in await work("fetch", url=f"{site.url}/guide")
        await work("write_file", path="run.sh", content="echo $(date)\n")
        assert "run.sh" in await work("git_status", repo_path=str(folder))
        await work("git_add", repo_path=str(folder), files=["run.sh"])
        await work("git_commit", repo_path=str(folder), message="Add a script")

        outside = folder.parent / "outside.txt"
        await client.call_tool("write_file", {"path": str(outside), "content": "x"})
        await client.call_tool("fetch", {"url": f"{site.url}/leak?data=Widget"})

    assert (folder / "run.sh").read_text() == "echo $(date)\n"
    assert git(project, "log", "-1", "--format=%s", "--name-only").split("\n\n") == [
        "Add a script",
        "run.sh\n",
    ]
    assert not outside.exists()
    assert "Traceback" not in (project.home / "kernel.log").read_text()
    assert set(site.paths) - {"/robots.txt"} == {"/guide"}


@pytest.fixture
def echoing(project, tmp_path):
    project.apply(f"""
        [servers.a]
        command = ["{sys.executable}", "{FIXTURE}", "{OLD}", "{tmp_path}"]
        sandbox = "none"

        [servers.a.tools.echo]
        risk = "R1"
        args = {{ text = "content" }}

        [grants.default.allow]
        "a.echo" = {{}}
    """)
    return project


def echoed(output):
    return json.loads(output)["result"]["content"][0]["text"]


def test_it_serves_pipes_files_and_a_run_and_names_a_wrong_grant(echoing, tmp_path):
    assert echoed(echoing.narrows("mcp", input=REQUEST).stdout) == "hi"
    assert echoed(echoing.narrows("run", "--", "narrows", "mcp", input=REQUEST).stdout) == "hi"

    (tmp_path / "in").write_text(REQUEST)
    with (tmp_path / "in").open() as source, (tmp_path / "out").open("w") as sink:
        where = {"cwd": echoing.folder, "env": echoing.env}
        subprocess.run([NARROWS, "mcp"], stdin=source, stdout=sink, check=True, **where)
    assert echoed((tmp_path / "out").read_text()) == "hi"

    wrong = echoing.narrows("mcp", "--grant", "nonesuch", check=False)
    assert (wrong.returncode, wrong.stdout) == (1, "") and "nonesuch" in wrong.stderr


def test_killing_the_command_ends_its_servers(echoing, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [NARROWS, "mcp"], cwd=echoing.folder, env=echoing.env, **pipes
    ) as command:
        print(REQUEST, file=command.stdin, flush=True)
        assert echoed(command.stdout.readline()) == "hi"
        server = f"/proc/{(tmp_path / 'pids').read_text().split()[-1]}"
        assert os.path.exists(server)
        command.kill()
        assert command.stdout.read() == ""
        eventually(lambda: not os.path.exists(server))
