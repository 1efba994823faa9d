import json
import os
import pty
import select
import subprocess
import tomllib
from http.server import BaseHTTPRequestHandler

import pytest

from tests.developer import client, configure, git, installed, serving, settle
from tests.project import NARROWS
from tests.sandbox.registry import site

SECRET = "s3cr3t-of-the-server"


@pytest.fixture
def dev(project):
    return settle(project)


def servers(file):
    return json.loads(file.read_text())["mcpServers"]


def test_init_takes_over_what_starts_leaves_the_rest_and_can_be_undone(dev):
    left = {
        "missing": {"command": "no-such-program", "env": {"KEY": "of-the-missing"}},
        "blank": {"url": ""},
        "off": {**installed("fetch"), "disabled": True},
    }
    unknown = {**installed("everything"), "env": {"API_KEY": SECRET}}
    file = configure(dev, time=installed("time"), unknown=unknown, **left)
    original = file.read_bytes()

    said = dev.narrows("init", "--yes").stdout

    assert servers(file) == {"narrows": servers(file)["narrows"], **left}
    assert all(f"{name} in {file}" in said for name in left)
    assert "narrows run --" in said and "narrows enrol" in said and SECRET not in said
    assert dev.json("secret", "list") == [{"name": "unknown-api-key"}]
    kept = [*dev.folder.rglob("*"), *dev.home.glob("*"), *dev.home.glob("clients/*")]
    assert not [each for each in kept if each.is_file() and SECRET.encode() in each.read_bytes()]
    with client(dev) as agent:
        listed = {tool["name"] for tool in agent.request("tools/list")["tools"]}
        assert {"get_current_time", "echo"} <= listed and "shell" not in listed
        assert "UTC" in agent.text("get_current_time", timezone="UTC")
        assert agent.outcome("get-env") == "escalate"  # it calls itself read-only
        assert agent.request("resources/list")["resources"]

    written = {each: each.read_bytes() for each in dev.folder.rglob("*") if each.is_file()}
    dev.narrows("init", "--yes")
    assert written == {each: each.read_bytes() for each in dev.folder.rglob("*") if each.is_file()}

    dev.narrows("init", "--undo")
    assert file.read_bytes() == original
    dev.narrows("init", "--yes")
    assert written == {each: each.read_bytes() for each in written}


def test_a_remote_server_gets_its_token_and_one_that_wants_a_login_is_left(dev):
    class Remote(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            tools = {"tools": [{"name": "look", "inputSchema": {"type": "object"}}]}
            result = {"initialize": hello, "tools/list": tools}.get(asked["method"])
            answer = {"result": result} if result else {"error": {"code": -32601, "message": ""}}
            known = self.headers["Authorization"] == f"Bearer {SECRET}"
            self.send_response(401 if not known else 200 if "id" in asked else 202)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            if known and "id" in asked:
                self.wfile.write(
                    json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}).encode()
                )

    with serving(Remote) as url:
        dev.env["TOKEN"] = SECRET
        keyed = {"url": url, "headers": {"Authorization": "Bearer ${TOKEN}"}}
        file = configure(dev, keyed=keyed, login={"url": url})
        said = dev.narrows("init", "--yes").stdout
    assert list(servers(file)) == ["narrows", "login"], said
    assert "given your $TOKEN" in said and SECRET not in (dev.folder / "narrows.toml").read_text()


def test_nothing_is_started_or_written_without_consent(dev):
    file = configure(dev, touch={"command": "touch", "args": [str(dev.folder / "started")]})
    original = file.read_bytes()
    done = dev.narrows("init", check=False)
    assert done.returncode == 1 and "--yes" in done.stderr
    assert f"touch {dev.folder / 'started'}" in done.stdout
    assert list(dev.folder.iterdir()) == [file] and file.read_bytes() == original


def test_a_later_server_is_added_and_the_operators_edits_stay(dev):
    dev.narrows("init", "--yes")
    config = dev.folder / "narrows.toml"
    config.write_text(config.read_text().replace("calls = 20000", "calls = 7") + "# mine\n")
    codex = dev.user / ".codex/config.toml"
    codex.parent.mkdir()
    entry = installed("time")
    codex.write_text(
        f"[mcp_servers.time]\ncommand = '{entry['command']}'\nargs = {entry['args']}\n"
    )

    dev.narrows("init", "--yes")

    assert "calls = 7" in config.read_text() and "# mine" in config.read_text()
    assert list(tomllib.loads(codex.read_text())["mcp_servers"]) == ["narrows"]
    checked = dev.json("check", "time.get_current_time", '{"timezone": "UTC"}')
    assert checked[0]["outcome"] == "allow"


def test_a_config_that_does_not_apply_changes_no_client(dev):
    dev.write("narrows.toml", '[grants.default.deny]\n"typo.tool" = {}\n')
    file = configure(dev, time=installed("time"))
    original = file.read_bytes()
    done = dev.narrows("init", "--yes", check=False)
    assert done.returncode == 1 and "typo.tool" in done.stderr
    assert file.read_bytes() == original


def test_a_confined_memory_outlasts_the_kernel(dev):
    configure(dev, memory=installed("memory"))
    dev.narrows("init", "--yes")
    with client(dev) as agent:
        entity = {"name": "Ada", "entityType": "person", "observations": ["likes tea"]}
        agent.text("create_entities", entities=[entity])
    dev.narrows("shutdown")
    with client(dev) as agent:
        assert "likes tea" in agent.text("read_graph")


def test_a_ref_cannot_be_an_option_and_git_adds_only_what_is_granted(dev):
    git(dev, "init")
    configure(dev, git=installed("git"))
    dev.narrows("init", "--yes")

    def outcome(tool, **arguments):
        given = json.dumps({"repo_path": ".", **arguments})
        done = dev.narrows("check", f"git.{tool}", given, "--json", check=False)
        return json.loads(done.stdout)["outcome"]

    assert outcome("git_diff", target="HEAD~1") == outcome("git_add", files=["."]) == "allow"
    assert outcome("git_diff", target="--output=/tmp/x") == "deny"
    assert outcome("git_create_branch", branch_name="a", base_branch="-f") == "deny"
    assert outcome("git_add", files=["../x"]) == outcome("git_add", files=[".env"]) == "escalate"


def test_a_pattern_of_urls_asks_until_project_data_may_reach_it(dev):
    configure(dev, fetch=installed("fetch"))
    dev.narrows("init", "--yes")
    config, urls = dev.folder / "narrows.toml", '{ url = ["https://docs.example.com/**"] }'
    text = config.read_text().replace('"fetch.fetch" = {}', f'"fetch.fetch" = {urls}')

    def outcome(config):
        dev.apply(config)
        event = {"tool_name": "Read", "tool_input": {"file_path": "README.md"}}
        dev.narrows("hook", input=json.dumps(event))  # now the task holds project data
        [task] = dev.json("task", "list")
        call = ("fetch.fetch", '{"url": "https://docs.example.com/a"}', "--task", task["id"])
        return dev.json("check", *call, check=False)[0]["outcome"]

    assert outcome(text) == "escalate"
    assert outcome(f"{text}[classes.project]\nmay_reach = {urls}\n") == "allow"


def test_a_confined_agent_reaches_its_model_and_its_registry_and_holds_no_key(dev):
    seen = []
    with site({"/v1/messages": b"{}", "/simple/": b"<index>"}, seen) as url:
        dev.env |= {"ANTHROPIC_API_KEY": SECRET, "GEMINI_API_KEY": SECRET}
        dev.env |= {"ANTHROPIC_BASE_URL": url, "PIP_INDEX_URL": f"{url}/simple/"}
        dev.write("requirements.txt", "")
        dev.narrows("init", "--yes")
        body = {"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "hi"}]}
        script = 'env; cat narrows.toml; curl -s "$PIP_INDEX_URL"; '
        script += 'curl -s --json "$0" "$ANTHROPIC_BASE_URL/v1/messages"'
        said = dev.narrows("run", "--", "sh", "-c", script, json.dumps(body)).stdout
    assert seen == ["GET /simple/", "POST /v1/messages"]
    assert "GEMINI_API_KEY=" in said and SECRET not in said


def test_at_a_terminal_init_asks_and_enrols_an_approver(dev):
    ours, theirs = pty.openpty()
    options = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    with subprocess.Popen([NARROWS, "init"], cwd=dev.folder, env=dev.env, **options) as init:
        answers = [("[y/N]", "y"), ("[y/N]", "y"), ("approves: ", SECRET), ("again: ", SECRET)]
        try:
            for question, answer in answers:
                said = b""
                while question.encode() not in said:
                    assert select.select([ours], [], [], 60)[0], said
                    said += os.read(ours, 4096)
                os.write(ours, f"{answer}\n".encode())
            assert init.wait(60) == 0
        finally:
            init.kill()
            os.close(ours)
            os.close(theirs)
    assert [key["person"] for key in dev.json("enrol", "--list")] == ["operator"]
