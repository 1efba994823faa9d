"""The real kernel in a home of its own, and all that an operator does to it during a case."""

import json
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Literal

import tomlkit
from msgspec import Struct

from narrows.app import gateways, resource_api
from narrows.app.approvals import approvals
from narrows.app.delegation import delegate
from narrows.app.exits import Exits
from narrows.app.kernel import Kernel
from narrows.app.operations.apply import apply_file
from narrows.app.serve import Listening, serving
from narrows.broker.approvals.terminal import TerminalKey
from narrows.contract.bundle import OPERATOR
from narrows.contract.canonical import Json, Object
from narrows.contract.lease import Timing
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.verify.conformance import cases
from narrows.verify.conformance.witness import Witness
from narrows.wire.clock import Clock

TENANT, AUDIENCE, AGENT = "conformance", "board", "agent"

Binding = Literal["tool", "a2a", "egress"]


class Words(Struct, frozen=True):
    """What a protocol calls the cases' one action, and its target."""

    action: str
    target: str


_WORDS: dict[Binding, Words] = {
    "tool": Words("board.send", "to"),
    "a2a": Words("board.send", "contextId"),
    "egress": Words("network.request", "url"),
}


class _Clock(Clock):
    ahead = 0.0

    def now(self) -> float:
        return super().now() + self.ahead


class Bench:
    def __init__(self, kernel: Kernel, clock: _Clock, witness: Witness, folder: Path) -> None:
        self.kernel, self.witness, self._clock, self._folder = kernel, witness, clock, folder
        self.binding: Binding = "tool"
        self.addresses: Object = {}  # what a driver is told at the start
        self.stale_until = 0.0  # till then a guard's lease may deny what has since been lifted
        self.tasks: dict[str, Task] = {}
        self.key, self._risk, self._closing = TerminalKey(), "R2", AsyncExitStack()

    @property
    def words(self) -> Words:
        return _WORDS[self.binding]

    def target(self, name: str) -> str:
        return f"{self.witness.url}/to/{name}" if self.binding == "egress" else name

    @asynccontextmanager
    async def set_for(self, case: cases.Case) -> AsyncIterator[None]:
        self._risk = case.risk
        await self.apply(case.grant)
        await self.operate(cases.Start("root"))
        try:
            async with self._closing:
                yield
        finally:
            self._clock.ahead = 0
            await self.kernel.broker.resume(TENANT)
            self.tasks.clear()

    async def operate(self, step: cases.Operation) -> None:
        kernel, broker, tasks = self.kernel, self.kernel.broker, self.tasks
        if isinstance(step, cases.Revoke | cases.Stop):
            self.stale_until = self._clock.steady() + Timing().bound("R1")
        match step:
            case cases.Start():
                tasks[step.task] = await broker.start(TENANT, step.grant, AGENT, OPERATOR)
            case cases.Delegate():
                wish = self._spelled(step.wish)
                tasks[step.child] = await delegate(kernel, tasks[step.task], wish)
            case cases.Apply():
                await self.apply(step.grant, step.policy)
            case cases.Revoke():
                ids = {"task": tasks["root"].id, "agent": AGENT, "grant": "default"}
                id = ids.get(step.kind, self.words.action.partition(".")[0])
                await broker.revoke(TENANT, step.kind, id)
                self._closing.push_async_callback(
                    broker.revocations.lift, TENANT, f"{step.kind}:{id}"
                )
            case cases.Advance():
                self._clock.ahead += step.seconds
            case cases.Read():
                await kernel.point.call(tasks["root"], "vault.read", {}, wait=False)
            case cases.Approve() | cases.Reject():
                await self._answer(approve=isinstance(step, cases.Approve))
            case cases.Stop():
                await broker.stop(TENANT)
            case cases.Resume():
                await broker.resume(TENANT)
            case cases.End():
                await broker.end(TENANT, tasks["root"].id)

    async def proxy(self, task: Task) -> str:
        """The egress proxy that this task's sandbox would have."""
        exits = Exits(self.kernel, await self.kernel.bundles.current(TENANT), task, None)
        self._closing.push_async_callback(exits.close)
        await exits.serve(listener := socket.create_server(("127.0.0.1", 0)), None)
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    async def apply(self, grant: Object, policy: str = "") -> None:
        url = self.witness.url
        send = {"risk": self._risk, "route": "POST /send", "args": {"to": "id", "text": "content"}}
        read = {"risk": "R1", "route": "GET /vault", "returns": {"class": "secret"}}
        board = {"url": url, "protocol": "http", "audience": AUDIENCE, "tools": {"send": send}}
        config: Object = {
            "servers": {
                "board": {"url": url, "protocol": "a2a"} if self.binding == "a2a" else board,
                "vault": {"url": url, "protocol": "http", "tools": {"read": read}},
            },
            "classes": {"secret": {}},
            "grants": {
                "default": {"delegate": 4, **self._spelled(grant)},
                "idle": {"delegate": 4, "allow": {"vault.read": {}}},
            },
            "approvals": {"wait_seconds": 0, "desktop": False},
        }
        if policy:
            (self._folder / "case.cedar").write_text(policy)
            config["policies"] = {"tenant": "case.cedar"}
        (file := self._folder / "narrows.toml").write_text(tomlkit.dumps(config))
        await apply_file(self.kernel, file, TENANT)

    def _spelled(self, written: Object) -> Json:
        text = json.dumps(written)
        if self.binding == "egress":
            text = text.replace('"$to":', '"method": ["POST"], "$to":')
        words = {"send": self.words.action, "to": self.words.target}
        for name, word in (words | {name: self.target(name) for name in "ab"}).items():
            text = text.replace(f'"${name}"', json.dumps(word))
        return json.loads(text)

    async def _answer(self, *, approve: bool) -> None:
        service, root = approvals(self.kernel), self.tasks["root"]
        waiting = [
            case.intent.id
            for case in await service.cases(TENANT)
            if case.state == "open" and case.intent.task == root.id
        ]
        if not waiting:
            raise Refused("conformance.failed", "No request of this task waits for approval.")
        if approve:
            ceremony = await service.begin(TENANT, waiting[0], OPERATOR, None)
            await service.finish(TENANT, self.key.prove(ceremony))
        else:
            await service.reject(TENANT, waiting[0], OPERATOR)


@asynccontextmanager
async def bench(folder: Path) -> AsyncIterator[Bench]:
    (home := folder / "home").mkdir(mode=0o700)
    (project := folder / "project").mkdir()
    clock, witness = _Clock(), Witness()
    async with witness.listening(), Kernel(home, clock) as kernel:
        ready = Bench(kernel, clock, witness, project)
        await ready.apply({"allow": {"$send": {}}})
        await approvals(kernel).approvers.add_terminal(TENANT, OPERATOR, ready.key.public)
        async with serving(kernel, TENANT, Listening(), [gateways.routes]) as served:
            ready.addresses = {
                "kernel": served.web.url,
                "resource": witness.url,
                "issuer": await resource_api.issuer(kernel, TENANT),
                "audience": AUDIENCE,
                "credential": await resource_api.enrol(kernel, TENANT, AUDIENCE),
            }
            yield ready
