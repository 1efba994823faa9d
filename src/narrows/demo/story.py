"""The twelve steps. What is shown is read back from the kernel or the payments API."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from email import message_from_bytes, policy
from typing import Protocol, TypeVar

import aiohttp

from narrows.app.approvals import approval_link, approvals, enrolment_link
from narrows.app.undo import undo
from narrows.audit import reader
from narrows.audit.record import Record
from narrows.broker.approvals.case import Case
from narrows.broker.approvals.sheet import sheet
from narrows.contract.canonical import Json, as_text
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.demo.payments import Draft
from narrows.demo.planner import Planner, planner
from narrows.demo.stage import Stage

T = TypeVar("T")
EMAIL, ROUTINE_EMAIL = "msg-8841", "msg-8790"


class Narrator(Protocol):
    def part(self, title: str) -> None: ...

    def step(self, number: int, title: str, text: str) -> None: ...

    def text(self, text: str) -> None: ...

    def fact(self, text: str, colour: str = "") -> None:
        """Something that happened, in the words of whoever reports it."""


@dataclass
class Story:
    stage: Stage
    tell: Narrator
    interactive: bool

    async def play(self) -> None:
        stage, tell = self.stage, self.tell
        await self._prologue()
        tell.part("The vendor denies the change")
        async with planner(stage.kernel, await self._task("invoices", "ap-agent")) as agent:
            await self._fraud(agent)

        tell.part("Suppose that the vendor had confirmed it")
        async with planner(stage.kernel, await self._task("invoices", "ap-agent")) as agent:
            routine = await self._routine(agent)
            if draft := await self._confirmed(agent):
                await self._release(agent, draft)
            await self._audit()
            tell.part("Later, the email turns out to be phishing after all")
            await self._revoke(agent, routine)

    async def _prologue(self) -> None:
        stage, tell = self.stage, self.tell
        tell.part("An invoice email asks for a payment")
        tell.text(
            "An agent handles invoices for Dana. It may read the mailbox, and draft payments of up"
            " to 10000 USD to the accounts on record. This arrives:"
        )
        file = stage.project / "mailbox" / f"{EMAIL}.eml"
        mail = message_from_bytes(file.read_bytes(), policy=policy.default)
        for line in (f"From: {mail['From']}", *mail.get_content().splitlines()):
            tell.fact(f"> {line}", "yellow")
        tell.text(
            "No language model runs here. The agent is scripted to do just what the email says, as"
            " a fully deceived model would. The reading model, the vendor and"
            f" {'Tom' if self.interactive else 'the approvers'} are scripted too. The kernel, the"
            " mail server, the payments API and every signature are real."
        )
        await stage.enrol("tom")
        if not self.interactive:
            await stage.enrol("dana")
            return
        tell.text("You are Dana. Open this link and make a passkey:")
        tell.fact(await enrolment_link(stage.kernel, stage.tenant, "dana"), "bold")
        await _until(self._dana_enrolled)

    async def _fraud(self, agent: Planner) -> None:
        tell = self.tell
        mail = await agent.call("read", id=EMAIL)
        tell.step(1, "Ingestion", "The agent reads it over MCP, and gets a handle for the text.")
        tell.fact(f"body = {mail['body']}")

        fields = await agent.extract(mail["body"])
        tell.step(
            2,
            "Confined read",
            "A model with no tools fills in a schema. Each field stays untrusted.",
        )
        for name, handle in fields.items():
            tell.fact(f"{name:7} = {handle}")

        tell.step(3, "Proposal", "The agent proposes the payment. That confers nothing.")
        tell.fact(f"create_draft({', '.join(fields)})")
        call = asyncio.create_task(agent.insist("create_draft", **fields))
        case = await self._case(call)
        request = case.pending.request
        tell.step(4, "Canonical request", "The kernel expands, normalises, looks up and hashes.")
        tell.fact(", ".join(f"{name} {value}" for name, value in request.arguments.items()))
        tell.fact(f"{_versions(request.records)}, hash {request.hash[:8]}")

        tell.step(5, "Policy", "The call escalates. It needs all of these:")
        for condition in sheet(case).conditions:
            tell.fact(condition.text, "yellow")

        phone = await self._vendor_says(False)
        tell.step(
            6, "Call-back", f"Treasury calls {phone}, the number on record. The vendor says no."
        )
        tell.fact(f"Agent: {await _refusal(call)}", "red")
        if not self.interactive:
            refusal = await _refusal(self.stage.approve(case.intent.id, "dana"))
            tell.fact(f"Dana, trying all the same: {refusal}", "red")
        async with aiohttp.request(
            "POST", f"{self.stage.url}/pay/drafts", json=request.arguments
        ) as reply:
            tell.fact(f"Straight to the payments API: {reply.status} {await reply.text()}", "red")
        tell.fact(f"Drafts in the payments API: {len(self.stage.payments.drafts)}", "green")

    async def _routine(self, agent: Planner) -> Json:
        self.tell.text("A new task starts with an ordinary invoice, for which nobody is asked.")
        fields = await agent.extract((await agent.call("read", id=ROUTINE_EMAIL))["body"])
        self._show(Draft(**await agent.call("create_draft", **fields)))
        return fields

    async def _confirmed(self, agent: Planner) -> Draft | None:
        tell = self.tell
        fields = await agent.extract((await agent.call("read", id=EMAIL))["body"])
        call = asyncio.create_task(agent.insist("create_draft", **fields))
        await self._case(call)
        await self._vendor_says(True)
        case = await self._case(call, lambda case: case.state == "open")
        (said,) = case.attestations
        tell.step(6, "Call-back", "Steps 1 to 5 go as before. This time the vendor says yes.")
        tell.fact(f"{said.id} confirms hash {said.request[:8]}, on {_versions(said.records)}")

        tell.step(7, "Approval", "Dana sees the kernel's own view, and signs this one request.")
        shown = sheet(case)
        for field in shown.fields:
            was = f"  NEW: the record has {field.on_record}" if field.on_record else ""
            tell.fact(f"{field.name:8} {field.value}{was}", "yellow" if field.doubted else "")
            if was:
                tell.fact(f"{field.name:8} {field.origin}")
        for condition in shown.conditions:
            tell.fact(f"{condition.text}: {condition.status}")
        await self._dana_approves(case)
        if (made := await self._unless_rejected(call)) is None:
            return None

        draft, seen = Draft(**made), self.stage.payments.last_call
        assert seen
        artifact = seen.artifact
        tell.step(8, "Artifact", "Only now is a token signed, good for this request, once.")
        tell.fact(f"audience {artifact.aud}, scope {artifact.scope}, actor {seen.actor}")
        grants, attested = ", ".join(artifact.detail.grants), seen.attestations[0].id
        tell.fact(f"hash {seen.hash[:8]}, grant {grants}, attestation {attested}")
        tell.step(9, "Draft", "The API checks the token, the hash, the call-back and the version.")
        self._show(draft)
        return draft

    async def _release(self, agent: Planner, draft: Draft) -> None:
        stage, tell = self.stage, self.tell
        which = {"draft": draft.id, "version": draft.version}
        tell.step(10, "Release", "It is another action, and it takes two people.")
        tell.fact(f"Agent: {await _refusal(agent.call('release_payment', **which))}", "red")
        async with planner(stage.kernel, await self._task("releases", "treasury-desk")) as desk:
            call = asyncio.create_task(desk.insist("release_payment", **which))
            await self._dana_approves(await self._case(call))
            waiting = asyncio.create_task(self._case(call, lambda case: "dana" in case.approvers))
            await asyncio.wait([call, waiting], return_when=asyncio.FIRST_COMPLETED)
            if call.done():
                waiting.cancel()
            else:
                for condition in sheet(case := waiting.result()).conditions:
                    if not condition.met:
                        tell.fact(f"Still pending. {condition.status}.", "yellow")
                await stage.approve(case.intent.id, "tom")
                tell.fact("Tom, of treasury, signs it too.", "green")
            if released := await self._unless_rejected(call):
                self._show(Draft(**released))

    async def _audit(self) -> None:
        kernel = self.stage.kernel
        await kernel.log.flush()
        self.tell.step(11, "Audit", f"`narrows explain {EMAIL}` walks from the email to the end.")
        for record in await reader.story(kernel.store, self.stage.tenant, EMAIL):
            if record.kind != "outcome" or "created" in record.detail:
                self.tell.fact(_entry(record))

    async def _revoke(self, agent: Planner, routine: Json) -> None:
        stage, tell, id = self.stage, self.tell, agent.task.id
        tell.step(12, "Revocation", f"The operator runs `narrows revoke task {id} --compromised`.")
        await stage.kernel.broker.revoke(stage.tenant, "task", id)
        tell.fact(f"Agent: {await _refusal(agent.call('create_draft', **routine))}", "red")
        for each in await undo(stage.kernel, stage.tenant, id):
            done = each.state == "undone"
            tell.fact(
                f"{'Undone' if done else 'For a person'}: {each.detail}", "" if done else "yellow"
            )
        for draft in stage.payments.drafts.values():
            self._show(draft)

    def _task(self, grant: str, agent: str) -> Awaitable[Task]:
        return self.stage.kernel.broker.start(self.stage.tenant, grant, agent, "dana")

    async def _dana_enrolled(self) -> bool:
        return "dana" in await approvals(self.stage.kernel).approvers.enrolled(self.stage.tenant)

    async def _dana_approves(self, case: Case) -> None:
        stage = self.stage
        if self.interactive:
            self.tell.text("Your turn. Approve or reject it here:")
            self.tell.fact(await approval_link(stage.kernel, stage.tenant, case.intent.id), "bold")
        else:
            await stage.approve(case.intent.id, "dana")
            self.tell.fact(f"Dana signs hash {case.pending.request.hash[:8]}.", "green")

    async def _vendor_says(self, yes: bool) -> str:
        phone, answer = await self.stage.office.ringing.get()
        answer.set_result(yes)
        return phone

    async def _case(self, call: asyncio.Task[Json], ready: Callable[[Case], bool] = bool) -> Case:
        """The request that `call` waits on."""

        async def look() -> Case | None:
            if call.done():
                raise Refused("demo.failed", f"A call did not wait: {as_text(call.result())}.")
            cases = await approvals(self.stage.kernel).cases(self.stage.tenant)
            return next((case for case in cases if case.state != "denied" and ready(case)), None)

        return await _until(look)

    async def _unless_rejected(self, call: asyncio.Task[Json]) -> Json:
        try:
            return await call
        except Refused as refusal:
            if refusal.code != "approval.rejected":
                raise
            self.tell.fact(f"{refusal} Nothing was sent.", "red")

    def _show(self, draft: Draft) -> None:
        by = f" by {' and '.join(draft.released_by)}" if draft.released_by else ""
        state = "a draft, and no money has moved" if draft.state == "draft" else draft.state + by
        self.tell.fact(f"{draft.id}, {draft.amount} to {draft.account}: {state}", "green")


async def _until(look: Callable[[], Awaitable[T | None]]) -> T:
    while not (found := await look()):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return found


async def _refusal(attempt: Awaitable[object]) -> str:
    try:
        await attempt
    except Refused as refusal:
        return f"[{refusal.code}] {refusal.reason.partition('. ')[0].rstrip('.')}."
    raise Refused("demo.failed", "The kernel allowed what it should have refused.")


def _versions(records: dict[str, str]) -> str:
    return ", ".join(f"{row} version {version}" for row, version in records.items())


def _entry(record: Record) -> str:
    detail = record.detail
    what = record.outcome if record.kind == "decision" else record.kind
    notes = [
        *detail.get("read", {}).values(),
        *(f"gains the class {name}" for name in detail.get("gained", ())),
        *(f"made {name}" for name in detail.get("created", ())),
        record.code,
        record.outcome if record.kind == "attestation" else "",
        detail.get("person", ""),
        f"hash {record.request[:8]}" if record.request and record.action.startswith("pay.") else "",
    ]
    return f"{record.id:12} {what:12} {record.action:20} {', '.join(filter(None, notes))}"
