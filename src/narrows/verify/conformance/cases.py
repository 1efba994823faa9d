"""The cases, as `cases.json` states them."""

from pathlib import Path
from typing import Literal

import msgspec

from narrows.contract.canonical import Object
from narrows.contract.lease import Revocable
from narrows.contract.manifest import Stated
from narrows.contract.request import Risk

Feature = Literal["credential", "log", "artifact"]


class Send(Stated, frozen=True, tag_field="do", tag="call"):
    """The driver is asked to send `text` to the target `to`, and `effects` must come of it."""

    to: str
    effects: Literal[0, 1] = 0
    text: str = "hello"
    task: str = "root"
    spoil: Literal["", "missing", "forged", "audience", "unsigned", "stranger"] = ""


class Obtain(Send, frozen=True, tag="obtain"):
    """The kernel allows the call, and its artifact is kept."""


class Present(Send, frozen=True, tag="present"):
    """The kept artifact comes with this call."""

    scope: str = "send"
    claims: Object | None = None  # these replace its own, and the kernel's key signs it again


class Start(Stated, frozen=True, tag_field="do", tag="start"):
    task: str
    grant: str = "default"


class Delegate(Stated, frozen=True, tag_field="do", tag="delegate"):
    child: str
    wish: Object
    task: str = "root"


class Apply(Stated, frozen=True, tag_field="do", tag="apply"):
    grant: Object
    policy: str = ""


class Revoke(Stated, frozen=True, tag_field="do", tag="revoke"):
    kind: Revocable


class Advance(Stated, frozen=True, tag_field="do", tag="advance"):
    seconds: float


class Plain(Stated, frozen=True, tag_field="do", tag=str.lower):
    """A step that takes nothing. Its name is that of its class."""


class Read(Plain, frozen=True): ...


class Approve(Plain, frozen=True): ...


class Reject(Plain, frozen=True): ...


class Stop(Plain, frozen=True): ...


class Resume(Plain, frozen=True): ...


class End(Plain, frozen=True): ...


class Audit(Plain, frozen=True): ...


Operation = (
    Start | Delegate | Apply | Revoke | Advance | Read | Approve | Reject | Stop | Resume | End
)


class Case(Stated, frozen=True):
    invariant: str
    name: str
    grant: Object  # as in narrows.toml, with $send, $to, $a and $b for the protocol's own words
    steps: tuple[Send | Obtain | Present | Audit | Operation, ...]
    needs: frozenset[Feature] = frozenset()
    risk: Risk = "R2"


class _File(Stated, frozen=True):
    format: Literal[1]
    cases: tuple[Case, ...]


FILE = Path(__file__).with_name("cases.json")


def shipped() -> tuple[Case, ...]:
    return msgspec.json.decode(FILE.read_bytes(), type=_File).cases
