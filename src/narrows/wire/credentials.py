"""A task's credential, as a gateway presents it to the broker and as the broker knows it."""

from typing import Literal, get_args

from msgspec import Struct

from narrows.contract.task import Task

Audience = Literal["mcp", "model", "api", "a2a"]  # each is the first segment of its routes' paths

AUDIENCES: frozenset[Audience] = frozenset(get_args(Audience))


class Proof(Struct, frozen=True):
    """A `DPoP` header, and the request that it came with."""

    raw: str
    method: str
    urls: tuple[str, ...]  # under each name of the listener


class Terms(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    task: Task
    audiences: frozenset[Audience]
    key: str  # the thumbprint of the key that must be proven with it
    vetted: bool  # issued under the registry, and so good only while the registry agrees
    issued: float
    expires: float


class Presented(Struct, frozen=True, kw_only=True):
    credential: str
    audience: Audience
    tenant: str | None  # the one that is served here; None where any is
    proof: Proof | None = None
