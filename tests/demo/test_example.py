"""The invoice example, with what can go wrong around its one good path."""

import asyncio
import re

import pytest

from narrows.app.approvals import approvals
from narrows.app.operations.apply import apply_file
from narrows.demo import stage as staging
from tests.resource.rig import code, eventually

CHANGED = {"vendor": "v-123", "invoice": "8841", "amount": "48200 USD", "account": "GB33 X"}
ROUTINE = {"vendor": "v-207", "invoice": "1", "amount": "5 USD", "account": "NL91ABNA0417164300"}


@pytest.fixture
async def stage(tmp_path):
    async with staging.stage(tmp_path) as stage:
        for person in ("dana", "tom"):
            await stage.enrol(person)
        yield stage


async def caller(stage, grant):
    task = await stage.kernel.broker.start(stage.tenant, grant, "agent", "dana")

    async def call(tool, arguments, forward=None):
        reply = await stage.kernel.point.call(task, f"pay.{tool}", arguments, forward, wait=False)
        await asyncio.sleep(0)
        return reply.data

    return call


async def open_request(stage):
    async def look():
        cases = await approvals(stage.kernel).cases(stage.tenant)
        return [case.intent.id for case in cases if case.state == "open"]

    return (await eventually(look))[0]


async def confirmed_and_approved(stage):
    call = await caller(stage, "invoices")
    assert await code(call("create_draft", CHANGED)) == "needs.endorse"
    (await stage.office.ringing.get())[1].set_result(True)
    await stage.approve(await open_request(stage), "dana")
    return call


async def test_a_record_that_changes_after_the_attestation_voids_it_and_the_approval(stage):
    call = await confirmed_and_approved(stage)
    stage.office.vendors["v-123"]["version"] += 1
    assert await code(call("create_draft", CHANGED)) == "needs.endorse"
    (case,) = await approvals(stage.kernel).cases(stage.tenant)
    assert (case.attestations, case.approvers, stage.payments.drafts) == ((), frozenset(), {})
    (await stage.office.ringing.get())[1].set_result(False)


async def test_a_record_that_changes_while_the_call_travels_is_caught_by_the_api(stage):
    async def late(cleared):
        stage.office.vendors["v-123"]["version"] += 1
        return await stage.kernel.point.forward(cleared)

    answer = await (await confirmed_and_approved(stage))("create_draft", CHANGED, late)
    assert (answer["status"], stage.payments.drafts) == (409, {})


async def test_the_api_keeps_its_own_rules_when_the_kernels_config_drops_them(stage):
    config = stage.project / "narrows.toml"
    config.write_text(re.sub(r"(?m)^(tenant|required_for) = .*", "", config.read_text()))
    await apply_file(stage.kernel, config, stage.tenant)
    agent, desk = await caller(stage, "invoices"), await caller(stage, "releases")
    draft = await agent("create_draft", ROUTINE)
    release = {"draft": draft["id"], "version": draft["version"]}
    for call, tool, arguments in (
        (desk, "release_payment", release),
        (agent, "create_draft", CHANGED),
    ):
        await code(call(tool, arguments))
        await stage.approve(await open_request(stage), "dana")
        assert (await call(tool, arguments))["status"] == 403
    assert [draft.state for draft in stage.payments.drafts.values()] == ["draft"]


def test_the_demo_tells_all_twelve_steps_and_explain_walks_from_the_email_to_the_release(project):
    told = project.narrows("demo", "--keep", "kept").stdout
    steps = [int(n) for n in re.findall(r"(?m)^ ?(\d+)\. ", told)]
    assert steps == [*range(1, 7), *range(6, 13)]
    for said in ("scripted", "[attestation.denied]", "released by dana and tom", ": cancelled"):
        assert said in told
    assert not project.home.exists()

    project.env["NARROWS_HOME"] = str(project.folder / "kept/home")
    story = project.json("explain", "msg-8841", "--config", "kept/invoices/narrows.toml")
    walked = iter((r["kind"], r.get("action"), r.get("outcome")) for r in story)
    for stop in (
        ("decision", "mail.read", "allow"),
        ("decision", "narrows.extract", "allow"),
        ("attestation", "pay.create_draft", "confirmed"),
        ("decision", "pay.create_draft", "allow"),
        ("decision", "pay.release_payment", "allow"),
        ("outcome", "pay.release_payment", "done"),
    ):
        assert stop in walked
    assert "Name a new folder" in project.narrows("demo", "--keep", "kept", check=False).stderr


def test_an_operator_gives_and_takes_a_resources_credential(project):
    project.apply("""
        [servers.pay]
        url = "https://pay.example.com"
        protocol = "http"
        audience = "payments-api"
        tools.draft.route = "POST /drafts"
    """)
    lines = project.narrows("resource", "add", "pay").stdout.splitlines()
    assert [line.split("=")[0] for line in lines] == [
        "NARROWS_ISSUER",
        "NARROWS_RESOURCE_CREDENTIAL",
    ]
    assert project.json("resource", "remove", "pay") == [{"removed": 1}]
    assert "audience" in project.narrows("resource", "add", "mail", check=False).stderr
