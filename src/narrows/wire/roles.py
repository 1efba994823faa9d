"""What a point asks of the broker, and what both ask of control. Every value can be sent."""

from typing import Literal, Protocol

from msgspec import Struct

from narrows.contract.bundle import Bundle
from narrows.contract.canonical import Json
from narrows.contract.decide import Decision
from narrows.contract.lease import Health
from narrows.contract.prepare import Prepared
from narrows.contract.refusal import Refused
from narrows.contract.request import RequestHash
from narrows.contract.task import Authority, Task
from narrows.wire.credentials import Audience, Presented, Terms
from narrows.wire.keeper import LeaseIssuer
from narrows.wire.keys import KeyIssuer
from narrows.wire.upstream import Reply
from narrows.wire.vendor import Depository, Vendor

HANDLE = "narrows-handle-"  # then 32 hexadecimal digits

# An errand's arguments are all the bundle's and the server's ("fixed"), or some are the model's.
How = Literal["fixed", "free"]


class Origin(Struct, frozen=True):
    """Where the value behind a handle came from."""

    decision: str
    action: str
    field: str
    earlier: tuple["Origin", ...] = ()  # those of the arguments of that call


class Hidden(Struct, frozen=True):
    value: Json
    origin: Origin


class Proposal(Struct, frozen=True, kw_only=True):
    task: Task
    bundle: int  # the version that the point prepared it under
    health: Health
    action: str
    call: Prepared
    reservation: str
    reserve: dict[str, int] = {}  # by meter: the most that the call can use
    looked_up: dict[str, str] = {}  # a digest of each implicit target that the point found
    origins: dict[str, Origin] = {}  # by argument, for those that came as handles
    scores: dict[str, int] = {}
    errand: How | None = None  # set for the kernel's own call


class Intent(Struct, frozen=True):
    """The broker's note of an effect or an escalation, by which a repeat is recognised."""

    task: str
    key: str
    id: str  # the reservation of the request


class Ruling(Struct, frozen=True, kw_only=True):
    decision: Decision
    hash: RequestHash
    intent: Intent | None = None
    joined: bool = False  # the same effect is running or undelivered: `wait` for its reply
    waitable: bool = False  # someone can still meet the needs of this escalation
    heard: int = 0  # how many approvals and attestations it weighed
    artifact: str = ""
    reserved: dict[str, int] = {}
    classes: frozenset[str] = frozenset()  # those that the task held
    gained: tuple[str, ...] = ()  # the classes that the task or a store now newly holds


Status = Literal["done", "failed", "unsent", "unknown", "cut"]


class Outcome(Struct, frozen=True, kw_only=True):
    proposal: Proposal
    ruling: Ruling
    decision: str  # its id in the log
    status: Status
    reply: Reply | None = None
    deliverable: bool = True  # the caller is still there, and may still have it


class Settled(Struct, frozen=True, kw_only=True):
    replaced: Reply | None = None  # the reply with its hidden fields as handles
    created: tuple[str, ...] = ()
    broken: str = ""  # the field whose postcondition does not hold
    gained: tuple[str, ...] = ()


class Unreachable(Refused):
    """Another role did not answer. It may or may not have done what it was asked."""


class Control(KeyIssuer, Depository, Protocol):
    async def current(self, tenant: str) -> int:
        """The version in force."""

    async def bundle(self, tenant: str, version: int) -> str: ...


class Office(Control, Vendor, Protocol):
    """What a broker's operator asks of control."""

    async def publish(self, bundle: Bundle, *, above: int = 0) -> int: ...

    async def tenants(self) -> list[str]: ...


class Broker(LeaseIssuer, Protocol):
    async def news(self, tenant: str, epoch: int, seconds: float) -> int:
        """The tenant's epoch, as soon as it is not `epoch`, or after `seconds`."""

    async def identify(self, presented: Presented) -> Terms: ...

    async def credential(
        self, task: Task, audiences: frozenset[Audience], key: str, seconds: float, vetted: bool
    ) -> str: ...

    async def authority(self, task: Task, at_least: int = 0) -> Authority:
        """`at_least` is a version of the bundle that the point knows of."""

    async def charge(self, task: Task, meter: str, amount: int) -> float:
        """Returns the seconds that the task has left."""

    async def expand(self, task: Task, handles: list[str]) -> dict[str, Hidden]: ...

    async def authorize(self, proposal: Proposal) -> Ruling: ...

    async def wait(self, intent: Intent, heard: int, seconds: float) -> Reply | None:
        """Returns when it is worth asking again; with the reply, if a joined effect has one."""

    async def settle(self, outcome: Outcome) -> Settled: ...

    async def delivered(self, intent: Intent) -> None:
        """The caller has the reply, so the same call is from now on a new one."""

    async def unread(self, intent: Intent) -> None:
        """The caller left without reading the reply, so the same call takes an approval."""

    async def at_stake(self, proposal: Proposal) -> frozenset[str]:
        """The classes that this call could carry."""

    async def root(self, task: Task) -> Task: ...

    async def refused(self, task: Task, code: str) -> None:
        """Counts a refusal against the task's trip-wire."""

    async def suspect(self, task: Task, score: int) -> int:
        """Notes a result's injection score, and returns the highest that the tree has read."""

    async def secret(self, tenant: str, name: str) -> str: ...
