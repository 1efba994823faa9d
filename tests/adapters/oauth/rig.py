"""A served kernel, a real OpenID provider, and callers that sign with PyJWT, not with joserfc."""

import hashlib
import json
import secrets
from base64 import urlsafe_b64encode
from contextlib import asynccontextmanager

import httpx2
import jwt
import lxml.html
from cryptography.hazmat.primitives.asymmetric import ec
from oidc_provider_mock import User, run_server_in_thread
from yarl import URL

from narrows.app.identity import identities
from narrows.app.serve import Listening, serving
from tests.world import TENANT

EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
JWT = "urn:ietf:params:oauth:token-type:jwt"
ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
BACK = "http://127.0.0.1:1/back"  # a redirect URI that is read, and never followed

CONFIG = """
[servers.notes]
command = ["notes"]
tools.ping = { risk = "R0", readonly = true }
tools.edit = { risk = "R1", args = { id = "id" } }
tools.wipe = { risk = "R1" }

[grants.default]
allow = { "notes.ping" = {}, "notes.edit" = { id = ["n-*"] } }
budget = { calls = 100, minutes = 600 }
delegate = 2

[grants.books]
allow."notes.wipe" = {}
holders = ["role:finance"]

[people.dana]
[people.tom]

[agents.bot]
owner = "dana"
grants = ["default", "books"]
client_id = "bot-app"
unattended = true
"""
USERS = [
    User(sub="dana", claims={"email": "dana@example.com", "email_verified": True}),
    User(sub="tom", claims={"email": "tom@example.com", "email_verified": False}),
    User(sub="fay", claims={"groups": ["finance"]}),
    User(sub="ann", claims={"may_act": {"sub": f"spiffe://{TENANT}.internal/agent/other"}}),
]


@asynccontextmanager
async def served(world, config=CONFIG, **listening):
    await world.apply(config)
    async with (
        serving(world.kernel, TENANT, Listening(**listening)) as it,
        httpx2.AsyncClient(base_url=it.web.url, trust_env=False, timeout=60) as http,
    ):
        yield Rig(world, it, http)


def openid_provider():
    with run_server_in_thread(user_claims=USERS, require_nonce=True) as server:
        yield f"http://localhost:{server.server_port}"


def trusting(provider):
    return f'[identity.provider]\nissuer = "{provider}"\nclient_id = "narrows"\n'


def s256(text):
    return urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()


def code_of(response):
    assert response.status_code >= 400, response.text
    return response.json()["code"]


def given(response):
    assert response.status_code in (200, 201), response.text
    return response.json()


class Key:
    def __init__(self):
        self.private = ec.generate_private_key(ec.SECP256R1())
        self.jwk = jwt.algorithms.ECAlgorithm.to_jwk(self.private.public_key(), as_dict=True)
        self.thumbprint = s256(json.dumps(self.jwk, sort_keys=True, separators=(",", ":")))
        self.toml = "{ " + ", ".join(f'{name} = "{v}"' for name, v in self.jwk.items()) + " }"

    def sign(self, claims, **header):
        return jwt.encode(claims, self.private, "ES256", header)


class Rig:
    def __init__(self, world, served, http):
        self.world, self.served, self.http, self.url = world, served, http, served.web.url
        self.workloads = world.kernel.part(identities).workloads
        world.point.upstreams["mcp"] = world.servers  # the gateway has just taken their place

    def now(self):
        return int(self.world.kernel.clock.now())

    async def bundle(self):
        return await self.world.kernel.bundles.current(TENANT)

    def proof(self, key, path, token="", **changed):
        claims = {"jti": secrets.token_hex(8), "htm": "POST", "htu": self.url + path}
        claims |= {"iat": self.now()} | ({"ath": s256(token)} if token else {})
        return key.sign(claims | changed, typ="dpop+jwt", jwk=key.jwk)

    async def post(self, path, key=None, **form):
        headers = {"DPoP": self.proof(key, path)} if key else {}
        return await self.http.post(path, data=form, headers=headers)

    async def invite(self, workload="agent/bot"):
        return await self.workloads.invite(await self.bundle(), workload, 600)

    async def attest(self, workload="agent/bot", key=None, **form):
        return await self.post("/identity/svid", key, workload=workload, **form)

    async def svid(self, workload="agent/bot", key=None, **form):
        token = await self.invite(workload)
        return given(await self.attest(workload, key, join_token=token, **form))["svid"]

    async def exchange(self, subject, actor="", key=None, **form):
        form |= {"actor_token": actor, "actor_token_type": JWT} if actor else {}
        form |= {"subject_token": subject, "subject_token_type": JWT, "grant_type": EXCHANGE}
        return await self.post("/oauth/token", key, **form)

    async def credential(self, key=None, **form):
        answer = await self.exchange(await self.svid(key=key), key=key, **form)
        return given(answer)["access_token"]

    async def narrow(self, credential, actor="", key=None, resource="", **wish):
        details = json.dumps([{"type": "narrows_task_v1", **wish}])
        return await self.exchange(
            credential, actor, key, authorization_details=details, resource=resource
        )

    async def call(self, credential, action="notes.ping", key=None, proof="", **arguments):
        """What a refusal says is checked against what reached the server."""
        proof = proof or (key and self.proof(key, "/api/v1/call", credential))
        headers = {"Authorization": f"{'DPoP' if proof else 'Bearer'} {credential}"}
        before = len(self.world.servers.calls)
        self.last = await self.http.post(
            "/api/v1/call",
            json={"action": action, "arguments": arguments},
            headers=headers | ({"DPoP": proof} if proof else {}),
        )
        ran = self.last.status_code == 200
        assert len(self.world.servers.calls) == before + ran
        return "ran" if ran else self.last.json()["code"]

    async def token_from(self, provider, person, client):
        """The ID token that the provider gives `client` when `person` signs in to it."""
        query = {"response_type": "code", "client_id": client, "redirect_uri": BACK}
        query |= {"scope": "openid email", "nonce": secrets.token_hex(8)}
        page = await self.http.post(
            f"{provider}/oauth2/authorize", params=query, data={"sub": person}
        )
        form = {"grant_type": "authorization_code", "redirect_uri": BACK}
        form["code"] = URL(page.headers["location"]).query["code"]
        form |= {"client_id": client, "client_secret": "any"}
        return given(await self.http.post(f"{provider}/oauth2/token", data=form))["id_token"]


async def sign_in(browser, url, person):
    """Follows `url` to the provider and back, and returns the page that narrows then shows."""
    page = await browser.get(url, follow_redirects=True)
    assert page.url.path == "/oauth2/authorize", page.text
    back = await browser.post(page.url, data={"sub": person})
    return await browser.get(back.headers["location"], headers={"Accept": "text/html"})


async def answer(browser, page, grant, **headers):
    form = lxml.html.fromstring(page.text).forms[0]
    origin = f"{page.url.scheme}://{page.url.netloc.decode()}"
    data = {"ticket": form.fields["ticket"], "grant": grant}
    return await browser.post(origin + form.action, data=data, headers={"Origin": origin} | headers)
