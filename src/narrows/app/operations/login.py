"""`narrows login`. The verifier and the tokens never leave the kernel."""

import asyncio
import secrets
from urllib.parse import parse_qsl

from msgspec import Struct

from narrows.app.door import Visit, operation
from narrows.app.upstreams.mcp import logins
from narrows.broker.identity.dpop import s256
from narrows.broker.logins import Login
from narrows.config.keys import nearest
from narrows.config.load import load
from narrows.config.servers import address
from narrows.contract.bundle import OPERATOR
from narrows.contract.refusal import Refused
from narrows.wire.authorization import Authorizer, Reacher, secure


class _Client(Struct, frozen=True):
    client_id: str
    client_secret: str | None = None
    token_endpoint_auth_method: str | None = None


@operation
async def login(
    visit: Visit,
    config: str,
    server: str,
    principal: str | None,
    redirect: str,
    scope: str | None,
    client_id: str | None,
    client_secret: str | None,
) -> str:
    """Sends the page to open, then takes the query that the browser came back with."""
    kernel, principal = visit.kernel, principal or OPERATOR
    url, private = await _hosted(config, server)
    async with Reacher(url, private) as reacher:
        resource, authorizer, asked = await reacher.discover()
        if client_id:
            secret = client_secret and await kernel.broker.secret(visit.tenant, client_secret)
            client = _Client(client_id, secret)
        else:
            client = await _register(reacher, authorizer, redirect, scope or asked)
        state, verifier = secrets.token_urlsafe(24), secrets.token_urlsafe(48)
        query = {
            "response_type": "code",
            "client_id": client.client_id,
            "redirect_uri": redirect,
            "state": state,
            "code_challenge": s256(verifier),
            "code_challenge_method": "S256",
            "resource": resource.resource,
            **({"scope": scope or asked} if scope or asked else {}),
        }
        page = secure(authorizer.authorization_endpoint).extend_query(query)
        await visit.send({"page": str(page), "state": state, "url": url})
        code = _code(dict(parse_qsl(str(await visit.receive()))), state, authorizer)

        offered = authorizer.token_endpoint_auth_methods_supported or ["client_secret_basic"]
        methods = [client.token_endpoint_auth_method or "", *offered]
        method = next((each for each in methods if each.startswith("client_secret_")), "")
        begun = Login(
            url=url,
            resource=resource.resource,
            token_endpoint=authorizer.token_endpoint,
            client_id=client.client_id,
            client_secret=client.client_secret or "",
            basic=bool(client.client_secret) and method == "client_secret_basic",
        )
        grant = {"code": code, "code_verifier": verifier, "redirect_uri": redirect}
        grant["grant_type"] = "authorization_code"
        await kernel.part(logins).redeem(reacher, (visit.tenant, server, principal), begun, grant)
    await kernel.broker.event(visit.tenant, "login", server=server, principal=principal)
    return principal


@operation
async def remove(visit: Visit, server: str, principal: str | None) -> str:
    principal = principal or OPERATOR
    await visit.kernel.part(logins).remove(visit.tenant, server, principal)
    await visit.kernel.broker.event(visit.tenant, "logout", server=server, principal=principal)
    return principal


async def _hosted(config: str, server: str) -> tuple[str, tuple[str, ...]]:
    """From the file and not the bundle, since `apply` cannot pin a server that turns it away."""
    loaded = await asyncio.to_thread(load, config)
    hosted = {n: s.url for n, s in loaded.config.servers.items() if s.url and s.protocol == "mcp"}
    if server not in hosted:
        reason = f"The config has no MCP server {server:.80} with a `url`."
        raise Refused("login.server", reason, nearest(server, hosted, "Add it under [servers]."))
    url = address(hosted[server], loaded.key / "servers" / server / "url")
    return url, loaded.config.network.private


async def _register(reacher: Reacher, authorizer: Authorizer, redirect: str, scope: str) -> _Client:
    """RFC 7591."""
    if not authorizer.registration_endpoint:
        remedy = f"Register one there that redirects to {redirect}; give --client-id and --port."
        raise Refused("login.client", "The server registers no clients by itself.", remedy)
    stated = {
        "client_name": "narrows",
        "application_type": "native",
        "redirect_uris": [redirect],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
        **({"scope": scope} if scope else {}),
    }
    return await reacher.post(authorizer.registration_endpoint, _Client, json=stated)


def _code(answer: dict[str, str], state: str, authorizer: Authorizer) -> str:
    # RFC 9207: a code from one issuer must not be taken to another.
    unstated = (
        None if authorizer.authorization_response_iss_parameter_supported else authorizer.issuer
    )
    if answer.get("state") != state or answer.get("iss", unstated) != authorizer.issuer:
        raise Refused("login.mismatch", "The browser came back from another sign-in.", "Try again.")
    if "code" not in answer:
        raise Refused("login.refused", f"The sign-in ended with {answer.get('error')!s:.80}.")
    return answer["code"]
