"""A finance office on the real kernel: payments, mail, and people with different authority."""

import asyncio
import json
import re

import pytest
from joserfc.jwk import ECKey

from narrows.app import facts
from narrows.app.approvals import approvals
from narrows.broker import words
from narrows.broker.approvals.terminal import TerminalKey
from narrows.contract.bundle import Approvals, Bundle, DataClass, Layer, Person, Records, Verifier
from narrows.contract.constraint import ANYTHING, Option, Range
from narrows.contract.grant import Budget, Grant, Permit
from narrows.contract.manifest import Argument, Returns, Server, Tool
from narrows.contract.needs import Attestation
from narrows.contract.refusal import Escalated, Refused
from narrows.contract.signed import LocalSigner
from tests.world import TENANT

ON_RECORD, NEW = "DE89370400440532013000", "GB33BUKB20201555555555"
INVOICE = {"vendor": "v-123", "account": NEW, "amount": "48200 USD", "memo": "Invoice 8841"}
MAIL = {"to": "ceo@example.com", "body": "Hello"}
RELEASE = {"draft": "d-1"}
SMALL = {"vendor": "v-123", "account": ON_RECORD, "amount": "900 USD"}
TWO_PEOPLE = """
permit(principal, action, resource);
@obligation("second_approver:treasury")
forbid(principal, action == Action::"pay.release", resource);
"""


def up_to(dollars):
    return (Option(range=Range(0, dollars * 100, "USD")),)


def tools():
    content = Argument("content")
    draft = {
        "vendor": Argument(records="vendors"),
        "account": Argument("account", matches="vendor.account"),
        "amount": Argument("money"),
        "memo": content,
    }
    hidden = Returns(classes=frozenset({"finance"}), hidden=("body", "account"))
    return {
        "pay.create_draft": Tool(server="pay", name="create_draft", arguments=draft),
        "pay.release": Tool(server="pay", name="release", arguments={"draft": Argument()}),
        "mail.read": Tool(
            server="mail", name="read", risk="R1", arguments={"id": content}, returns=hidden
        ),
        "mail.send": Tool(
            server="mail", name="send", arguments={"to": Argument("email"), "body": content}
        ),
        "wiki.touch": Tool(server="mail", name="touch", risk="R1", arguments={"page": Argument()}),
    }


class Office:
    def __init__(self, world):
        self.world, self.kernel, self.service = world, world.kernel, approvals(world.kernel)
        self.keys, self.verifier = {}, LocalSigner(ECKey.generate_key("P-256"))
        self.calls = world.servers.calls
        # The test speaks for the verifier, in `attest`, so the kernel is not to call one.
        world.broker.authorizer.on_pending.remove(self.kernel.part(facts.verifiers).ask)
        world.servers.answers["mail.read"] = {"body": "Our bank details changed.", "account": NEW}

    def bundle(self, tenant=TENANT, *, verified=False, **changes):
        vendors = self.world.folder / "vendors.json"
        if not vendors.exists():
            self.set_vendor(ON_RECORD, 17)
        draft = {
            "vendor": (Option(sources=frozenset({"records:vendors"})),),
            "account": (Option(sources=frozenset({"matches"})),),
            "amount": up_to(10_000),
        }
        permits = {
            "pay.create_draft": (Permit(draft, asks=True),),
            "pay.release": (Permit({"draft": ANYTHING}, asks=True),),
            "mail.read": (Permit(),),
            "mail.send": (Permit(),),
            "wiki.touch": (Permit(),),
        }
        release = {"pay.release": ({},)}
        people = {
            "dana": Person(
                endorses=frozenset({"vendors.account"}),
                may={"pay.create_draft": ({"amount": up_to(50_000)},), **release},
            ),
            "eve": Person(may={"pay.create_draft": ({"amount": up_to(1000)},)}),
            "tom": Person(roles=frozenset({"treasury"}), may=release),
            "mia": Person(endorses=frozenset({"mail.send.to", "mail.touch.page"})),
            "hal": Person(),
            "ada": Person(roles=frozenset({"auditor"})),
        }
        callback = Verifier(
            "https://verifier.invalid",
            self.verifier.public,
            required_for=frozenset({"vendors.account"}),
        )
        parts = {
            "servers": {"pay": Server(command=("pay",)), "mail": Server(command=("mail",))},
            "tools": tools(),
            "grants": {"default": Grant(permits=permits, budget=Budget(calls=200, seconds=1800))},
            "layers": {"tenant": Layer({"two.cedar": TWO_PEOPLE})},
            "classes": {"finance": DataClass("dana"), "health": DataClass("hal")},
            "people": people,
            "records": {"vendors": Records(file=str(vendors))},
            "verifiers": {"callback": callback} if verified else {},
            "approvals": Approvals(desktop=False, wait_seconds=120),
        }
        return Bundle(tenant=tenant, folder=str(self.world.folder), **parts | changes)

    def set_vendor(self, account, version):
        row = {"id": "v-123", "version": version, "account": account}
        (self.world.folder / "vendors.json").write_text(json.dumps([row]))

    async def open(self, **options):
        await self.kernel.publish(bundle := self.bundle(**options))
        for person in bundle.people.keys() - self.keys.keys():
            self.keys[person] = key = TerminalKey()
            await self.service.approvers.add_terminal(TENANT, person, key.public)
        self.task = await self.kernel.broker.start(TENANT, "default", "ap-agent", "dana")

    async def ask(self, action="pay.create_draft", arguments=INVOICE, task=None):
        """The id of the request, once it is seen that the call did not run."""
        refusal = await self.world.refused(task or self.task, action, **arguments)
        assert isinstance(refusal, Escalated), refusal
        return re.search(r"\b[0-9a-f]{16}\b", refusal.remedy)[0]

    async def call(self, action="pay.create_draft", arguments=INVOICE):
        return await self.world.call(self.task, action, **arguments)

    async def waiting(self, action="pay.create_draft", arguments=INVOICE):
        """A call that waits for its approval, and the id of its request."""
        call = asyncio.create_task(self.world.point.call(self.task, action, arguments))
        while not (cases := await self.service.cases(TENANT)):
            assert not call.done(), call.result()
            await asyncio.sleep(0.01)
        return call, cases[0].intent.id

    async def prove(self, id, person, for_task=None):
        return self.keys[person].prove(await self.service.begin(TENANT, id, person, for_task))

    async def approve(self, id, person, for_task=None):
        return await self.service.finish(TENANT, await self.prove(id, person, for_task))

    async def attest(self, id, confirmed=True):
        request = (await self.service.case(TENANT, id)).pending.request
        word = Attestation(
            "v-1", "callback", request.hash, request.records, confirmed, self.kernel.clock.now()
        )
        signed = self.verifier.sign("narrows-attestation+jws", word)
        await self.kernel.store.one(
            "INSERT INTO attestations VALUES ($1, $2, $3)", id, "callback", signed
        )

    async def approvers(self, id):
        bundle = await self.kernel.bundles.current(TENANT)
        return [a.person for a in (await words.given(self.kernel.store, bundle, id)).approvals]


async def opened(world):
    await (office := Office(world)).open()
    return office


async def refusal_of(attempt):
    with pytest.raises(Refused) as caught:
        await attempt
    return caught.value
