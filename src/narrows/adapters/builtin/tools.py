"""The table of the kernel's own tools. Their definitions are in `config.builtin`."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TypeAlias

from narrows.contract.canonical import Json
from narrows.wire.upstream import Cleared, Reply, Unsent

Handler: TypeAlias = Callable[[Cleared], Awaitable[Json]]


class OwnTools:
    def __init__(self, handlers: Mapping[str, Handler]) -> None:
        self._handlers = handlers

    async def forward(self, cleared: Cleared) -> Reply:
        if (handler := self._handlers.get(cleared.tool.name)) is None:
            reason = f"This kernel has no tool narrows.{cleared.tool.name}."
            raise Unsent("request.protocol", reason, "Run `narrows apply`.")
        return Reply(data=await handler(cleared))

    async def close(self) -> None:
        pass


async def reveal(cleared: Cleared) -> Json:
    """The point has expanded the handle, and the task has held its classes since it was made."""
    return cleared.arguments["value"]


def require_in_sight(cleared: Cleared, *arguments: str) -> None:
    """For arguments that a result or a refusal repeats, which would show what a handle hides."""
    if hidden := cleared.expanded.intersection(arguments):
        raise Unsent("request.invalid", f"`{min(hidden)}` holds a handle.", "Write it out.")
