"""The access evaluation of AuthZEN 1.0, for a gateway that enforces the answer itself.

The subject is a task, the resource a server, and the action one of its tools. Whatever else a
request states is ignored: a requester supplies no fact.
"""

from typing import Literal

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from narrows.adapters.api import messages
from narrows.adapters.oauth.gate import Gate
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.resource.line import CREDENTIAL
from narrows.wire.steward import Steward

PATH = "/access/v1/evaluation"
METADATA = "/.well-known/authzen-configuration"


class Subject(Struct, frozen=True):
    type: Literal["task"]
    id: str


class Resource(Struct, frozen=True):
    type: Literal["server"]
    id: str


class Action(Struct, frozen=True):
    name: str
    properties: Object = {}  # the call's arguments


class Evaluation(Struct, frozen=True):
    subject: Subject
    resource: Resource
    action: Action


def routes(gate: Gate, steward: Steward) -> list[Route]:
    """A task may ask about itself. A resource may ask about any task's calls to that resource."""

    async def evaluation(request: Request) -> Response:
        response = await evaluated(request)
        if id := request.headers.get("x-request-id"):
            response.headers["X-Request-ID"] = id
        return response

    async def evaluated(request: Request) -> Response:
        try:
            task = audience = None
            if (credential := gate.presented(request)[0]).startswith(CREDENTIAL):
                audience = await steward.audience(gate.tenant, credential)
            else:
                task = await gate.task(request, "api")
        except Refused as refusal:
            return gate.challenge(request, "api", refusal)
        try:
            asked = await messages.read(request, Evaluation)
            if task and task.id != asked.subject.id:
                raise Refused("credential.subject", "A task may ask only about itself.")
            action = f"{asked.resource.id}.{asked.action.name}"
            found = await steward.evaluate(
                gate.tenant, asked.subject.id, action, asked.action.properties, audience
            )
        except Refused as refusal:
            return messages.refused(refusal)
        # A caller may ignore the context, so an escalation is false.
        return messages.answer({"decision": found["outcome"] == "allow", "context": found})

    async def metadata(request: Request) -> Response:
        url = gate.origin(request)
        found = {"policy_decision_point": url, "access_evaluation_endpoint": url + PATH}
        return messages.answer(found)

    return [
        Route(PATH, evaluation, methods=["POST"]),
        Route(METADATA, metadata),
    ]
