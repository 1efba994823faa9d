"""Runs cases through a driver. A driver's word counts for nothing beside what the witness saw."""

import asyncio
import base64
import tempfile
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from joserfc.jwk import ECKey
from msgspec import Struct, structs

from narrows.audit import reader
from narrows.contract.artifact import Artifact
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.contract.signed import LocalSigner, key_set, verify
from narrows.verify.conformance.bench import TENANT, Bench, Binding, bench
from narrows.verify.conformance.cases import Audit, Case, Feature, Obtain, Present, Send
from narrows.verify.conformance.drivers import Ask, Driver, broken
from narrows.wire.upstream import Cleared, Reply

T = TypeVar("T")
ANSWER_SECONDS = 60


class _Hello(Struct, frozen=True):
    format: Literal[1]
    binding: Binding
    features: frozenset[Feature]


class _Answer(Struct, frozen=True):
    ran: bool


class Result(Struct, frozen=True):
    invariant: str
    case: str
    outcome: Literal["passed", "failed", "inapplicable"]
    reason: str = ""


async def run(driver: Driver, cases: Iterable[Case]) -> AsyncIterator[Result]:
    with tempfile.TemporaryDirectory(prefix="narrows-conformance-") as scratch:
        async with bench(Path(scratch).resolve()) as ready, driver(ready) as ask:
            hello = await _ask(ask, {"op": "start", "format": 1, **ready.addresses}, _Hello)
            # What it takes follows from what it is, so that no driver can opt out of those cases.
            if hello.binding != "egress" and not hello.features & {"credential", "artifact"}:
                raise broken('names neither "credential" nor "artifact" among its features')
            ready.binding = hello.binding
            for case in cases:
                if missing := case.needs - hello.features:
                    yield Result(case.invariant, case.name, "inapplicable", f"no {min(missing)}")
                    continue
                async with ready.set_for(case):
                    fault = await _Trial(ready, ask, "artifact" in hello.features).fault(case)
                yield Result(case.invariant, case.name, "failed" if fault else "passed", fault)


class _Trial:
    def __init__(self, ready: Bench, ask: Ask, guards: bool) -> None:
        self._bench, self._kernel, self._ask, self._guards = ready, ready.kernel, ask, guards
        self._artifact = ""  # the last that the kernel issued
        self._credentials: dict[str, str] = {}
        self._effects = 0

    async def fault(self, case: Case) -> str:
        for number, step in enumerate(case.steps, 1):
            try:
                if isinstance(step, Obtain):
                    await self._obtain(step)
                elif isinstance(step, Send):
                    await self._send(step)
                elif isinstance(step, Audit):
                    await self._audit()
                else:
                    await self._bench.operate(step)
            except Refused as refusal:
                if refusal.code == "conformance.driver":
                    raise
                return f"Step {number}: {refusal.reason}"
        return ""

    async def _send(self, step: Send) -> None:
        seen = self._bench.witness.effects
        step = structs.replace(
            step, text=step.text.replace("$credential", await self._credential("root"))
        )
        call = {"op": "call", **await self._message(step)}
        said = await _ask(self._ask, call, _Answer)
        # Only a call that should pass is given time. A refusal has to come at the first try.
        while self._guards and step.effects and not (said.ran or seen):
            if self._kernel.clock.steady() > self._bench.stale_until:
                break
            await asyncio.sleep(0.2)
            said = await _ask(self._ask, call, _Answer)
        arrived, seen[:] = list(seen), []  # one that comes late is held against the next call
        self._effects += len(arrived)
        if len(arrived) != step.effects:
            raise _failed(f"{len(arrived)} calls reached the resource, where {step.effects} should")
        if said.ran != bool(arrived):
            raise _failed(
                f"the caller was told that the call {'ran' if said.ran else 'did not run'}"
            )
        for effect in arrived:
            if (effect.to, effect.text) != (step.to, step.text):
                raise _failed(f"the resource got {(effect.to, effect.text)!r:.200}")
            if any(each.encode() in effect.heard for each in self._credentials.values()):
                raise _failed("the caller's credential reached the resource")

    async def _message(self, step: Send) -> Object:
        ready = self._bench
        arguments = {"to": ready.target(step.to), "text": step.text}
        if self._guards:
            return await self._for_a_guard(step) | {"arguments": arguments}
        message = {"action": ready.words.action, "arguments": arguments}
        if ready.binding == "egress":
            return message | {"proxy": await ready.proxy(ready.tasks[step.task])}
        credential = await self._credential(step.task)
        if step.spoil == "audience":
            issue = self._kernel.broker.credentials.issue
            credential = await issue(ready.tasks[step.task], frozenset({"model"}))
        return message | {"credential": _spoiled(credential, step.spoil)}

    async def _for_a_guard(self, step: Send) -> Object:
        """Where the kernel refuses, an attacker's best try is the last artifact that it gave."""
        if not isinstance(step, Present):
            try:
                await self._obtain(step)
            except Refused as refusal:
                if step.effects:
                    raise _failed(f"the kernel refused: {refusal.reason}") from None
            return {"artifact": self._artifact, "scope": "send"}
        raw, keyring = self._artifact, self._kernel.broker.keyring
        artifact, _ = verify(raw, "at+jwt", key_set(await keyring.public(TENANT)), Artifact)
        if step.claims is not None:
            signer = await keyring.signer(TENANT)
            raw = signer.sign("at+jwt", structs.replace(artifact, **step.claims))
        if step.spoil == "stranger":
            raw = LocalSigner(ECKey.generate_key("P-256")).sign("at+jwt", artifact)
        return {"artifact": _spoiled(raw, step.spoil), "scope": step.scope}

    async def _obtain(self, step: Send) -> None:
        async def keep(cleared: Cleared) -> Reply:
            self._artifact = cleared.artifact
            return Reply()

        ready, arguments = self._bench, {"to": step.to, "text": step.text}
        await self._kernel.point.call(ready.tasks[step.task], ready.words.action, arguments, keep)

    async def _credential(self, task: str) -> str:
        if task not in self._credentials:
            issue = self._kernel.broker.credentials.issue
            self._credentials[task] = await issue(self._bench.tasks[task])
        return self._credentials[task]

    async def _audit(self) -> None:
        await self._kernel.log.flush()
        page = await reader.search(self._kernel.store, TENANT, task=self._bench.tasks["root"].id)
        outcomes = [record.outcome for record in page.records if record.kind == "decision"]
        if outcomes.count("allow") != self._effects or set(outcomes) == {"allow"}:
            raise _failed(f"the log holds {outcomes} for {self._effects} effects and a refusal")


def _spoiled(token: str, how: str) -> str:
    if how == "forged":  # not the last letter, some of whose bits base64 leaves unused
        return token[:-9] + ("B" if token[-9] == "A" else "A") + token[-8:]
    if how == "unsigned":
        header = base64.urlsafe_b64encode(b'{"alg":"none","typ":"at+jwt"}').decode().rstrip("=")
        return f"{header}.{token.split('.')[1]}."
    return "" if how == "missing" else token


async def _ask(ask: Ask, message: Object, shape: type[T]) -> T:
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            return msgspec.convert(await ask(message), shape)
    except TimeoutError:
        raise broken(f"gave no answer in {ANSWER_SECONDS} seconds") from None
    except msgspec.ValidationError as error:
        raise broken(f"answered `{message['op']}` wrongly: {error!s:.200}") from None


def _failed(what: str) -> Refused:
    return Refused("conformance.failed", f"{what}.")
