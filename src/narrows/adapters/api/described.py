"""The gateways' JSON routes, as the OpenAPI document describes them."""

from typing import Literal

from msgspec import Struct

from narrows.adapters.a2a import card
from narrows.adapters.a2a.front import PeerRequest
from narrows.adapters.api.authzen import METADATA, PATH, Evaluation
from narrows.adapters.api.tasks import PREFIX, Call
from narrows.contract.canonical import Json, Object


class Result(Struct, frozen=True):
    data: Json
    failed: bool


class Refusal(Struct, frozen=True):
    code: str
    reason: str
    remedy: str
    outcome: Literal["deny", "escalate"] = "deny"
    id: str = ""
    pending: str = ""


class Operation(Struct, frozen=True):
    verb: str
    path: str
    summary: str
    takes: object = None
    gives: object = Object
    guarded: bool = True  # by a credential in `Authorization`


OPERATIONS = {
    "call": Operation("post", f"{PREFIX}/call", "Make a call", Call, Result),
    "pending": Operation("get", PREFIX + "/pending/{id}", "Wait until a request is `decided`"),
    "task": Operation("get", f"{PREFIX}/task", "Describe the task"),
    "end": Operation("delete", f"{PREFIX}/task", "End the task and its descendants"),
    "delegate": Operation(
        "post", f"{PREFIX}/children", "Make a child from `allow` and a budget's keys", Object
    ),
    "child": Operation(
        "post", PREFIX + "/children/{id}/credential", "Get a credential for a descendant"
    ),
    "evaluation": Operation("post", PATH, "AuthZEN 1.0, for a task or a resource", Evaluation),
    "authzen_metadata": Operation("get", METADATA, "AuthZEN 1.0", guarded=False),
    "peer": Operation("post", "/a2a/{peer}", "A2A 1.0, with `A2A-Version: 1.0`", PeerRequest),
    "peer_card": Operation("get", "/a2a/{peer}" + card.WELL_KNOWN, "The peer's pinned card"),
}
