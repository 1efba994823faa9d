import asyncio

import pytest
from msgspec import structs

from narrows.audit import reader
from narrows.broker.approvals.ceremony import SECONDS, Proof
from narrows.broker.approvals.terminal import TerminalKey
from narrows.contract.needs import Need
from narrows.contract.refusal import Refused
from tests.broker.approvals.office import INVOICE, MAIL, NEW, RELEASE, SMALL, refusal_of
from tests.world import TENANT

ENDORSE_CEO = Need("endorse", "mail.send.to", "ceo@example.com")


async def test_a_waiting_call_goes_on_when_it_is_approved(office):
    call, id = await office.waiting()
    assert office.calls == []
    assert await office.approve(id, "dana") is None
    await asyncio.wait_for(call, 60)  # half of what it would wait by itself
    assert office.calls == [("pay.create_draft", INVOICE)]


async def test_a_waiting_call_ends_when_it_is_rejected(office):
    call, id = await office.waiting()
    proof = await office.prove(id, "dana")
    await office.service.reject(TENANT, id, "dana")
    assert (await refusal_of(asyncio.wait_for(call, 60))).code == "approval.rejected"
    assert (await refusal_of(office.service.finish(TENANT, proof))).code == "approval.gone"
    assert (await refusal_of(office.call())).code == "approval.rejected"
    assert office.calls == []


async def test_an_approval_runs_one_call_and_cannot_be_replayed(office):
    first = await office.ask()
    await office.service.finish(TENANT, proof := await office.prove(first, "dana"))
    await office.call()
    second = await office.ask()
    assert (await refusal_of(office.service.finish(TENANT, proof))).code == "ceremony.unknown"
    fresh = await office.service.begin(TENANT, second, "dana")
    moved = structs.replace(proof, ceremony=fresh.id)
    assert (await refusal_of(office.service.finish(TENANT, moved))).code == "ceremony.invalid"
    assert await office.ask() == second != first
    assert len(office.calls) == 1


async def test_the_signature_covers_every_field_of_the_ceremony(office):
    id = await office.ask()
    changes = {"id": "c-1", "purpose": "sign-in", "tenant": "other", "person": "eve"}
    changes |= {"pending": "0", "request": "0", "needs": (), "expires": 1.0, "nonce": "0"}
    for name, value in changes.items():
        ceremony = await office.service.begin(TENANT, id, "dana")
        signed = office.keys["dana"].prove(structs.replace(ceremony, **{name: value}))
        proof = structs.replace(signed, ceremony=ceremony.id)
        assert (await refusal_of(office.service.finish(TENANT, proof))).code == "ceremony.invalid"
    assert {*changes, "format"} == set(ceremony.__struct_fields__)
    assert await office.ask() == id


async def test_nothing_is_approved_without_a_ceremony_signed_by_its_person(office):
    id, dana, finish = await office.ask(), office.keys["dana"], office.service.finish
    forgeries = [
        lambda ceremony: Proof(ceremony.id, dana.prove(ceremony).key),
        lambda ceremony: structs.replace(dana.prove(ceremony), ceremony=id),
        lambda ceremony: structs.replace(dana.prove(ceremony), signature="not hex"),
        office.keys["eve"].prove,
        TerminalKey().prove,
    ]
    for forge in forgeries:
        proof = forge(await office.service.begin(TENANT, id, "dana"))
        assert (await refusal_of(finish(TENANT, proof))).code.startswith("ceremony.")
    signing_in = await office.service.ceremonies.open("sign-in", TENANT, "dana", id)
    assert (await refusal_of(finish(TENANT, dana.prove(signing_in)))).code == "ceremony.unknown"
    assert await office.ask() == id


async def test_a_ceremony_expires_and_so_does_an_approval(office):
    id = await office.ask()
    proof = await office.prove(id, "dana")
    office.world.advance(SECONDS)
    assert (await refusal_of(office.service.finish(TENANT, proof))).code == "ceremony.expired"
    await office.approve(id, "dana")
    office.world.advance(900)
    assert await office.ask() != id


async def test_a_request_that_nobody_answers_expires_on_time(office):
    id = await office.ask()
    office.world.advance(600)
    assert len(await office.service.cases(TENANT)) == 1
    office.world.advance(300)
    assert not await office.service.cases(TENANT)
    assert (await refusal_of(office.approve(id, "dana"))).code == "approval.gone"
    assert office.calls == []


async def test_racing_retries_of_one_approval_have_one_effect(office):
    await office.approve(await office.ask(), "dana")

    async def slowly(cleared):
        await asyncio.sleep(0)

    office.world.servers.answers["pay.create_draft"] = slowly
    await asyncio.gather(*(office.call() for _ in range(20)), return_exceptions=True)
    assert len(office.calls) == 1


async def test_of_racing_answers_by_one_person_one_counts(office):
    id = await office.ask("pay.release", RELEASE)
    proofs = [await office.prove(id, "tom") for _ in range(3)]
    answers = [office.service.finish(TENANT, proof) for proof in proofs * 2]
    results = await asyncio.gather(*answers, return_exceptions=True)
    assert sum(not isinstance(result, Refused) for result in results) == 1
    assert await office.approvers(id) == ["tom"]
    assert await office.ask("pay.release", RELEASE) == id


@pytest.mark.parametrize(
    "change", [{"amount": "48200.01 USD"}, {"account": "FR7630006000011234567890189"}, {"memo": ""}]
)
async def test_an_argument_changed_after_approval_asks_again(office, change):
    await office.approve(id := await office.ask(), "dana")
    assert await office.ask(arguments=INVOICE | change) != id


async def test_an_approval_is_for_its_own_task_and_its_own_records(office):
    await office.approve(id := await office.ask(), "dana")
    assert await office.ask(task=await office.world.task(principal="dana")) != id
    office.set_vendor("FR7630006000011234567890189", 18)
    assert await office.ask() != id


async def test_an_approver_of_the_wrong_label_or_amount_is_told_why(office):
    refusal = await refusal_of(office.approve(id := await office.ask(), "mia"))
    assert "mia may not" in refusal.reason and "endorse vendors.account" in refusal.reason
    assert refusal.remedy == "Ask dana."
    assert (await refusal_of(office.approve(id, "eve"))).code == "approval.authority"
    assert await office.ask() == id
    await office.approve(await office.ask(arguments=SMALL), "eve")
    await office.call(arguments=SMALL)
    assert office.calls == [("pay.create_draft", SMALL)]


async def test_one_authority_does_not_stand_in_for_another(office):
    await office.call("mail.read", {"id": "m-1"})
    id = await office.ask("mail.send", MAIL)
    assert "declassify finance" in (await refusal_of(office.approve(id, "hal"))).reason
    left = await office.approve(id, "mia")
    assert left.unmet == {Need("declassify", "finance", "email:ceo@example.com")}
    assert await office.ask("mail.send", MAIL) == id
    await office.approve(id, "dana")
    await office.call("mail.send", MAIL)
    assert office.calls[-1] == ("mail.send", MAIL)


async def test_a_person_of_another_tenant_approves_nothing(office):
    service, id, namesake = office.service, await office.ask(), TerminalKey()
    await office.kernel.publish(office.bundle("other"))
    await service.approvers.add_terminal("other", "dana", namesake.public)
    assert await service.cases("other") == []
    for attempt in (service.begin("other", id, "dana"), service.reject("other", id, "dana")):
        assert (await refusal_of(attempt)).code == "approval.gone"
    for tenant in (TENANT, "other"):
        proof = namesake.prove(await service.begin(TENANT, id, "dana"))
        assert (await refusal_of(service.finish(tenant, proof))).code.startswith("ceremony.")
    assert await office.ask() == id


@pytest.mark.parametrize("order", [("dana", "tom"), ("tom", "dana")])
async def test_a_second_approver_is_a_different_person(office, order):
    first, second = order
    await office.approve(id := await office.ask("pay.release", RELEASE), first)
    office.keys[first] = spare = TerminalKey()
    await office.service.approvers.add_terminal(TENANT, first, spare.public)
    assert (await refusal_of(office.approve(id, first))).code == "approval.twice"
    again = office.service.approvers.add_terminal(TENANT, second, spare.public)
    assert (await refusal_of(again)).code == "key.enrolled"
    assert await office.ask("pay.release", RELEASE) == id
    await office.approve(id, second)
    await office.call("pay.release", RELEASE)
    assert office.calls == [("pay.release", RELEASE)]


async def test_approval_waits_for_the_verifier_and_cannot_overrule_it(office):
    await office.open(verified=True)
    id, other = await office.ask(), await office.ask(arguments=INVOICE | {"memo": "again"})
    for_task = Need("endorse", "vendors.account", NEW)
    await office.attest(other, confirmed=False)
    for request, code in ((id, "approval.early"), (other, "attestation.denied")):
        assert (await refusal_of(office.approve(request, "dana"))).code == code
        assert (await refusal_of(office.approve(request, "dana", for_task))).code == code
    await office.attest(id)
    await office.approve(id, "dana")
    await office.call()
    assert office.calls == [("pay.create_draft", INVOICE)]


@pytest.mark.parametrize("event", ["apply", "stop", "remove"])
async def test_unused_approvals_and_open_ceremonies_are_voided_by(office, event):
    await office.approve(await office.ask(), "dana")
    proof = await office.prove(await office.ask(arguments=SMALL), "dana")
    if event == "apply":
        await office.kernel.publish(office.bundle())
    elif event == "stop":
        await office.kernel.stop()
        await office.kernel.resume()
    else:
        await office.service.approvers.remove(TENANT, "dana")
    await refusal_of(office.service.finish(TENANT, proof))
    await office.ask()
    await office.ask(arguments=SMALL)


async def test_a_revoked_task_leaves_nothing_to_approve(office):
    id = await office.ask()
    await office.kernel.broker.revoke(TENANT, "task", office.task.id)
    assert (await refusal_of(office.approve(id, "dana"))).code == "approval.gone"


async def test_an_endorsement_lasts_for_the_task_only_by_a_ceremony_of_its_own(office):
    await office.approve(await office.ask("mail.send", MAIL), "mia")
    await office.call("mail.send", MAIL)
    call, id = await office.waiting("mail.send", MAIL)
    assert (await refusal_of(office.approve(id, "dana", ENDORSE_CEO))).code == "approval.authority"
    once = await office.service.begin(TENANT, id, "mia")
    lasting = await office.service.begin(TENANT, id, "mia", ENDORSE_CEO)
    assert once.request != lasting.request
    await office.service.finish(TENANT, office.keys["mia"].prove(lasting))
    await asyncio.wait_for(call, 60)
    await office.call("mail.send", MAIL | {"body": "More"})
    assert len(office.calls) == 3
    await office.ask("mail.send", MAIL | {"to": "cfo@example.com"})
    await office.ask("mail.send", MAIL, await office.world.task())
    await office.service.approvers.remove(TENANT, "mia")
    await office.ask("mail.send", MAIL | {"body": "After"})


async def test_only_what_was_asked_for_can_be_given_for_the_task(office):
    id = await office.ask()
    for need in (Need("approve", "pay.create_draft", "asks"), Need("endorse", "vendors.account")):
        assert (await refusal_of(office.approve(id, "dana", need))).code == "approval.for_task"
    await office.approve(id, "dana", Need("endorse", "vendors.account", NEW))
    assert await office.ask() == id  # the payment itself is still to be approved


async def test_a_request_that_the_task_no_longer_has_to_ask_leaves_the_inbox(office):
    id = await office.ask("wiki.touch", {"page": "home"})
    await office.approve(id, "mia", Need("endorse", "mail.touch.page", "home"))
    assert await office.service.cases(TENANT) == []
    assert await office.call("wiki.touch", {"page": "home"}) == "ok"


async def test_the_story_of_a_call_says_who_approved_it_and_how(office):
    await office.approve(id := await office.ask(), "dana")
    await office.call()
    await office.kernel.log.flush()
    story = await reader.story(office.kernel.store, TENANT, id)
    assert [record.outcome for record in story] == ["escalate", "approved", "allow", "done"]
    _, approved, allowed, _ = story
    assert (approved.detail["person"], approved.detail["method"]) == ("dana", "terminal")
    assert allowed.detail["approvals"] == [approved.detail["approval"]]


async def test_an_approval_that_cannot_be_logged_does_not_count(office):
    proof = await office.prove(id := await office.ask(), "dana")
    await office.kernel.store.one("ALTER TABLE log RENAME TO lost")
    assert (await refusal_of(office.service.finish(TENANT, proof))).code == "store.unavailable"
    await office.kernel.store.one("ALTER TABLE lost RENAME TO log")
    assert await office.ask() == id


async def test_removing_a_person_cancels_a_link_that_they_have_not_used(office):
    passes, approvers = office.service.passes, office.service.approvers
    await approvers.remove(TENANT, "hal")
    secret = await passes.issue("enrol", TENANT, "hal")
    assert await approvers.remove(TENANT, "hal") == []
    assert (await refusal_of(passes.holder("enrol", TENANT, secret))).code == "pass.enrol"
    assert (await refusal_of(approvers.remove(TENANT, "hal"))).code == "key.unknown"
