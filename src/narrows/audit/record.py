"""One record of the log, and how records are chained and signed."""

from hashlib import sha256
from typing import Literal

from msgspec import Struct

from narrows.contract.canonical import Object
from narrows.contract.needs import Need

GENESIS = "0" * 64
REFUSED = "!refused"  # the link under which every refusal is indexed
MAX_TARGETS = 50  # a record shows this many; the request's hash covers all
MAX_TEXT = 2000


class Record(Struct, kw_only=True, omit_defaults=True):
    """Targets are kept. Results and secrets never are, nor content but the id of a hidden read."""

    id: str = ""  # "CHAIN-SEQUENCE"; the log sets this and the time
    time: float = 0
    tenant: str
    kind: str  # "decision", "outcome", "repeats", "alert", or an event such as "task.start"
    task: str = ""
    agent: str = ""
    principal: str = ""
    action: str = ""
    outcome: str = ""
    code: str = ""
    reason: str = ""
    risk: str = ""
    bundle: int = 0
    request: str = ""  # its hash
    targets: tuple[tuple[str, str, str], ...] = ()  # argument, kind, value
    needs: tuple[Need, ...] = ()
    cause: str = ""  # the decision that this is the outcome or the repeat of
    links: tuple[str, ...] = ()  # records that share a link are part of one story
    detail: Object = {}

    @property
    def refuses(self) -> bool:
        return self.kind == "decision" and self.outcome != "allow"


class Checkpoint(Struct, frozen=True, kw_only=True):
    format: Literal[1] = 1
    tenant: str
    chain: str
    seq: int
    hash: str
    time: float


class Cut(Struct, frozen=True, kw_only=True):
    """Retention has removed a chain's records up to this one. No checkpoint can stand in for it."""

    format: Literal[1] = 1
    tenant: str
    chain: str
    seq: int = 0
    hash: str = GENESIS
    whole: bool = True  # what was removed was as it had been written


def chained(previous: str, body: bytes) -> str:
    return sha256(b"narrows/log/v1\0" + previous.encode() + body).hexdigest()


def indexed(link: str) -> str:
    """A link can hold an agent's text. PostgreSQL indexes neither a NUL nor a long one."""
    plain = len(link) <= 200 and link.isprintable()
    return link if plain else f"#{sha256(link.encode(errors='surrogatepass')).hexdigest()}"


def position(id: str) -> tuple[str, int]:
    chain, _, seq = id.partition("-")
    return chain, int(seq) if seq.isdecimal() and len(seq) < 19 else 0
