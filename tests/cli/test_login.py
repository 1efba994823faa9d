"""The real command and kernel, against the official SDK's OAuth server on loopback."""

import asyncio
import json
import secrets
import time
from asyncio.subprocess import PIPE

import aiohttp
import pytest
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken
from yarl import URL

from narrows.client import Client, Denied
from tests.gateway import hosted
from tests.project import NARROWS

CONFIG = """
[servers.docs]
url = "%s/mcp"
tools.whoami = { risk = "R1" }

[grants.default.allow]
"docs.whoami" = {}
"""


class Hosted:
    """Whoever is `at_the_keyboard` agrees. A refresh token is good once."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.at_the_keyboard, self.life, self.issued, self.back = "olga", 3600, [], {}

    def application(self, url):
        self.url, registration = url, ClientRegistrationOptions(enabled=True)
        auth = AuthSettings(
            issuer_url=url,
            resource_server_url=f"{url}/mcp",
            client_registration_options=registration,
            validate_token_resource=True,
        )
        server = MCPServer("docs", auth=auth, auth_server_provider=self)
        server.add_tool(lambda: get_access_token().subject, "whoami")
        return server.streamable_http_app()

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex(16)
        self.codes[code] = AuthorizationCode(
            **params.model_dump(exclude={"scopes", "state"}),
            code=code,
            scopes=[],
            expires_at=time.time() + 600,
            client_id=client.client_id,
            subject=self.at_the_keyboard,
        )
        query = {"code": code, "state": params.state, "iss": self.issuer} | self.back
        return str(URL(str(params.redirect_uri)).with_query(query))

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return await self.exchange_authorization_code(client, refresh_token)

    async def exchange_authorization_code(self, client, authorization_code):
        terms = authorization_code.model_dump(
            include={"client_id", "scopes", "resource", "subject"}
        )
        self.issued += (access := secrets.token_hex(16), refresh := secrets.token_hex(16))
        self.access[access] = AccessToken(token=access, **terms)
        self.refresh[refresh] = RefreshToken(token=refresh, **terms)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.life)


@pytest.fixture
async def server(project, monkeypatch):
    monkeypatch.setenv("NARROWS_HOME", str(project.home))
    monkeypatch.chdir(project.folder)
    server = Hosted()
    async with hosted(server.application) as url, aiohttp.ClientSession() as browser:
        async with browser.get(f"{url}/.well-known/oauth-authorization-server") as metadata:
            server.issuer = (await metadata.json())["issuer"]
        project.write("narrows.toml", CONFIG % url)
        server.shown = ""

        async def narrows(*words):
            """The exit status. It opens any link that it is shown."""
            run = await asyncio.create_subprocess_exec(
                NARROWS, *words, "--json", env=project.env, stdout=PIPE, stderr=PIPE
            )
            async for line in run.stdout:
                server.shown += line.decode()
                if link := json.loads(line).get("link"):
                    stray = URL(URL(link).query["redirect_uri"]).with_query(code="x", state="y")
                    assert [(await browser.get(each)).status for each in (stray, link)] == [
                        404,
                        200,
                    ]
            server.shown += (await run.stderr.read()).decode()
            return await run.wait()

        server.narrows = narrows
        yield server


async def whoami(person=None, times=1):
    async with Client({"NARROWS_PRINCIPAL": person}) as kernel, kernel.task() as task:
        return set(await asyncio.gather(*(task.call("docs.whoami") for _ in range(times))))


async def test_each_persons_calls_carry_their_own_token_which_nothing_shows(server, project):
    assert await server.narrows("apply", "--yes") == 1
    assert await server.narrows("login", "docs") == 0, server.shown
    assert await server.narrows("apply", "--yes") == 0, server.shown
    with pytest.raises(Denied, match="narrows login docs --as dana"):
        await whoami("dana")
    server.at_the_keyboard = "dana"
    await server.narrows("login", "docs", "--as", "dana")
    assert (await whoami(), await whoami("dana")) == ({"olga"}, {"dana"})
    await server.narrows("login", "docs", "--remove")
    with pytest.raises(Denied, match="not signed in"):
        await whoami()

    await server.narrows("log")
    await server.narrows("secret", "list")
    kept = b"".join(file.read_bytes() for file in project.home.rglob("*") if file.is_file())
    assert len(server.issued) == 4
    assert not [token for token in server.issued if token in server.shown or token.encode() in kept]


async def test_a_token_is_refreshed_once_for_many_calls_and_a_refusal_names_the_fix(server):
    server.life = 0
    await server.narrows("login", "docs")
    assert await server.narrows("apply", "--yes") == 0, server.shown
    server.life, before = 3600, len(server.issued)
    server.access.clear()
    assert await whoami(times=8) == {"olga"}
    assert len(server.issued) == before + 2

    server.life = 0
    await server.narrows("login", "docs")
    server.refresh.clear()
    with pytest.raises(Denied, match=r"invalid_grant.*narrows login docs"):
        await whoami()


async def test_a_token_does_not_follow_a_server_to_another_url(server, project):
    await server.narrows("login", "docs")
    heard = []

    async def listener(scope, receive, send):
        heard.append(dict(scope.get("headers", ())).get(b"authorization"))

    async with hosted(lambda _: listener) as url:
        project.write("narrows.toml", CONFIG % url)
        assert await server.narrows("apply", "--yes") == 1
    assert len(heard) > 1 and not any(heard)


async def test_an_answer_from_another_issuer_or_an_unknown_server_is_refused(server):
    server.back = {"iss": "https://evil.example"}
    assert await server.narrows("login", "docs") == 1
    assert await server.narrows("login", "dosc") == 1
    assert "another sign-in" in server.shown and "Did you mean `docs`" in server.shown
    assert not server.issued
