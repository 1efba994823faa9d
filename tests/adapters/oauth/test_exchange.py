"""From an agent and a person to a task, and from a task to a narrower one."""

import pytest

from tests.adapters.oauth.rig import CONFIG, Key, code_of, given, trusting
from tests.world import TENANT

OTHER = '[agents.other]\nowner = "tom"\ngrants = ["default"]\nclient_id = "other-app"\n'


async def introspect(rig, token):
    headers = {"Authorization": f"Bearer {await rig.svid('server/notes')}"}
    return given(await rig.http.post("/oauth/introspect", data={"token": token}, headers=headers))


async def for_person(rig, provider, person, client="bot-app", **form):
    token = await rig.token_from(provider, person, client)
    return await rig.exchange(token, await rig.svid(), **form)


@pytest.mark.both_stores
async def test_an_svid_and_a_persons_token_start_a_task_for_both(office, provider):
    issued = given(await for_person(office, provider, "tom"))
    assert await office.call(issued["access_token"]) == "ran"
    assert await office.call(issued["access_token"], "notes.wipe") != "ran"
    known = await introspect(office, issued["access_token"])
    assert (known["sub"], known["act"], known["scope"]) == ("tom", {"sub": "bot"}, "default")
    assert known["task"] == issued["task"]


async def test_a_grant_needs_an_agent_and_a_person_that_may_both_have_it(office, provider):
    assert given(await for_person(office, provider, "fay", scope="books"))["scope"] == "books"
    assert code_of(await for_person(office, provider, "dana", scope="books")) == "person.grant"
    assert code_of(await for_person(office, provider, "fay")) == "person.grant"
    assert code_of(await for_person(office, provider, "role:finance", scope="books"))
    assert code_of(await for_person(office, provider, "operator")) == "person.token"
    await office.world.apply(office.config.replace('["default", "books"]', '["default"]'))
    assert code_of(await for_person(office, provider, "fay", scope="books")) == "agent.grant"


async def test_an_agent_acts_with_no_person_only_if_it_is_unattended(rig, provider):
    assert (await introspect(rig, await rig.credential()))["sub"] == "dana"
    await rig.world.apply(CONFIG.replace("unattended = true", ""))
    assert code_of(await rig.exchange(await rig.svid())) == "person.missing"
    assert code_of(await for_person(rig, provider, "dana")) == "person.provider"


async def test_an_address_is_a_name_only_once_the_provider_has_verified_it(rig, provider):
    people = '[people."dana@example.com"]\n[people."tom@example.com"]\n'
    await rig.world.apply(CONFIG + people + trusting(provider) + 'name_claim = "email"')
    assert given(await for_person(rig, provider, "dana"))["task"]
    assert code_of(await for_person(rig, provider, "tom")) == "person.token"


async def test_a_token_that_an_agent_came_across_gives_it_nothing(office, provider):
    await office.world.apply(office.config + OTHER)
    for client in ("other-app", "narrows"):
        assert code_of(await for_person(office, provider, "dana", client)) == "person.token"
    dana = await office.token_from(provider, "dana", "bot-app")
    assert code_of(await office.exchange(dana)) == "workload.svid"
    assert await office.call(dana) == await office.call(await office.svid()) == "credential.invalid"

    bots, other = await office.credential(), await office.svid("agent/other")
    assert code_of(await office.narrow(bots, other, allow=["notes.ping"])) == "credential.agent"
    wiper = given(await for_person(office, provider, "fay", scope="books"))["access_token"]
    assert await office.call(bots, "notes.wipe", token=wiper) != "ran"


async def test_may_act_admits_the_agent_that_it_names_and_no_other(office, provider):
    await office.world.apply(f"{office.config}{OTHER}[people.ann]")
    token = await office.token_from(provider, "ann", "narrows")
    assert given(await office.exchange(token, await office.svid("agent/other")))["task"]
    assert code_of(await for_person(office, provider, "ann")) == "person.token"


async def test_the_tier_and_the_providers_roles_reach_policy(office, provider):
    (office.world.folder / "rules.cedar").write_text(
        "permit(principal, action, resource);"
        'forbid(principal, action == Action::"notes.ping", resource)'
        ' when { context.tier == "high" };'
        'forbid(principal in Role::"finance", action == Action::"notes.wipe", resource);'
    )
    config = office.config + '[policies]\ntenant = "rules.cedar"\n'
    await office.world.apply(config)
    credential = await office.credential()
    assert await office.call(credential) == "policy.forbid"
    await office.world.apply(config.replace("unattended", 'tier = "low"\nunattended'))
    assert await office.call(credential) == "ran"
    fay = given(await for_person(office, provider, "fay", scope="books"))["access_token"]
    child = given(await office.narrow(fay, allow=["notes.wipe"]))["access_token"]
    assert await office.call(fay, "notes.wipe") == "policy.forbid"
    assert await office.call(child, "notes.wipe") == "policy.forbid"


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("[agents.bot]", "[agents.renamed]", "agent.unknown"),
        ('["default", "books"]', '["books"]', "agent.grant"),
        ("[people.dana]", "", "person.grant"),
        ("unattended", f"key = {Key().toml}\nunattended", "dpop.required"),
    ],
    ids=["agent", "grant", "person", "key"],
)
async def test_a_change_to_the_registry_reaches_credentials_that_are_out(rig, old, new, code):
    parent = await rig.credential()
    child = given(await rig.narrow(parent, allow=["notes.ping"]))["access_token"]
    await rig.world.apply(CONFIG.replace(old, new))
    assert await rig.call(parent) == await rig.call(child) == code


async def test_a_child_gets_what_is_asked_and_pays_from_its_parent(rig):
    parent = await rig.credential()
    issued = given(await rig.narrow(parent, allow={"notes.edit": {"id": ["n-1"]}}, calls=3))
    child = issued["access_token"]
    assert issued["authorization_details"][0]["calls"] == 3
    assert await rig.call(child, "notes.edit", id="n-1") == "ran"
    assert await rig.call(child, "notes.edit", id="n-2") != "ran"
    assert await rig.call(child) != "ran"
    assert await rig.call(child, "notes.edit", id="n-1") == "budget.calls"
    assert code_of(await rig.narrow(parent, allow=["notes.ping"], calls=97)) == "budget.calls"


async def test_nothing_widens_a_child(rig):
    parent, ping = await rig.credential(resource=f"{rig.url}/api"), ["notes.ping"]
    for wish in (
        {"allow": ["notes.wipe"]},
        {"allow": ping, "calls": 101},
        {"allow": ping, "delegate": 2},
        {"allow": ping, "type": "payment"},
        {"allow": ping, "principal": "tom"},
        {"allow": ping, "resource": f"{rig.url}/mcp"},
    ):
        assert (await rig.narrow(parent, **wish)).status_code == 400, wish
    details = '[{"type": "narrows_task_v1", "allow": ["notes.ping"]}]'
    assert code_of(await rig.exchange(parent, authorization_details=details, scope="books"))
    assert code_of(await rig.exchange(parent)) == "details.invalid"
    assert len(await rig.world.broker.tasks.entries(TENANT)) == 1

    wide = given(await rig.narrow(parent, allow={"notes.edit": {"id": ["*"]}}, minutes=9999))
    assert await rig.call(wide["access_token"], "notes.edit", id="x-1") != "ran"
    assert wide["expires_in"] <= 600 * 60


async def test_one_hop_too_many_is_refused_and_a_further_hop_is_opted_into(rig):
    root, ping = await rig.credential(), ["notes.ping"]
    plain = given(await rig.narrow(root, allow=ping))["access_token"]
    assert code_of(await rig.narrow(plain, allow=ping)) == "delegation.depth"
    child = given(await rig.narrow(root, allow=ping, delegate=1))["access_token"]
    grandchild = given(await rig.narrow(child, allow=ping))["access_token"]
    assert await rig.call(grandchild) == "ran"
    assert code_of(await rig.narrow(grandchild, allow=ping)) == "delegation.depth"


@pytest.mark.both_stores
async def test_revoking_a_credential_takes_its_descendants_and_not_its_parent(rig):
    root, ping = await rig.credential(), ["notes.ping"]
    child = given(await rig.narrow(root, allow=ping, delegate=1))["access_token"]
    grandchild = given(await rig.narrow(child, allow=ping))["access_token"]
    for token in (child, child, "never a token"):
        assert given(await rig.post("/oauth/revoke", token=token)) == {}
    assert await rig.call(child) == "credential.invalid"
    assert await rig.call(grandchild) == "revoked.task"
    assert await introspect(rig, grandchild) == {"active": False}
    assert await rig.call(root) == "ran"


async def test_only_a_workload_may_introspect(rig):
    token = await rig.credential()
    for headers in ({}, {"Authorization": f"Bearer {token}"}):
        answer = await rig.http.post("/oauth/introspect", data={"token": token}, headers=headers)
        assert answer.status_code == 401
