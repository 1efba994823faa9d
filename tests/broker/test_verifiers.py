# ruff: noqa: F811
import asyncio

import msgspec
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from narrows.app import facts
from narrows.audit import reader
from narrows.resource import Question, Verifier
from tests.resource.rig import closed_port, code, eventually, rig  # noqa: F401
from tests.world import TENANT

CONFIG = """
[servers.pay]
url = "https://pay.example.com"
protocol = "http"
audience = "api"
tools.send = { route = "POST /send", args = { note = "content" } }
[grants.default.allow]
"pay.send" = {}
[policies]
tenant = "rules.cedar"
[verifiers.desk]
"""
RULES = """
permit (principal, action, resource);
@obligation("attestation:desk") forbid (principal, action, resource);
"""


class Desk:
    """`answers` are given in turn. The last is given from then on."""

    def __init__(self, folder):
        self.verifier, self.asked = Verifier("desk", folder / "desk.pem"), 0
        self.answers = [self.yes]

    def yes(self, question):
        return JSONResponse(self.verifier.attest(question, confirmed=True))

    async def serve(self, request):
        if request.method == "GET":
            return JSONResponse(self.verifier.keys())
        self.asked += 1
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        return answer(Question.read(await request.body()))


@pytest.fixture
async def desk(rig, tmp_path):
    desk = Desk(tmp_path)
    (rig.world.folder / "rules.cedar").write_text(RULES)
    url = await rig.serve(Starlette(routes=[Route("/", desk.serve, methods=["GET", "POST"])]))
    await rig.apply(f'{CONFIG}url = "{url}/"')
    return desk


async def attested(rig):
    return await eventually(lambda: rig.kernel.store.one("SELECT intent FROM attestations"))


async def alerts(rig):
    found = await reader.search(rig.kernel.store, TENANT)
    return [record.code for record in found.records if record.kind == "alert"]


async def test_a_verifier_that_is_down_or_busy_is_asked_until_it_answers(rig, desk):
    desk.answers = [lambda _: Response(None, 503), lambda _: Response(None, 202), desk.yes]
    assert await code(rig.artifact("pay.send")) == "needs.attest"
    await attested(rig)
    call = await (await rig.guard()).averify(await rig.artifact("pay.send"), "send", {})
    call.require_attested("desk")
    assert (desk.asked, await alerts(rig)) == (3, ["verifier.failed"])
    story = await reader.story(rig.kernel.store, TENANT, call.hash)
    assert ("attestation", "confirmed") in [(record.kind, record.outcome) for record in story]


async def test_a_negative_attestation_ends_the_waiting_call_and_its_repeats(rig, desk):
    desk.answers = [lambda q: JSONResponse(desk.verifier.attest(q, confirmed=False)), desk.yes]
    assert await code(rig.kernel.point.call(rig.task, "pay.send", {})) == "attestation.denied"
    assert (await code(rig.artifact("pay.send")), desk.asked) == ("attestation.denied", 1)


@pytest.mark.parametrize("fault", ["key", "name", "request"])
async def test_only_the_pinned_verifiers_word_on_this_request_counts(rig, desk, tmp_path, fault):
    def answer(question):
        name, key = "other" if fault == "name" else "desk", "new" if fault == "key" else "desk"
        if fault == "request":
            other = msgspec.structs.replace(question.request, arguments={"note": "other"})
            question = msgspec.structs.replace(question, request=other)
        return JSONResponse(
            Verifier(name, tmp_path / f"{key}.pem").attest(question, confirmed=True)
        )

    desk.answers = [answer]
    await code(rig.artifact("pay.send"))
    (alert,) = await eventually(lambda: alerts(rig))
    assert alert in ("signature.invalid", "attestation.invalid")
    assert await code(rig.artifact("pay.send")) == "needs.attest"


async def test_asking_ends_with_the_request(rig, desk):
    desk.answers = [lambda _: Response(None, 202)]
    await code(rig.artifact("pay.send"))
    (asking,) = rig.kernel.part(facts.verifiers).asking.values()
    rig.world.advance(901)
    await asyncio.wait_for(asking, 30)
    assert not rig.kernel.part(facts.verifiers).asking


async def test_a_kernel_that_starts_asks_about_what_still_waits(rig, desk):
    desk.answers = [lambda _: Response(None, 202)]
    await code(rig.artifact("pay.send"))
    await rig.kernel.part(facts.verifiers).close()
    desk.answers = [desk.yes]
    facts.wire(rig.kernel)
    await attested(rig)
    assert await rig.artifact("pay.send")


async def test_apply_refuses_a_verifier_whose_key_it_cannot_pin(rig, desk):
    config = f'{CONFIG}url = "http://127.0.0.1:{closed_port()}/"\n'
    assert await code(rig.apply(config)) == "verifier.key"
    assert await code(rig.apply(config + 'key = { kty = "oct", k = "AA" }')) == "verifier.key"
