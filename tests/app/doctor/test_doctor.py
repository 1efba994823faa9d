"""Each check is shown a fault, and the same setting without it."""

import asyncio
import json
import subprocess

import pytest
from fastapi import Depends, FastAPI
from msgspec import structs

from narrows.app.doctor import grants
from narrows.app.doctor.examine import examine
from narrows.app.serve import Listening, serving
from narrows.audit import reader
from narrows.config.compile import bundle_from_text
from narrows.contract.trusted import TrustedBundle
from narrows.sandbox import process
from tests.project import BIN
from tests.resource.rig import closed_port, eventually, rig  # noqa: F401
from tests.world import TENANT


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.delenv("CODEX_HOME", raising=False)
    return tmp_path / "user"


async def findings(world, prefix=""):
    report = await examine(world.kernel, TENANT, {})
    assert all(each.text and each.fix for each in report.findings)
    return {(f.severity, f.check, f.subject) for f in report.findings if f.check.startswith(prefix)}


def test_the_command_finds_nothing_in_a_sound_project_and_then_each_fault(home, project):
    def doctor():
        done = project.narrows("doctor", "--json", check=False)
        return done.returncode, {each["check"] for each in json.loads(done.stdout)["findings"]}

    assert doctor() == (1, {"config.absent"})
    script = project.write("clock.py", "import mcp_server_time\nmcp_server_time.main()\n")
    config = f'[servers.time]\ncommand = ["{BIN}/mcp-server-time"]\nmanifest = "time"\n'
    grant = '[grants.default.allow]\n"time.*" = {}\n'
    project.apply(config + grant)
    gateway = {"narrows": {"command": "narrows", "args": ["mcp"]}}
    project.write(".mcp.json", json.dumps({"mcpServers": gateway | {"off": {"disabled": True}}}))
    assert doctor() == (0, set())
    assert "held against 6 trials" in project.narrows("doctor").stdout

    for record in (project.home / "code").glob("*.json"):
        record.write_text("{}")
    assert doctor() == (1, {"server.unpinned"})

    project.apply(f'{config}sandbox = "none"\n{grant}"time.typo" = {{}}\n')
    (home / ".claude.json").write_text(
        json.dumps({"mcpServers": {"\x1b[2J": {"command": str(script)}}})
    )
    (project.home / "seal.key").chmod(0o644)
    assert doctor() == (
        1,
        {"server.unconfined", "client.bypass", "state.permissions", "rule.ineffective"},
    )
    project.write("narrows.toml", config)
    said = project.narrows("doctor", check=False).stdout
    assert "config.unapplied" in said and "Fix: Run `narrows init`" in said and "\x1b" not in said


API = """
[servers.api]
url = "{url}"
protocol = "http"
audience = "api"
tools.list = {{ route = "GET /drafts", risk = "R1", readonly = true }}
tools.launch = {{ route = "GET /launch" }}
tools.pay = {{ route = "POST /pay" }}
[grants.default.allow]
"api.*" = {{}}
"""


async def test_an_api_is_probed_only_where_that_is_harmless(world, rig):  # noqa: F811
    app, reached = FastAPI(), []
    guard = await rig.guard()
    app.get("/guarded/drafts", dependencies=[Depends(guard.require("list"))])(lambda: "none")
    app.get("/open/drafts")(lambda: "none")

    async def noting(scope, receive, send):
        reached.append((scope.get("method"), scope.get("path")))
        await app(scope, receive, send)

    url = await rig.serve(noting)
    for base, expected in {
        f"{url}/guarded": set(),
        f"{url}/open": {("high", "resource.open", "api")},
        f"{url}/missing": {("medium", "resource.open", "api")},
        f"http://127.0.0.1:{closed_port()}": {("low", "resource.unprobed", "api")},
    }.items():
        await rig.apply(API.format(url=base))
        assert await findings(world, "resource") == expected
    assert {(method, path.rpartition("/")[2]) for method, path in reached if path} == {
        ("GET", "drafts")
    }


@pytest.mark.parametrize("guarded", [True, False])
async def test_an_mcp_server_is_probed_with_a_tool_that_it_lacks(world, rig, guarded):  # noqa: F811
    from mcp.server.mcpserver import MCPServer

    server, ran = MCPServer("api", middleware=[(await rig.guard()).mcp()] if guarded else []), []
    server.tool("pay")(lambda: ran.append(1))
    url = await rig.serve(server.streamable_http_app())
    async with server.session_manager.run():
        await rig.apply(f'[servers.api]\nurl = "{url}/mcp"\naudience = "api"\n[grants.default]')
        found = await findings(world, "resource")
    assert found == (set() if guarded else {("high", "resource.open", "api")})
    assert not ran


MAIL = """
[servers.mail]
url = "https://mail.example.com"
tools.read = { risk = "R1", readonly = true, returns.class = "inbox" }
tools.send = { args = { to = "email", body = "content" } }
tools.pay = { args = { amount = "money" } }
[grants.default]
allow."mail.read" = {}
"""
SEND, REACH = 'allow."mail.send".to = ', "\n[classes.inbox.may_reach]\nemail = "


@pytest.mark.parametrize(
    ("rest", "broad", "combination"),
    [
        ('ask."mail.send".to = { any = true }', False, "low"),
        (f'{SEND}"*@example.com"', False, "low"),
        (f"{SEND}{{ any = true }}", True, "low"),
        (f'{SEND}{{ any = true }}{REACH}"*@example.com"', True, "medium"),
        (f"{SEND}{{ any = true }}{REACH}{{ any = true }}", True, "high"),
        ('allow."mail.pay".amount.max = "5 USD"', True, "low"),
        ('allow."mail.pay".amount.max = "5 USD"\nbudget.spend = "50 USD"', False, "low"),
        ('allow."mail.pay".amount.min = "5 USD"\nbudget.spend = "50 USD"', True, "low"),
        ('ask."mail.read" = {}', False, None),
    ],
)
def test_a_grant_is_judged_by_what_it_lets_out_unattended(tmp_path, rest, broad, combination):
    bundle = TrustedBundle(**structs.asdict(bundle_from_text(MAIL + rest, folder=tmp_path / "p")))
    found = {each.check: each.severity for each in grants.check(bundle) if hasattr(each, "check")}
    assert ("grant.broad" in found, found.get("grant.combination")) == (broad, combination)


async def test_rules_that_never_match_and_screeners_that_cannot_run_are_found(world):
    (world.folder / "rules.cedar").write_text(
        '@id("idle") forbid (principal, action == Action::"mail.send", resource);'
        '@id("slip") forbid (principal, action == Action::"mail.sned", resource);'
        "forbid (principal, action, resource) when { context.scores.injection > 90 };"
    )
    await world.apply(MAIL + '[policies]\ntenant = { files = "rules.cedar", governs = [] }')
    (_, _, slip), idle = sorted(await findings(world, "rule"), reverse=True)
    assert "mail.sned" in slip and idle == ("low", "rule.unreachable", "the rule idle")
    assert await findings(world, "screener") == {("medium", "screener.broken", "injection")}


async def test_a_key_is_old_until_it_is_rotated(world):
    await world.apply("")
    assert await findings(world, "key") == set()
    await world.kernel.store.one("UPDATE keys SET created = created - 91 * 86400")
    old = await findings(world, "key")
    await world.broker.keyring.rotate(TENANT)
    assert old - await findings(world, "key") == {("medium", "key.old", "broker")}


async def test_a_sandbox_that_does_not_confine_fails_every_trial_that_it_should(world, monkeypatch):
    class Unconfined:
        def __init__(self, spec, streams):
            self.ended = asyncio.create_task(
                asyncio.to_thread(subprocess.run, spec.command, stdout=streams[1])
            )

        async def kill(self):
            pass

    async def start(spec, streams):
        return Unconfined(spec, streams)

    await world.apply("")
    assert await findings(world, "sandbox") == set()
    monkeypatch.setattr(process, "start", start)
    report = await examine(world.kernel, TENANT, {})
    (breach,) = [each for each in report.findings if each.check == "sandbox.breached"]
    assert all(words in breach.text for words in ("state", "read-only", "port", "process"))


async def test_serve_repeats_it_and_raises_an_alert_only_for_what_is_new(world):
    async def alerts():
        records = (await reader.search(world.kernel.store, TENANT)).records
        return [record.reason for record in records if record.kind == "alert"]

    async def checked():
        row = await world.kernel.store.one("SELECT report FROM posture")
        return json.loads(row[0])["checked"] if row else 0

    async def after(moment):
        return await checked() > moment

    world.kernel.home.chmod(0o700)
    await world.apply("[alerts]\ndoctor_minutes = 0.001")
    async with serving(world.kernel, TENANT, Listening()):
        await eventually(checked)
        assert await alerts() == []
        (world.folder / ".mcp.json").write_text('{"mcpServers": {"own": {"command": "own"}}}')
        await eventually(alerts)
        moment = await checked()
        await eventually(lambda: after(moment))
    assert await alerts() == ["The doctor has new findings: client.bypass (high)."]
