"""The way in: `async with Client.from_env() as kernel`, or `with` for the blocking form."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self

from narrows.client.blocking import BlockingClient
from narrows.client.issuers import Local, Remote
from narrows.client.line import Line
from narrows.client.task import API, Task


class Client:
    def __init__(self, settings: Mapping[str, str]) -> None:
        """`settings` has the names of the environment's variables, such as NARROWS_URL."""
        self._settings, self._closing = settings, AsyncExitStack()
        self._issuer = Remote(settings) if settings.get("NARROWS_URL") else Local(settings)
        self._open: Line | None = None

    @classmethod
    def from_env(cls) -> Self:
        """The kernel at NARROWS_URL. Without it, this machine's, for the nearest narrows.toml."""
        return cls(dict(os.environ))

    @asynccontextmanager
    async def task(self, grant: str = "default", *, user: str | None = None) -> AsyncIterator[Task]:
        """One run of the agent, for the person whose OpenID token `user` is. It ends on leaving."""
        async with Task(self._line, *await self._issuer.start(grant, user)) as task:
            yield task

    async def adopt(self, credential: str) -> Task:
        """A task that was handed to this program, as a peer agent's is. Raises `Denied`."""
        described = await self._line.ask("GET", f"{API}/task", credential)
        return Task(self._line, described["id"], credential)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as closing:
            url = await self._issuer.open()
            closing.push_async_callback(self._issuer.close)
            self._open = Line(url, self._settings.get("NARROWS_KEY_FILE", ""))
            closing.push_async_callback(self._open.close)
            self._closing = closing.pop_all()
        return self

    async def __aexit__(self, *failure: object) -> None:
        self._open = None
        await self._closing.aclose()

    def __enter__(self) -> BlockingClient:
        self._blocking = BlockingClient(self)
        return self._blocking.open()

    def __exit__(self, *failure: object) -> None:
        self._blocking.close()

    @property
    def _line(self) -> Line:
        if self._open is None:
            raise RuntimeError("Use the client inside `async with` or `with`.")
        return self._open
