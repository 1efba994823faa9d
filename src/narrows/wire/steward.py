"""What a gateway asks of the broker outside the path of a call. Every value can be sent."""

from typing import Protocol

from narrows.contract.canonical import Json, Object
from narrows.contract.task import Task


class Steward(Protocol):
    async def describe(self, task: Task) -> Object: ...

    async def delegate(self, parent: Task, wish: Json) -> Task:
        """The caller has charged the parent a call, so children are not free."""

    async def hand_on(self, parent: Task, peer: str, wish: Json) -> Task:
        """The child for one message to a peer agent."""

    async def descendant(self, ancestor: Task, id: str) -> Task: ...

    async def end(self, task: Task) -> None: ...

    async def decided(self, task: Task, pending: str, seconds: float) -> bool:
        """True as soon as the request waits for nobody, or False after `seconds`."""

    async def audience(self, tenant: str, credential: str) -> str:
        """Of the tenant's resource whose credential this is."""

    async def evaluate(
        self, tenant: str, task: str, action: str, arguments: Object, audience: str | None
    ) -> Object:
        """The `outcome`, `code` and `reason`. With an `audience`, only for that resource."""

    async def token(self, tenant: str, server: str, principal: str) -> str:
        """A fresh access token from this person's `narrows login`."""
