"""Popular servers as their READMEs start them, confined, on local data. Run by scripts/servers."""

import os
import socket
import socketserver
import subprocess
import threading
import tomllib
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from narrows.config.load import SHIPPED
from tests.developer import Client, approver, client, configure, git, serving, settle
from tests.project import NARROWS, REPOSITORY

_INSTALLERS = ("UV_", "NPM_", "SSL_", "NODE_EXTRA")  # how this machine reaches its registries


@pytest.fixture
def dev(project, monkeypatch):
    settle(project).env |= {
        k: v for k, v in os.environ.items() if k.upper().startswith(_INSTALLERS)
    }
    project.write("data/notes.html", "<h1>Plans</h1><p>Ship <b>it</b></p><a href='#'>More</a>")

    def adopt(command, more="", **env):
        program, *args = command.split()
        configure(project, it={"command": program, "args": args, "env": env})
        said = project.narrows("init", "--yes", timeout=800).stdout
        assert "it now behind narrows" in said, said
        text = (project.folder / "narrows.toml").read_text()
        project.apply(f"{text}{more}\n[approvals]\nwait_seconds = 0\n")
        project.manifest = tomllib.loads(text)["servers"]["it"]["manifest"]
        project.approve = approver(project, monkeypatch)
        return client(project)

    project.adopt = adopt
    return project


def approved(dev, agent, tool, /, **arguments):
    assert agent.outcome(tool, **arguments) == "escalate"
    (pending,) = dev.json("pending")
    dev.approve(pending["id"])
    return agent.text(tool, **arguments)


def described(dev, agent):
    """Whether a shipped manifest names just the server's tools and their arguments."""
    declared = tomllib.loads((SHIPPED / f"{dev.manifest}.toml").read_text())["tools"]
    offered = agent.request("tools/list")["tools"]
    names = {tool["name"]: set(tool["inputSchema"].get("properties", ())) for tool in offered}
    assert {n: set(it.get("args", ())) for n, it in declared.items() if "/" not in n} == names
    return True


@pytest.fixture
def site(dev):
    with serving(partial(SimpleHTTPRequestHandler, directory=dev.folder / "data")) as url:
        yield url


@pytest.fixture
def database(postgres):
    """Its address on a loopback port, which relays to the cluster's socket."""
    name, _, folder = postgres.partition("@/")[2].partition("?host=")
    subprocess.run(["psql", postgres, "-c", "CREATE TABLE t AS SELECT 4242 AS n"], check=True)

    def pump(source, sink):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as far:
                far.connect(f"{folder}/.s.PGSQL.5432")
                (upward := threading.Thread(target=pump, args=(self.request, far))).start()
                pump(far, self.request)
                upward.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, args=(0.01,)).start()
        yield f"localhost:{relay.server_address[1]}/{name}"
        relay.shutdown()


def test_filesystem(dev):
    with dev.adopt("npx -y @modelcontextprotocol/server-filesystem .") as agent:
        agent.text("write_file", path="./data/mü 报.txt", content="one\ntwo\n")
        assert agent.text("read_text_file", path="data/mü 报.txt", head="1", tail=None) == "one"
        assert described(dev, agent)


def test_git(dev):
    git(dev, "init")
    with dev.adopt("uvx mcp-server-git --repository .") as agent:
        agent.text("git_add", repo_path=".", files='["data/notes.html"]')
        assert described(dev, agent)
    assert "notes.html" in git(dev, "diff", "--cached", "--name-only")


def test_fetch(dev, site):
    more = '[network]\nprivate = ["127.0.0.1"]'
    with dev.adopt("uvx mcp-server-fetch --allow-private-ips", more) as agent:
        assert "Ship" in approved(dev, agent, "fetch", url=f"{site}/notes.html", max_length="500")
        assert described(dev, agent)


def test_memory(dev):
    with dev.adopt("npx -y @modelcontextprotocol/server-memory") as agent:
        entity = {"name": "Ada", "entityType": "person", "observations": []}
        agent.text("create_entities", entities=[entity])
        assert "Ada" in agent.text("read_graph") and described(dev, agent)


def test_time(dev):
    with dev.adopt("uvx mcp-server-time") as agent:
        assert "+09:00" in agent.text("get_current_time", timezone="Asia/Tokyo")
        assert described(dev, agent)


def test_sequential_thinking(dev):
    with dev.adopt("npx -y @modelcontextprotocol/server-sequential-thinking") as agent:
        thought = {"thought": "Hm", "thoughtNumber": "1", "totalThoughts": 7, "branchId": None}
        assert "7" in agent.text("sequentialthinking", nextThoughtNeeded=True, **thought)
        assert described(dev, agent)


def test_everything(dev):
    with dev.adopt("npx -y @modelcontextprotocol/server-everything") as agent:
        assert "42" in approved(dev, agent, "get-sum", a="40", b=2)


def test_sqlite(dev):
    with dev.adopt("uvx --with mcp<2 mcp-server-sqlite --db-path data/shop.db") as agent:
        approved(dev, agent, "create_table", query="CREATE TABLE t AS SELECT 4242 AS n")
        assert "4242" in agent.text("read_query", query="SELECT n FROM t")
        assert described(dev, agent)
    assert (dev.folder / "data/shop.db").stat().st_size


def test_duckdb(dev):
    dev.write("data/sales.csv", "n\n4000\n242\n")
    with dev.adopt("uvx mcp-server-motherduck --db-path data/shop.duckdb --read-write") as agent:
        total = approved(dev, agent, "execute_query", sql="SELECT sum(n) FROM 'data/sales.csv'")
        assert "4242" in total and "shop" in agent.text("list_databases")
        assert described(dev, agent)


def test_postgres(dev, database):
    command = f"npx -y @modelcontextprotocol/server-postgres postgresql://{database}?user=narrows"
    with dev.adopt(command) as agent:
        assert "4242" in approved(dev, agent, "query", sql="SELECT n FROM t")
        assert described(dev, agent)


def test_markitdown(dev):
    with dev.adopt("uvx markitdown-mcp") as agent:
        file = dev.folder / "data/notes.html"
        assert "# Plans" in agent.text("convert_to_markdown", uri=file.as_uri())
        assert agent.outcome("convert_to_markdown", uri=(dev.user / "a").as_uri()) == "escalate"
        assert described(dev, agent)


def test_excel(dev):
    with dev.adopt("uvx excel-mcp-server stdio", 'write = ["data"]') as agent:
        approved(dev, agent, "create_workbook", path=str(dev.folder / "data/plan.xlsx"))
    assert (dev.folder / "data/plan.xlsx").read_bytes().startswith(b"PK")


def test_playwright(dev, site):
    with dev.adopt("npx @playwright/mcp@latest", '[network]\nprivate = ["127.0.0.1"]') as agent:
        approved(dev, agent, "browser_navigate", url=f"{site}/notes.html")
        assert "Plans" in agent.text("browser_snapshot")
        assert agent.outcome("browser_evaluate", function="() => 1") == "escalate"
        assert described(dev, agent)


def test_a_script_that_uv_runs(dev):
    header = '# /// script\n# dependencies = ["mcp<2"]\n# ///\n'
    body = "from mcp.server.fastmcp import FastMCP\napp = FastMCP()\n"
    dev.write("tool/main.py", f"{header}{body}app.tool('word')(lambda: 'hello')\napp.run()\n")
    with dev.adopt("uv --directory tool run main.py") as agent:
        assert approved(dev, agent, "word") == "hello"


def test_the_sample_config_works_as_it_is_written(dev, site):
    def agent():
        words = [NARROWS, "run", "--", "narrows", "mcp"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(words, cwd=dev.folder, env=dev.env, **pipes)

    sample = (REPOSITORY / "tests/config/samples/coding.toml").read_text()
    dev.apply(sample)
    with agent() as process:
        Client(process).text("write_file", path="new.txt", content="made")
    assert (dev.folder / "new.txt").read_text() == "made"

    # To fetch a page, the docs' address has to become one of this machine.
    page = f"{site}/notes.html"
    sample = sample.replace("https://docs.example.com/**", page)
    sample = sample.replace('"mcp-server-fetch"', '"mcp-server-fetch", "--allow-private-ips"')
    dev.apply(f'{sample}[classes.project]\nmay_reach = {{ url = "{site}/**" }}')
    with agent() as process:
        assert "Ship" in Client(process).text("fetch", url=page)
