"""The same client with no `await`: it runs on a thread of its own, and callers wait for it."""

import asyncio
import threading
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar

from narrows.client.errors import Pending
from narrows.client.task import Task
from narrows.contract.canonical import Object

if TYPE_CHECKING:
    from narrows.client.client import Client

T = TypeVar("T")


class _Thread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def run(self, work: Awaitable[T]) -> T:
        running = asyncio.run_coroutine_threadsafe(asyncio.wait_for(work, None), self._loop)
        try:
            return running.result()
        except Pending as pending:
            resume = pending.resume
            pending.resume = lambda timeout: self.run(resume(timeout))
            raise
        finally:
            running.cancel()  # after an interrupt

    @contextmanager
    def entered(self, context: AbstractAsyncContextManager[T]) -> Iterator[T]:
        value = self.run(context.__aenter__())
        try:
            yield value
        finally:
            self.run(context.__aexit__(None, None, None))

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class BlockingTask:
    """As `Task`."""

    def __init__(self, thread: _Thread, task: Task) -> None:
        self._thread, self._task = thread, task
        self.id, self.credential, self.headers = task.id, task.credential, task.headers
        self.mcp_url, self.model_url, self.a2a_url = task.mcp_url, task.model_url, task.a2a_url

    def call(self, action: str, /, **arguments: Any) -> Any:
        return self._thread.run(self._task.call(action, **arguments))

    def delegate(self, allow: Sequence[str] | Mapping[str, Any], **limits: Any) -> "BlockingTask":
        return BlockingTask(self._thread, self._thread.run(self._task.delegate(allow, **limits)))

    def child(self, id: str) -> "BlockingTask":
        return BlockingTask(self._thread, self._thread.run(self._task.child(id)))

    def describe(self) -> Object:
        return self._thread.run(self._task.describe())

    def end(self) -> None:
        self._thread.run(self._task.end())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.end()


class BlockingClient:
    """As `Client`, whose `with` makes one."""

    def __init__(self, client: "Client") -> None:
        self._client, self._thread = client, _Thread()

    def open(self) -> Self:
        with ExitStack() as closing:
            closing.callback(self._thread.close)
            closing.enter_context(self._thread.entered(self._client))
            self.close = closing.pop_all().close
        return self

    @contextmanager
    def task(self, grant: str = "default", *, user: str | None = None) -> Iterator[BlockingTask]:
        with self._thread.entered(self._client.task(grant, user=user)) as task:
            yield BlockingTask(self._thread, task)

    def adopt(self, credential: str) -> BlockingTask:
        return BlockingTask(self._thread, self._thread.run(self._client.adopt(credential)))
