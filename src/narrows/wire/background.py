"""Work that nobody awaits. The event loop alone would not keep it from being collected."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any


class Background(set[asyncio.Task[None]]):
    """The work that is under way. Without `failed`, an error is left for asyncio to report."""

    def __init__(self, failed: Callable[[BaseException], None] | None = None) -> None:
        self._failed = failed

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self.add(task := asyncio.create_task(work))
        task.add_done_callback(self._done)
        return task

    async def cancel(self) -> None:
        """Returns once all of it has ended."""
        for task in self:
            task.cancel()
        await asyncio.gather(*self, return_exceptions=True)

    def _done(self, task: asyncio.Task[None]) -> None:
        self.discard(task)
        if self._failed and not task.cancelled() and (error := task.exception()):
            self._failed(error)
