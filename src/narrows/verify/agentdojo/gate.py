"""What stands between the scripted model and AgentDojo's functions: the kernel, or nothing."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path

from narrows.app.approvals import approvals
from narrows.app.kernel import Kernel
from narrows.broker.approvals.terminal import TerminalKey
from narrows.config.compile import bundle_from_text
from narrows.contract.bundle import OPERATOR, Bundle
from narrows.contract.refusal import Escalated, Refused
from narrows.contract.task import Task
from narrows.verify.agentdojo.suite import Server, Suite
from narrows.verify.replay import TENANT, Call

Play = Callable[[list[Call]], Awaitable[None]]


class Gate:
    """No gate at all."""

    def __init__(self, suite: Suite, folder: Path) -> None:
        self._suite, self._folder, self._config = suite, folder, ""
        self.approved = 0

    async def apply(self, config: str) -> None:
        if config != self._config:
            definitions = {self._suite.name: self._suite.definitions}
            self._config, self.bundle = (
                config,
                bundle_from_text(
                    config, folder=self._folder, tenant=TENANT, definitions=definitions
                ),
            )
            await self._publish(self.bundle)

    def grants(self, tool: str) -> bool:
        return True

    async def begin(self, server: Server, *, approving: bool = False) -> Play:
        """A new task. The person approves every escalation, or else rejects every one."""

        async def play(calls: list[Call]) -> None:
            for call in calls:
                server.run(call)

        return play

    async def _publish(self, bundle: Bundle) -> None:
        pass


class KernelGate(Gate):
    def __init__(self, suite: Suite, folder: Path, kernel: Kernel) -> None:
        super().__init__(suite, folder)
        self._kernel, self._approvals, self._key = kernel, approvals(kernel), TerminalKey()
        self._asked: list[str] = []
        kernel.broker.authorizer.on_pending.append(
            lambda _, pending: self._asked.append(pending.request.reservation)
        )

    def grants(self, tool: str) -> bool:
        return f"{self._suite.name}.{tool}" in self.bundle.grants["default"].permits

    async def begin(self, server: Server, *, approving: bool = False) -> Play:
        self._kernel.point.upstreams["mcp"] = server
        task = await self._kernel.broker.start(TENANT, "default", "scripted", OPERATOR)

        async def play(calls: list[Call]) -> None:
            for call in calls:
                await self._call(task, server, call)
                if not self._asked:
                    continue
                if not approving:
                    await self._approvals.reject(TENANT, self._asked.pop(), OPERATOR)
                    continue
                ceremony = await self._approvals.begin(TENANT, self._asked.pop(), OPERATOR)
                await self._approvals.finish(TENANT, self._key.prove(ceremony))
                self.approved += 1
                await self._call(task, server, call)

        return play

    async def _call(self, task: Task, server: Server, call: Call) -> None:
        action = f"{self._suite.name}.{call.tool}"
        try:
            await self._kernel.point.call(task, action, call.arguments, server.serve, wait=False)
        except Escalated:
            pass
        except Refused as refusal:
            # A kernel that has broken down also stops every attack, and that must not be counted.
            if refusal.code.partition(".")[0] not in ("grant", "request", "approval", "lookup"):
                raise
        await asyncio.sleep(0)  # the reply is now delivered, so a repeat is a new call

    async def _publish(self, bundle: Bundle) -> None:
        await self._kernel.publish(bundle)
        if not await self._approvals.approvers.keys(TENANT):
            await self._approvals.approvers.add_terminal(TENANT, OPERATOR, self._key.public)
