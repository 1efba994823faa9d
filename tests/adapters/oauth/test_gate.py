"""What a credential is good for, and what the endpoints make of bad input."""

import asyncio
import json

import jwt
import pytest
from msgspec import structs
from openapi_spec_validator import validate

from narrows.app import gateways
from narrows.config.changes import unsigned
from narrows.contract.refusal import Refused
from tests.adapters.oauth.rig import CONFIG, EXCHANGE, Key, code_of, given
from tests.project import REPOSITORY
from tests.world import TENANT

CALL = "/api/v1/call"


async def test_a_stolen_credential_is_useless_without_its_key(rig):
    await rig.world.apply(f'{CONFIG}key = "{(key := Key()).thumbprint}"')
    assert code_of(await rig.exchange(await rig.svid(key=key))) == "dpop.required"
    stolen, thief = await rig.credential(key), Key()

    assert await rig.call(stolen) == await rig.call(stolen, key=thief) == "dpop.required"
    assert 'DPoP error="invalid_token"' in rig.last.headers["www-authenticate"]
    as_bearer = {"Authorization": f"Bearer {stolen}", "DPoP": rig.proof(key, CALL, stolen)}
    assert code_of(await rig.http.post(CALL, headers=as_bearer)) == "dpop.required"
    as_api_key = await rig.http.post("/model/v1/messages", headers={"x-api-key": stolen})
    assert as_api_key.status_code in (401, 403)
    assert code_of(await rig.narrow(stolen, key=thief, allow=["notes.ping"])) == "dpop.required"
    assert code_of(await rig.post("/oauth/revoke", token=stolen)) == "dpop.required"
    assert await rig.call(stolen, key=key) == "ran"


async def test_a_child_is_bound_to_its_parents_key(rig):
    parent = await rig.credential(key := Key())
    child = given(await rig.narrow(parent, key=key, allow=["notes.ping"]))["access_token"]
    assert await rig.call(child) == "dpop.required"
    assert await rig.call(child, key=key) == "ran"


@pytest.mark.both_stores
async def test_a_proof_counts_once(rig):
    credential = await rig.credential(key := Key())
    headers = {"Authorization": f"DPoP {credential}", "DPoP": rig.proof(key, CALL, credential)}
    await asyncio.gather(
        *(rig.http.post(CALL, json={"action": "notes.ping"}, headers=headers) for _ in range(8))
    )
    assert len(rig.world.servers.calls) == 1
    for seconds, code in ((30, "dpop.replayed"), (200, "dpop.invalid")):
        rig.world.advance(seconds)
        await rig.world.broker.tidy()
        assert await rig.call(credential, proof=headers["DPoP"]) == code
        assert 'error="invalid_dpop_proof"' in rig.last.headers["www-authenticate"]


async def test_a_proof_is_for_one_request_under_a_public_key(rig):
    credential = await rig.credential(key := Key())
    claims = jwt.decode(rig.proof(key, CALL, credential), options={"verify_signature": False})
    secret = {"kty": "oct", "k": "a" * 44}
    private = jwt.algorithms.ECAlgorithm.to_jwk(key.private, as_dict=True)
    for proof in (
        rig.proof(key, "/mcp", credential),
        rig.proof(key, CALL, "another token"),
        rig.proof(key, CALL),
        rig.proof(key, CALL, credential, htm="GET"),
        rig.proof(key, CALL, credential, htu=f"https://other.example{CALL}"),
        rig.proof(key, CALL, credential, iat=rig.now() + 120),
        key.sign(claims, typ="JWT", jwk=key.jwk),
        key.sign(claims, typ="dpop+jwt", jwk=private),
        Key().sign(claims, typ="dpop+jwt", jwk=key.jwk),
        jwt.encode(claims, None, "none", {"typ": "dpop+jwt", "jwk": key.jwk}),
        jwt.encode(claims, jwt.PyJWK(secret).key, "HS256", {"typ": "dpop+jwt", "jwk": secret}),
        "W10.W10.W10",
    ):
        assert await rig.call(credential, proof=proof) == "dpop.invalid"
    spelled = rig.url.upper() + "/api/v1/./call?q=1"
    assert await rig.call(credential, proof=rig.proof(key, CALL, credential, htu=spelled)) == "ran"


async def test_a_credential_is_for_its_audience_alone(rig):
    credential = await rig.credential(resource=[f"{rig.url}/mcp", f"{rig.url}/model"])
    assert await rig.call(credential) == "credential.audience"
    assert code_of(await rig.narrow(credential, allow=["notes.ping"])) == "credential.audience"
    elsewhere = await rig.exchange(await rig.svid(), resource="https://other.example/mcp")
    assert elsewhere.json()["error"] == "invalid_target"


async def test_nothing_of_another_tenant_counts_here(rig):
    await rig.world.kernel.publish(structs.replace(unsigned(await rig.bundle()), tenant="other"))
    theirs, broker = await rig.world.kernel.bundles.current("other"), rig.world.broker
    credential = await broker.credentials.issue(await broker.start("other", "default", "a", "dana"))
    svid = await rig.workloads.issue(theirs, "agent/bot", rig.url, "operator")
    token = await rig.workloads.invite(theirs, "agent/bot", 60)

    assert await rig.call(credential) == "credential.invalid"
    assert code_of(await rig.narrow(credential, allow=["notes.ping"])) == "credential.invalid"
    assert code_of(await rig.exchange(svid.svid)) == "workload.svid"
    assert code_of(await rig.attest(join_token=token)) == "ticket.join"
    assert (await rig.http.get("/console/other/")).status_code == 404


async def test_a_credential_expires_and_the_store_never_holds_it(rig):
    credential = await rig.credential()
    stored = await rig.world.kernel.store.all("SELECT * FROM task_credentials")
    await rig.world.kernel.log.flush()
    assert credential not in str([stored, await rig.world.kernel.store.all("SELECT * FROM log")])
    rig.world.advance(600 * 60)
    assert await rig.call(credential) == "credential.expired"


async def test_the_operator_too_is_held_to_a_registered_agents_grants(rig):
    await rig.world.apply(CONFIG.replace('["default", "books"]', '["default"]'))
    with pytest.raises(Refused, match="may not have the grant books"):
        await rig.world.broker.start(TENANT, "books", "bot", "dana")


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
async def test_a_stranger_is_led_from_the_challenge_to_the_metadata(rig, host):
    mcp = f"{rig.url.replace('localhost', host)}/mcp"
    refused = await rig.http.post(mcp, json={})
    challenge = refused.headers["www-authenticate"]
    assert refused.status_code == 401 and "error=" not in challenge
    resource = given(await rig.http.get(challenge.split('"')[1]))
    assert (resource["resource"], resource["authorization_servers"]) == (mcp, [rig.url])
    server = given(await rig.http.get("/.well-known/oauth-authorization-server"))
    assert jwt.PyJWKSet.from_dict(given(await rig.http.get(server["jwks_uri"]))).keys


async def test_the_openapi_document_has_each_json_route_of_the_gateways(rig):
    paths = given(await rig.http.get("/openapi.json"))["paths"]
    own_protocol = ("/mcp", "/model")
    routes = [each for each in gateways.routes(rig.served) if each.path not in own_protocol]
    assert routes
    for route in routes:
        assert {verb.lower() for verb in route.methods - {"HEAD"}} <= paths[route.path].keys()


async def test_the_published_openapi_document_is_valid_and_current(rig):
    document = given(await rig.http.get("/openapi.json"))
    validate(document)
    assert document == json.loads((REPOSITORY / "docs/openapi.json").read_text())


@pytest.mark.parametrize(
    ("body", "status", "error"),
    [
        (b"", 400, "invalid_request"),
        (b"grant_type=password&username=a", 400, "unsupported_grant_type"),
        (f"grant_type={EXCHANGE}".encode(), 400, "invalid_request"),
        (b"grant_type=refresh_token&client_id=a&refresh_token=a", 400, "invalid_grant"),
        (
            b"grant_type=refresh_token&client_id=a&refresh_token=a&client_id=b",
            400,
            "invalid_request",
        ),
        (b"grant_type=%ff\xff", 400, "invalid_request"),
        (b"a" * 300_000, 413, "invalid_request"),
    ],
    ids=["empty", "password", "no-subject", "unknown", "twice", "bytes", "large"],
)
async def test_a_bad_token_request_gets_oauths_own_error(rig, body, status, error):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = await rig.http.post("/oauth/token", content=body, headers=headers)
    assert (answer.status_code, answer.json()["error"]) == (status, error)
    assert answer.headers["cache-control"] == "no-store"
