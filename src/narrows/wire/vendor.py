"""All that a customer gives to a control that a vendor runs. None of it holds a readable record."""

from typing import Annotated, Literal, Protocol

from msgspec import Meta, Struct

from narrows.contract.refusal import Refused

Sequence = Annotated[int, Meta(ge=0, le=2**53)]
Short = Annotated[str, Meta(max_length=200, pattern=r"^[^\x00]*\Z")]

MAX_BATCH_BYTES = 8 * 2**20


class SealedBundle(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Literal[1] = 1
    tenant: str
    version: int
    sealed: str  # the bundle, which names its tenant and version too


class Batch(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The records `first` to `last` of a chain."""

    format: Literal[1] = 1
    chain: Short
    first: Sequence
    last: Sequence
    sealed: Annotated[str, Meta(max_length=MAX_BATCH_BYTES, pattern=r"^[\w=-]*\Z")]


class Query(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    who: Short
    why: Short
    since: float = 0  # of when control received a batch
    after: tuple[Short, Sequence] = ("", 0)  # the chain and `first` of the last batch read


class Asked(Struct, frozen=True):
    time: float
    query: Query
    batches: int


class Depository(Protocol):
    """What every point may ask."""

    async def region(self, tenant: str) -> str:
        """Where it stores what it is given."""

    async def deposit(self, tenant: str, region: str, days: float, batch: Batch) -> int:
        """The `last` of the batch that it now holds with this `first`. None is ever replaced."""


class Vendor(Protocol):
    """What only a broker may ask."""

    async def newest(self, tenant: str) -> int:
        """The highest version of a bundle, in force or not; 0 if there is none."""

    async def publish_sealed(self, tenant: str, version: int, sealed: str) -> None: ...

    async def revoke_key(self, tenant: str, id: str) -> None: ...

    async def evidence(self, tenant: str, query: Query) -> list[Batch]:
        """One page. The query is on record before any of it is returned."""

    async def queries(self, tenant: str) -> list[Asked]: ...


def require_region(ours: str, controls: str) -> None:
    if ours != controls:
        raise Refused(
            "evidence.region",
            f"Evidence from the region `{ours:.80}` cannot go to control in `{controls:.80}`.",
            "Use a control in the same region, and give both the same NARROWS_REGION.",
        )
