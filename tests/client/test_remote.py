"""Against `narrows serve`, as a registered agent."""

import os
from types import SimpleNamespace

import pytest
from joserfc.jwk import ECKey

from narrows.adapters.oauth.local import workload_socket
from narrows.app.identity import identities
from narrows.app.operations import client as local
from narrows.client import Client, Denied, Pending
from narrows.verify.fleet import Fleet
from tests.adapters.oauth.rig import CONFIG, Key, openid_provider, served, trusting
from tests.world import TENANT

provider = pytest.fixture(scope="module")(openid_provider)


async def settings(rig, **more):
    rig.world.point.upstreams["mcp"] = rig.world.servers
    return {
        "NARROWS_URL": rig.url,
        "NARROWS_AGENT": "bot",
        "NARROWS_JOIN_TOKEN": await rig.invite(),
    } | more


async def test_an_agent_acts_for_the_person_whose_token_it_was_given(world, provider):
    async with served(world, CONFIG + trusting(provider)) as rig:
        tom = await rig.token_from(provider, "tom", "bot-app")
        async with Client(await settings(rig)) as kernel:
            for user, person in (tom, "tom"), (None, "dana"):
                async with kernel.task(user=user) as task:
                    assert (await task.describe())["principal"] == person
                    assert await (await task.delegate(["notes.ping"])).call("notes.ping") == "ok"
            with pytest.raises(Denied, match="may not have the grant books"):
                await kernel.task("books", user=tom).__aenter__()
            visit = SimpleNamespace(kernel=world.kernel, tenant=TENANT)
            here = await local.start(visit, "default", "bot", None, tom)
            assert (await (await kernel.adopt(here["credential"])).describe())["principal"] == "tom"


async def test_with_a_key_no_credential_of_the_tree_is_of_use_without_it(world, tmp_path):
    key, file = ECKey.generate_key("P-256"), tmp_path / "key.pem"
    file.write_bytes(key.as_pem(private=True))
    async with served(world, CONFIG + f'key = "{key.thumbprint()}"\n') as rig:
        with_key = Client(await settings(rig, NARROWS_KEY_FILE=str(file)))
        async with with_key as kernel, kernel.task() as task:
            for each in task, await task.delegate(["notes.ping"]):
                assert await each.call("notes.ping") == "ok"
                assert await rig.call(each.credential) == "dpop.required"


async def test_an_agent_attests_by_a_token_file_or_by_the_workload_socket(world, tmp_path):
    key, file, socket = Key(), tmp_path / "token", str(tmp_path / "w")
    config = (
        f'{CONFIG}attestors = [{{ issuer = "https://ci.example", subject = "job" }},'
        f' {{ uid = {os.getuid()} }}]\n[identity.issuers."https://ci.example"]\nkeys = [{key.toml}]'
    )
    async with (
        served(world, config) as rig,
        workload_socket(world.kernel.part(identities), rig.served.gate, socket),
    ):
        claims = {"iss": "https://ci.example", "sub": "job", "aud": rig.url, "exp": rig.now() + 600}
        file.write_text(key.sign(claims) + "\n")
        for way in {"NARROWS_TOKEN_FILE": str(file)}, {"NARROWS_WORKLOAD_SOCKET": socket}:
            client = Client({"NARROWS_URL": rig.url, "NARROWS_AGENT": "bot"} | way)
            async with client as kernel, kernel.task() as task:
                assert await task.call("notes.ping") == "ok"


@pytest.mark.parametrize(
    ("changed", "code"),
    [
        ({"NARROWS_URL": "http://narrows.example"}, "client.url"),
        ({"NARROWS_URL": "narrows.example"}, "client.url"),
        ({"NARROWS_AGENT": ""}, "client.agent"),
        ({"NARROWS_TOKEN_FILE": "/no/such/file"}, "client.agent"),
        ({"NARROWS_KEY_FILE": __file__}, "client.key"),
    ],
)
async def test_a_wrong_setting_is_named(world, changed, code):
    async with served(world) as rig:
        with pytest.raises(Denied) as raised:
            async with Client(await settings(rig) | changed) as kernel, kernel.task():
                pass
    assert raised.value.code == code


FLEET = """
[grants.default]
allow = { "narrows.delegate" = {} }
ask = { "narrows.reveal" = {} }

[agents.bot]
owner = "operator"
grants = ["default"]
unattended = true
"""


async def test_in_a_fleet_a_broker_issues_the_task_and_a_gateway_serves_it(tmp_path):
    async with Fleet(tmp_path) as fleet:
        await fleet.start(FLEET)
        [joined] = await fleet.brokers[0].ask("agent", "join", "bot")
        given = {
            "NARROWS_URL": fleet.issuer,
            "NARROWS_GATEWAY_URL": fleet.gateways[0].url,
            "NARROWS_AGENT": "bot",
            "NARROWS_JOIN_TOKEN": joined["join_token"],
        }
        async with Client(given) as kernel, kernel.task() as task:
            made = await task.call("narrows.delegate", allow=["narrows.reveal"], calls=5)
            async with await task.child(made["id"]) as child:
                with pytest.raises(Pending) as raised:
                    await child.call("narrows.reveal", value="x")
                await fleet.brokers[0].ask("reject", raised.value.pending)
                with pytest.raises(Denied, match="rejected"):
                    await raised.value.wait(60)
            assert (await task.describe())["state"] == "live"
