"""The canonical request: what is decided, approved, and checked again by the resource."""

from functools import cached_property
from typing import Literal, NewType

from msgspec import Struct, structs

from narrows.contract.canonical import Object, digest

Risk = Literal["R0", "R1", "R2"]
RequestHash = NewType("RequestHash", str)


class Request(Struct, frozen=True, kw_only=True, dict=True, forbid_unknown_fields=True):
    version: Literal[1] = 1
    tenant: str
    task: str
    actor: str  # the agent
    principal: str  # the person it acts for
    audience: str
    action: str
    arguments: Object  # normalised: exactly what is forwarded
    records: dict[str, str]  # each fact relied on, such as "vendors/v-123", and its version
    reservation: str

    @cached_property
    def hash(self) -> RequestHash:
        return RequestHash(digest("request", structs.asdict(self)))
