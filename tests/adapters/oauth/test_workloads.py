"""Attestation, and the SVIDs that it leads to."""

import asyncio
import hmac
import json
import os

import jwt
import pytest
from jwt.utils import base64url_encode
from spiffe import JwtBundle, JwtSvid, TrustDomain
from spiffe.svid.errors import InvalidTokenError

from narrows.adapters.oauth.local import workload_socket
from narrows.app.identity import identities
from narrows.app.kernel import Kernel
from tests.adapters.oauth.rig import CONFIG, Key, code_of, given, served
from tests.world import TENANT, World

CLUSTER, ACCOUNT = "https://kubernetes.default.svc", "system:serviceaccount:pay:bot"


@pytest.mark.parametrize("workload", ["agent/bot", "server/notes", "kernel/gateway"])
async def test_the_spiffe_library_validates_an_svid_against_the_trust_bundle(rig, workload):
    await rig.world.apply(CONFIG + '[identity]\ntrust_domain = "example.org"')
    svid = await rig.svid(workload, audience="ledger")
    published = (await rig.http.get("/identity/bundle")).content
    bundle = JwtBundle.parse(TrustDomain("example.org"), published)

    valid = JwtSvid.parse_and_validate(svid, bundle, {"ledger"})
    assert str(valid.spiffe_id) == f"spiffe://example.org/{workload}"
    with pytest.raises(InvalidTokenError):
        JwtSvid.parse_and_validate(svid, bundle, {"payroll"})


async def test_a_name_alone_attests_nothing(rig):
    assert code_of(await rig.attest()) == "workload.unattested"
    assert code_of(await rig.attest(key=Key())) == "workload.unattested"
    assert code_of(await rig.attest("agent/client")) == "workload.unknown"
    assert code_of(await rig.attest(join_token="narrows_join_x")) == "ticket.join"


@pytest.mark.both_stores
async def test_a_join_token_counts_once_however_many_race_for_it(rig):
    token = await rig.invite()
    answers = await asyncio.gather(*(rig.attest(join_token=token) for _ in range(8)))
    assert sorted(each.status_code for each in answers) == [200] + [400] * 7


async def test_a_join_token_leads_to_the_next_until_an_old_one_comes_back(rig):
    first = await rig.invite()
    second = given(await rig.attest(join_token=first))["join_token"]
    third = given(await rig.attest(join_token=second))["join_token"]
    assert code_of(await rig.attest(join_token=first)) == "ticket.join"
    assert code_of(await rig.attest(join_token=third)) == "ticket.join"


@pytest.mark.both_stores
async def test_a_join_token_is_for_one_workload_for_a_while_and_can_be_ended(rig):
    token, other = await rig.invite(), await rig.invite("server/notes")
    assert code_of(await rig.attest(join_token=other)) == "workload.unattested"
    assert await rig.workloads.dismiss(TENANT, "agent/bot") == 1
    assert code_of(await rig.attest(join_token=token)) == "ticket.join"
    rig.world.advance(601)
    assert code_of(await rig.attest("server/notes", join_token=other)) == "ticket.join"


async def test_a_key_that_was_proven_on_joining_binds_all_that_follows(rig):
    joined = given(await rig.attest(key=(key := Key()), join_token=await rig.invite()))
    assert code_of(await rig.attest(join_token=joined["join_token"])) == "dpop.required"
    assert code_of(await rig.exchange(joined["svid"], key=Key())) == "dpop.required"
    assert given(await rig.exchange(joined["svid"], key=key))["token_type"] == "DPoP"


async def test_a_registered_key_attests_alone_only_where_no_attestor_is_named(rig):
    await rig.world.apply(config := f"{CONFIG}key = {(key := Key()).toml}\n")
    assert given(await rig.attest(key=key))["spiffe_id"].endswith("/agent/bot")
    assert code_of(await rig.attest(key=Key())) == "dpop.required"
    assert code_of(await rig.attest(join_token=await rig.invite())) == "dpop.required"
    await rig.world.apply(config + "attestors = [{ uid = 1 }]")
    assert code_of(await rig.attest(key=key)) == "workload.unattested"


async def test_a_service_account_token_attests_if_every_claim_is_right(rig):
    key = Key()
    await rig.world.apply(
        f'{CONFIG}attestors = [{{ issuer = "{CLUSTER}", subject = "{ACCOUNT}" }}]\n'
        f'[identity.issuers."{CLUSTER}"]\nkeys = [{key.toml}]'
    )
    good = {"iss": CLUSTER, "sub": ACCOUNT, "aud": [rig.url], "exp": rig.now() + 600}
    assert given(await rig.attest(token=key.sign(good, kid="1")))["svid"]
    for wrong in (
        {"sub": ACCOUNT + "2"},
        {"iss": "https://other.example"},
        {"aud": [CLUSTER]},
        {"exp": rig.now() - 1},
        {"exp": None},
        {"nbf": rig.now() + 600},
    ):
        assert code_of(await rig.attest(token=key.sign(good | wrong))).startswith("workload.")
    assert code_of(await rig.attest(token=Key().sign(good, jwk=key.jwk))) == "workload.token"


async def test_a_token_of_a_real_provider_attests_by_discovery(rig, provider):
    await rig.world.apply(f'{CONFIG}attestors = [{{ issuer = "{provider}", subject = "job" }}]')
    assert given(await rig.attest(token=await rig.token_from(provider, "job", rig.url)))["svid"]
    elsewhere = await rig.token_from(provider, "job", "another-service")
    assert code_of(await rig.attest(token=elsewhere)) == "workload.token"


async def test_another_kernels_svid_counts_only_by_federation(rig, tmp_path):
    (home := tmp_path / "partner").mkdir()
    config = CONFIG + '[identity]\ntrust_domain = "partner.example"'
    async with Kernel(home) as kernel, served(World(kernel, rig.world.folder), config) as partner:
        theirs = await partner.svid(audience=rig.url)
        assert code_of(await rig.attest(token=theirs)) == "workload.unattested"
        await rig.world.apply(
            CONFIG + 'attestors = [{ spiffe = "spiffe://partner.example/agent/bot" }]\n'
            f'[identity.federation."partner.example"]\nurl = "{partner.url}/identity/bundle"'
        )
        assert code_of(await rig.exchange(theirs)) == "workload.svid"
        ours = given(await rig.attest(token=theirs))["svid"]
        assert await rig.call(given(await rig.exchange(ours))["access_token"]) == "ran"
        assert await rig.call(await partner.credential()) == "credential.invalid"

        await partner.world.broker.revoke(TENANT, "key", jwt.get_unverified_header(theirs)["kid"])
        rig.world.advance(61)
        assert code_of(await rig.attest(token=theirs)) == "workload.token"


async def test_the_workload_socket_attests_by_the_user_id_that_linux_states(rig, tmp_path):
    async def ask(line):
        reader, writer = await asyncio.open_unix_connection(path)
        writer.write(line + b"\n")
        answer = json.loads(await reader.readline())
        writer.close()
        return answer

    path, line = str(tmp_path / "w"), b'{"workload": "agent/bot", "uid": %d}' % (os.getuid() + 1)
    async with workload_socket(rig.world.kernel.part(identities), rig.served.gate, path):
        await rig.world.apply(f"{CONFIG}attestors = [{{ uid = {os.getuid() + 1} }}]")
        assert (await ask(line))["code"] == "workload.unattested"
        assert code_of(await rig.attest(uid=os.getuid() + 1)) == "workload.unattested"
        await rig.world.apply(f"{CONFIG}attestors = [{{ uid = {os.getuid()} }}]")
        assert given(await rig.exchange((await ask(line))["svid"]))["task"]
        assert (await ask(b"\xff{"))["code"] == "request.malformed"
    assert not os.path.exists(path)


async def test_a_token_does_not_choose_its_algorithm(rig):
    good = await rig.svid()
    header, claims = jwt.get_unverified_header(good), good.split(".")[1]
    [public] = (await rig.http.get("/identity/bundle")).json()["keys"]
    for alg in ("none", "HS256", "ES384", "RS256", ["ES256"], None):
        head = base64url_encode(json.dumps(header | {"alg": alg}).encode()).decode()
        mac = hmac.digest(json.dumps(public).encode(), f"{head}.{claims}".encode(), "sha256")
        for signature in ("", base64url_encode(mac).decode(), good.split(".")[2]):
            assert code_of(await rig.exchange(f"{head}.{claims}.{signature}")) == "workload.svid"
    assert given(await rig.exchange(good))["task"]


async def test_an_svid_ends_with_its_audience_its_time_its_key_and_its_agent(rig):
    assert code_of(await rig.exchange(await rig.svid(audience="ledger"))) == "workload.svid"
    assert code_of(await rig.exchange(await rig.svid("server/notes"))) == "agent.unknown"
    svid = await rig.svid()
    rig.world.advance(301)
    assert code_of(await rig.exchange(svid)) == "workload.svid"
    svid = await rig.svid()
    await rig.world.broker.revoke(TENANT, "key", jwt.get_unverified_header(svid)["kid"])
    assert code_of(await rig.exchange(svid)) == "workload.svid"
    svid, token = await rig.svid(), await rig.invite()
    await rig.world.broker.revoke(TENANT, "agent", "bot")
    assert code_of(await rig.exchange(svid)) == "revoked.agent"
    assert code_of(await rig.attest(join_token=token)) == "revoked.agent"


async def test_a_revoked_bundle_vouches_for_no_workload(rig):
    token = await rig.invite()
    bundle = await rig.world.kernel.bundles.current(TENANT)
    await rig.world.broker.revoke(TENANT, "key", bundle.key)
    assert code_of(await rig.attest(join_token=token)) == "revoked.key"
