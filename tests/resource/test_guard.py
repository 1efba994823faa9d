# ruff: noqa: F811
import asyncio
import subprocess
import sys

import aiohttp
import msgspec
import pytest
from joserfc.jwk import ECKey

from narrows.app import resource_api
from narrows.app.operations.apply import apply_file
from narrows.contract.artifact import Artifact
from narrows.contract.signed import LocalSigner, key_set, verify
from narrows.resource import Guard, Refused
from tests.resource.rig import closed_port, code, rig  # noqa: F401
from tests.world import TENANT

CONFIG = """
[servers.api]
url = "https://api.example.com"
protocol = "http"
audience = "api"
tools.look = { risk = "R1", route = "GET /things/{id}", args = { id = "content" } }
tools.ping = { risk = "R0", route = "GET /ping" }
tools.pay = { risk = "R2", route = "POST /pay", args = { note = "content" } }
tools.bill = { risk = "R1", route = "POST /bill", args = { vendor = { in = "vendors" } } }

[records.vendors]
file = "vendors.csv"

[grants.default.allow]
"api.*" = {}
"api.bill" = { vendor = { in = "vendors" } }
"""


@pytest.fixture(autouse=True)
async def applied(rig):
    (rig.world.folder / "vendors.csv").write_text("id,version\nv-1,17\n")
    await rig.apply(CONFIG)


async def test_the_allowed_call_is_accepted_from_a_loop_and_from_a_thread(rig):
    guard, artifact = await rig.guard(), await rig.artifact("api.look", id="7")
    threaded = await asyncio.to_thread(guard.verify, artifact, "look", {"id": "7"})
    assert threaded == await guard.averify(artifact, "look", {"id": "7"})
    assert (threaded.args, threaded.task, threaded.actor) == ({"id": "7"}, rig.task.id, "agent")


async def test_an_artifact_is_good_for_one_request_action_and_audience(rig):
    guard, other = await rig.guard(), await rig.guard("other")
    artifact = await rig.artifact("api.pay", note="rent")
    assert await code(guard.averify(None, "pay", {"note": "rent"})) == "artifact.missing"
    assert await code(guard.averify(artifact, "pay", {"note": "yacht"})) == "artifact.request"
    assert (
        await code(guard.averify(artifact, "pay", {"note": "rent", "x": 1})) == "artifact.request"
    )
    assert await code(guard.averify(artifact, "look", {"note": "rent"})) == "artifact.scope"
    assert await code(other.averify(artifact, "pay", {"note": "rent"})) == "artifact.audience"
    assert await guard.averify(artifact, "pay", {"note": "rent"})  # none of those spent it


@pytest.mark.parametrize("junk", ["x", "a.b.c", "e30.e30.", "é.é.é", "W10.e30.AA", "MQ.e30.AA"])
async def test_what_is_no_token_is_refused(rig, junk):
    assert await code((await rig.guard()).averify(junk, "ping", {})) == "signature.invalid"


async def test_only_this_tenants_key_signs_an_artifact(rig):
    raw = await rig.artifact("api.ping")
    claims, _ = verify(raw, "at+jwt", key_set(await rig.kernel.broker.keys(TENANT)), Artifact)
    copy = LocalSigner(ECKey.generate_key("P-256")).sign("at+jwt", claims)
    assert await code((await rig.guard()).averify(copy, "ping", {})) == "signature.invalid"
    await apply_file(rig.kernel, rig.world.folder / "narrows.toml", "neighbour")
    neighbour = await rig.guard(tenant="neighbour")
    assert await code(neighbour.averify(raw, "ping", {})) == "signature.invalid"


async def test_an_attestation_counts_only_under_a_pinned_key(rig):
    signer = await rig.kernel.broker.keyring.signer(TENANT)
    raw = await rig.artifact("api.ping")
    claims, _ = verify(raw, "at+jwt", key_set([signer.public]), Artifact)
    said = LocalSigner(ECKey.generate_key("P-256")).sign("narrows-attestation+jws", {})
    detail = msgspec.structs.replace(claims.detail, attestations=(said,))
    raw = signer.sign("at+jwt", msgspec.structs.replace(claims, authorization_details=(detail,)))
    assert await code((await rig.guard()).averify(raw, "ping", {})) == "signature.invalid"


async def test_of_two_replicas_only_one_gets_an_r2_artifact(rig):
    replicas, artifact = [await rig.guard(), await rig.guard()], await rig.artifact("api.pay")
    tries = [each.averify(artifact, "pay", {}) for each in replicas * 3]
    ends = await asyncio.gather(*tries, return_exceptions=True)
    assert sorted(getattr(end, "code", "ok") for end in ends) == ["artifact.spent"] * 5 + ["ok"]


async def test_a_revocation_stops_r2_at_once_and_r1_with_the_next_lease(rig):
    guard = await rig.guard()
    await guard.averify(await rig.artifact("api.ping"), "ping", {})
    rig.world.advance(50)
    look, pay = await rig.artifact("api.look", id="7"), await rig.artifact("api.pay")
    await rig.kernel.broker.revoke(TENANT, "task", rig.task.id)
    assert await code(guard.averify(pay, "pay", {})) == "revoked.task"
    rig.world.advance(11)
    assert await code(guard.averify(look, "look", {"id": "7"})) == "revoked.task"


async def test_an_artifact_expires(rig):
    artifact = await rig.artifact("api.ping")
    rig.world.advance(66)
    assert await code((await rig.guard()).averify(artifact, "ping", {})) == "artifact.expired"


async def test_a_resource_that_is_cut_off_follows_the_failure_table(rig):
    guard = await rig.guard()
    await guard.averify(await rig.artifact("api.ping"), "ping", {})
    await resource_api.dismiss(rig.kernel, TENANT, "api")

    async def runs():
        found = []
        for tool, arguments in ("ping", {}), ("look", {"id": "7"}), ("pay", {}):
            try:
                await guard.averify(await rig.artifact(f"api.{tool}", **arguments), tool, arguments)
                found.append(tool)
            except Refused:
                continue
        return found

    assert await runs() == ["ping", "look"]
    rig.world.advance(61)
    assert await runs() == ["ping"]
    rig.world.advance(30)
    assert await runs() == []


async def test_a_new_key_is_fetched_when_an_artifact_needs_it(rig):
    guard = await rig.guard()
    await guard.averify(await rig.artifact("api.ping"), "ping", {})
    await rig.kernel.broker.keyring.rotate(TENANT)
    assert await guard.averify(await rig.artifact("api.ping"), "ping", {})


async def test_the_record_version_is_the_one_that_was_decided_on(rig):
    artifact = await rig.artifact("api.bill", vendor="v-1")
    call = await (await rig.guard()).averify(artifact, "bill", {"vendor": "v-1"})
    call.require_current("vendors", 17)
    for check, expected in (
        (lambda: call.require_current("vendors", 18), "records.stale"),
        (lambda: call.require_current("vendors", None), "records.stale"),
        (lambda: call.require_current("vendors", 17, key="v-2"), "records.unbound"),
        (lambda: call.require_current("owners", 17), "records.unbound"),
        (lambda: call.require_attested("callback"), "attestation.missing"),
    ):
        with pytest.raises(Refused) as caught:
            check()
        assert caught.value.code == expected


async def test_the_kernel_answers_only_a_resource_and_only_about_its_own_artifacts(rig):
    issuer, artifact = await resource_api.issuer(rig.kernel, TENANT), await rig.artifact("api.pay")
    of_task = await rig.kernel.broker.credentials.issue(rig.task)
    of_other = await resource_api.enrol(rig.kernel, TENANT, "other")

    async def status(what, credential, **options):
        url, headers = f"{issuer}/resource/v1/{what}", {"Authorization": f"Bearer {credential}"}
        async with aiohttp.request("POST", url, headers=headers, **options) as reply:
            return reply.status

    for what in ("lease", "keys", "redeem"):
        assert [await status(what, each, json={}) for each in ("", of_task)] == [401, 401]
    assert await status("redeem", of_other, json={"artifact": artifact}) == 403
    assert await status("lease", of_other, data=b"{") == 400
    assert await (await rig.guard()).averify(artifact, "pay", {})


async def test_a_guard_with_no_kernel_or_no_setup_says_so(rig, monkeypatch):
    monkeypatch.delenv("NARROWS_RESOURCE_CREDENTIAL", raising=False)
    with pytest.raises(Refused, match="narrows resource add"):
        Guard("https://narrows.example.com", audience="api")
    monkeypatch.setenv("NARROWS_RESOURCE_CREDENTIAL", "narrows_resource_test_00")
    with pytest.raises(Refused, match="neither HTTPS nor local"):
        Guard("http://narrows.example.com", audience="api")
    monkeypatch.setenv("NARROWS_ISSUER", f"http://127.0.0.1:{closed_port()}")
    async with (guard := Guard(audience="api")).lifespan():
        artifact = await rig.artifact("api.ping")
        assert await code(guard.averify(artifact, "ping", {})) == "kernel.lease_expired"


def test_the_sdk_loads_no_store_no_cedar_and_no_framework():
    script = "import sys, narrows.resource; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"narrows.store", "apsw", "cedarpy", "starlette", "mcp"} & set(loaded)
