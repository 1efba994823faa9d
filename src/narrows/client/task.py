"""A task, as the program that holds its credential sees it."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self
from urllib.parse import quote

from narrows.client.errors import Denied, Failed, Pending
from narrows.client.line import Line
from narrows.contract.canonical import Object

API = "/api/v1"


class Task:
    """`async with` ends it. Give `credential` to a framework, and never put it in a prompt."""

    def __init__(self, line: Line, id: str, credential: str) -> None:
        self._line, self.id, self.credential = line, id, credential
        self.mcp_url, self.model_url = f"{line.url}/mcp", f"{line.url}/model"

    def a2a_url(self, peer: str) -> str:
        return f"{self._line.url}/a2a/{quote(peer, safe='')}"

    def headers(self, method: str = "POST", url: str = "") -> dict[str, str]:
        """For a request to one of its URLs, `mcp_url` by default. With a key, for that one only."""
        return self._line.headers(method, url or self.mcp_url, self.credential)

    async def call(self, action: str, /, **arguments: Any) -> Any:
        """The result as plain data. Raises `Denied`, `Pending` or `Failed`."""
        try:
            reply = await self._ask("POST", "/call", {"action": action, "arguments": arguments})
        except Pending as pending:
            pending.resume = partial(self._resume, pending.pending, action, arguments)
            raise
        if reply["failed"]:
            raise Failed(action, reply["data"])
        return reply["data"]

    async def delegate(self, allow: Sequence[str] | Mapping[str, Any], **limits: Any) -> "Task":
        """A child with only these actions, written as a list or as a grant's `allow`.

        `limits` are those of a grant's budget, and `delegate`. What is left out of the budget is
        half of what this task has left.
        """
        return self._child(await self._ask("POST", "/children", {"allow": allow, **limits}))

    async def child(self, id: str) -> "Task":
        """One that the model made with `narrows.delegate`."""
        return self._child(await self._ask("POST", f"/children/{quote(id, safe='')}/credential"))

    async def describe(self) -> Object:
        """Its agent, principal, actions, budget, what it has used and the classes that it holds."""
        return await self._ask("GET", "/task")

    async def end(self) -> None:
        """Ends its descendants too, and gives its parent what it has not used."""
        try:
            await self._ask("DELETE", "/task")
        except Denied as denied:
            if denied.code not in ("task.ended", "credential.expired", "credential.invalid"):
                raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self.end()

    def __repr__(self) -> str:
        return f"<narrows task {self.id}>"

    async def _resume(self, id: str, action: str, arguments: Object, timeout: float | None) -> Any:
        async with asyncio.timeout(timeout):
            while not (await self._ask("GET", f"/pending/{id}"))["decided"]:
                pass
        return await self.call(action, **arguments)

    def _child(self, handed: Object) -> "Task":
        return Task(self._line, handed["id"], handed["credential"])

    async def _ask(self, method: str, path: str, body: Object | None = None) -> Object:
        return await self._line.ask(method, API + path, self.credential, body=body)
