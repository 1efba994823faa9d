"""`narrows serve` and `narrows agent`, as the operator runs them."""

import asyncio
import datetime
import json
import os
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from joserfc.jwk import ECKey
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from narrows.app.approvals import approval_link
from narrows.app.serve import Listening, serving
from narrows.contract.refusal import Refused
from tests.adapters.mcp.rig import FIXTURE, OLD
from tests.adapters.oauth.rig import (
    CONFIG,
    EXCHANGE,
    JWT,
    answer,
    given,
    openid_provider,
    served,
    sign_in,
    trusting,
)
from tests.point.shop import Slow
from tests.project import NARROWS, eventually
from tests.world import TENANT

AGENT = f"""
[grants.default]
[agents.bot]
owner = "operator"
grants = ["default"]
unattended = true
attestors = [{{ uid = {os.getuid()} }}]
"""

provider = pytest.fixture(openid_provider)


@contextmanager
def serve(project, *words):
    command = [NARROWS, "serve", "--json", "--listen", "127.0.0.1:0", *words]
    with subprocess.Popen(
        command, cwd=project.folder, env=project.env, stdout=subprocess.PIPE
    ) as process:
        try:
            yield process, json.loads(process.stdout.readline())["url"]
        finally:
            process.kill()


def echoing(folder):
    return f"""
        [servers.a]
        command = ["{sys.executable}", "{FIXTURE}", "{OLD}", "{folder}"]
        sandbox = "none"
        tools.echo = {{ risk = "R1", args = {{ text = "content" }} }}
        [grants.default]
        allow."a.echo" = {{}}
        budget.calls = 15
    """


def listens(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) == 0


async def test_an_operators_credential_works_on_mcp_and_commands_work_meanwhile(project, tmp_path):
    project.apply(echoing(tmp_path))
    project.narrows("shutdown")
    with serve(project) as (process, url):
        [task] = project.json("task", "start")
        headers = {"Authorization": f"Bearer {task['credential']}"}
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
            Client(streamable_http_client(f"{url}/mcp", http_client=http)) as client,
        ):
            assert "hi" in (await client.call_tool("echo", {"text": "hi"})).content[0].text
            project.narrows("revoke", "task", task["id"])
            refused = await client.call_tool("echo", {"text": "hi"})
            assert refused.meta["narrows/decision"]["code"] == "revoked.task"
        assert "already served" in project.narrows("serve", check=False).stderr
        process.terminate()
        assert process.wait() == 0 and not listens(url)


async def test_the_official_client_connects_by_url_and_reconnecting_refills_nothing(
    project, provider, tmp_path
):
    async def browse(page):
        async with httpx2.AsyncClient(trust_env=False, timeout=60) as browser:
            back = await answer(browser, await sign_in(browser, page, "dana"), "default")
            await browser.get(back.headers["location"])

    async def open_url(page):
        visits.append(asyncio.create_task(browse(page)))

    async def refusals(url, mode):
        """Of ten calls, by a client that narrows has never seen."""
        auth = BrowserAuth(f"A {mode} client", open_url=open_url)
        async with (
            httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as http,
            Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as client,
        ):
            results = [await client.call_tool("echo", {"text": "hi"}) for _ in range(10)]
        return [each.meta["narrows/decision"]["code"] for each in results if each.is_error]

    visits, secret = [], 'client_secret = { secret = "oidc" }\n'
    project.narrows("secret", "set", "oidc", input="the client's secret")
    project.apply(f"{echoing(tmp_path)}\n[people.dana]\n{trusting(provider)}{secret}")
    with serve(project) as (_, url):
        assert await refusals(url, "auto") == []
        again = await refusals(url.replace("localhost", "127.0.0.1"), "legacy")
    await asyncio.gather(*visits)
    assert len(visits) == 2 and 5 <= len(again) < 10 and set(again) == {"budget.calls"}
    [task] = project.json("task", "list")
    assert (task["agent"], task["principal"], task["used"]["calls"]) == ("client", "dana", 15)


def test_an_agent_joins_a_kernel_that_was_already_up(project, tmp_path):
    project.apply(AGENT)
    with serve(project, "--workload-socket", str(path := tmp_path / "w")) as (process, url):
        listed = {each["workload"]: each for each in project.json("agent", "list")}
        assert listed["agent/bot"]["tier"] == "high" and "kernel/broker" in listed
        form = {"workload": "agent/bot"}
        form["join_token"] = project.narrows("agent", "join", "bot").stdout.strip()
        with httpx2.Client(base_url=url, trust_env=False, timeout=60) as http:
            joined = given(http.post("/identity/svid", data=form))
            with socket.socket(socket.AF_UNIX) as line:
                line.connect(str(path))
                line.sendall(b'{"workload": "agent/bot"}\n')
                attested = json.loads(line.makefile().readline())
            for each in (joined, attested, *project.json("agent", "svid", "bot")):
                form = {"grant_type": EXCHANGE, "subject_token_type": JWT}
                given(http.post("/oauth/token", data=form | {"subject_token": each["svid"]}))
        assert [task["agent"] for task in project.json("task", "list")] == ["bot"] * 3
        assert project.json("agent", "leave", "bot") == [{"ended": 1}]
        process.kill()
        eventually(lambda: not listens(url) and not path.exists())


def test_an_agents_key_is_private_and_replaces_no_file(project):
    [made], file = project.json("agent", "key", "bot.pem"), project.folder / "bot.pem"
    assert project.narrows("agent", "key", "bot.pem", check=False).returncode == 1
    assert ECKey.import_key(file.read_bytes()).thumbprint() == made["key"]
    assert file.stat().st_mode & 0o077 == 0


async def test_a_call_under_way_is_answered_before_it_stops(world):
    async def release():
        await asyncio.to_thread(eventually, lambda: not listens(rig.url))
        slow.go.set()

    async with httpx2.AsyncClient(trust_env=False, timeout=60) as http:
        async with served(world) as rig:
            slow, rig.http = Slow(world, "notes.ping"), http
            http.base_url = rig.url
            call = asyncio.create_task(rig.call(await rig.credential()))
            await slow.reached.wait()
            releasing = asyncio.create_task(release())
        await releasing
        assert await call == "ran"


async def test_with_a_certificate_it_speaks_tls(world, tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=localhost"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem = serialization.Encoding.PEM
    (file := tmp_path / "tls.pem").write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    async with (
        served(world, certificate=str(file), key=str(file)) as rig,
        httpx2.AsyncClient(verify=ssl.create_default_context(cafile=file), trust_env=False) as http,
    ):
        rig.http, http.base_url = http, rig.url
        assert rig.url.startswith("https://") and await rig.call(await rig.credential()) == "ran"


async def test_behind_a_proxy_it_answers_to_its_public_name_alone(world):
    async with served(world, url="https://Narrows.example:443/", proxied=True) as rig:
        url = f"http://127.0.0.1:{rig.served.web.port}/.well-known/oauth-authorization-server"
        assert (await rig.http.get(url)).status_code == 421
        found = given(await rig.http.get(url, headers={"Host": "narrows.example"}))
        assert found["token_endpoint"] == "https://narrows.example/oauth/token"
        assert (await approval_link(world.kernel, TENANT, "p")).startswith(rig.url)


@pytest.mark.parametrize(
    ("listening", "code"),
    [
        ({"host": "0.0.0.0"}, "serve.plaintext"),
        ({"host": "::", "url": "https://narrows.example"}, "serve.plaintext"),
        ({"proxied": True}, "serve.url"),
        ({"proxied": True, "url": "http://narrows.example"}, "serve.url"),
        ({"proxied": True, "url": "https://narrows.example/path"}, "serve.url"),
        ({"certificate": __file__}, "serve.tls"),
        ({"certificate": __file__, "key": __file__}, "serve.tls"),
    ],
)
async def test_it_does_not_listen_on_unsafe_or_unclear_terms(world, listening, code):
    await world.apply(CONFIG)
    with pytest.raises(Refused) as caught:
        async with serving(world.kernel, TENANT, Listening(**listening)):
            pass
    assert caught.value.code == code
