"""What passes between a point and whatever carries a call out."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeAlias, TypeVar

from msgspec import Struct

from narrows.contract.bundle import Bundle
from narrows.contract.canonical import Json, Object
from narrows.contract.kinds import Value
from narrows.contract.manifest import Server, Tool
from narrows.contract.refusal import Refused
from narrows.contract.task import Task

T = TypeVar("T")


class Cleared(Struct, frozen=True, kw_only=True):
    """A call that has been allowed and recorded. Only a point makes one."""

    id: str  # of the decision, in the log
    task: Task
    bundle: Bundle
    tool: Tool
    arguments: Object  # send these, and nothing that the caller wrote
    targets: tuple[Value, ...]
    expanded: frozenset[str] = frozenset()  # the arguments that held handles
    artifact: str = ""
    wants_data: bool = False  # the kernel will read `Reply.data`
    objection: Callable[[], Refused | None]  # what has been revoked since

    @property
    def server(self) -> Server:
        return self.bundle.servers[self.tool.server]

    @property
    def sealed(self) -> bool:
        """Parts of the result are hidden, so nothing else of the call may reach the client."""
        return bool(self.tool.returns.hidden)

    def require_uncut(self) -> None:
        """I5: an upstream that has had to wait for its server asks this just before it sends."""
        if refusal := self.objection():
            raise Unsent.of(refusal)


class Reply(Struct, frozen=True, kw_only=True):
    body: Any = None  # the protocol's own result, as JSON; when None, `data` is all there is
    data: Json = None  # the result as plain data
    failed: bool = False  # the server answered with an error
    used: dict[str, int] = {}  # by meter; what is left of a reservation goes back


class Unsent(Refused):
    """Nothing reached the server. After any other error, the outcome is unknown."""

    @classmethod
    def of(cls, refusal: Refused) -> "Unsent":
        return cls(refusal.code, refusal.reason, refusal.remedy)


Forward: TypeAlias = Callable[[Cleared], Awaitable[Reply]]


class Upstream(Protocol):
    """All the servers of one protocol."""

    async def forward(self, cleared: Cleared) -> Reply: ...

    async def close(self) -> None: ...


class Process(Protocol):
    """A running local server. Whoever launched it owns, and closes, the two pipes."""

    stdin: int
    stdout: int

    async def serve(self, cleared: Cleared, send: Callable[[], Awaitable[T]]) -> T:
        """Each call goes through it: it opens the call's own origins, and syncs what it wrote."""

    def complaint(self) -> str:
        """The end of what it wrote to standard error."""

    async def wait(self) -> int: ...

    async def close(self) -> None: ...


class Launcher(Protocol):
    async def launch(self, bundle: Bundle, server: str, task: Task | None) -> Process:
        """With no task, the server is started only to be asked for its definitions."""
