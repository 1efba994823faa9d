"""The payments API. It believes nothing but its Guard, and keeps the two-person rule itself."""

from dataclasses import asdict, dataclass, field

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from narrows.contract.canonical import Object
from narrows.resource import Call, Guard

TREASURY = {"tom"}  # the API's own list, which no config of the kernel's changes


@dataclass
class Draft:
    id: str
    vendor: str
    account: str
    amount: str
    invoice: str
    request_hash: str
    approved_by: list[str]
    released_by: list[str] = field(default_factory=list)
    state: str = "draft"
    version: int = 1


class Payments:
    def __init__(self, guard: Guard, vendors: dict[str, Object]) -> None:
        self._guard, self._vendors = guard, vendors
        self.drafts: dict[str, Draft] = {}
        self.last_call: Call | None = None  # for the demo to show
        self.routes = [
            Route("/drafts", self._create, methods=["POST"]),
            Route("/drafts/{draft}", self._cancel, methods=["DELETE"]),
            Route("/drafts/{draft}/release", self._release, methods=["POST"]),
        ]

    async def _create(self, request: Request) -> JSONResponse:
        call = self.last_call = await self._guard.require("create_draft")(request)
        if (vendor := self._vendors.get(call.args["vendor"])) is None:
            raise HTTPException(404, "There is no such vendor.")
        call.require_current("vendors", vendor["version"])
        if call.args["account"] != vendor["account"]:
            call.require_attested("callback")
        id, approvers = f"d-{1001 + len(self.drafts)}", sorted(call.approvers)
        self.drafts[id] = Draft(id, **call.args, request_hash=call.hash, approved_by=approvers)
        return JSONResponse(asdict(self.drafts[id]), 201)

    async def _cancel(self, request: Request) -> JSONResponse:
        draft = self._draft(await self._guard.require("cancel_draft")(request))
        if draft.state == "released":
            raise HTTPException(409, f"{draft.id} is released. Finance has to recall it.")
        draft.state, draft.version = "cancelled", draft.version + 1
        return JSONResponse(asdict(draft))

    async def _release(self, request: Request) -> JSONResponse:
        call = await self._guard.require("release_payment")(request)
        draft = self._draft(call)
        if (draft.state, draft.version) != ("draft", call.args["version"]):
            raise HTTPException(409, f"{draft.id} is {draft.state}, at version {draft.version}.")
        second = (call.approvers & TREASURY) - {call.principal, *draft.approved_by}
        if len(call.approvers) < 2 or not second:
            raise HTTPException(403, "A release takes two people, the second from treasury.")
        draft.state, draft.version = "released", draft.version + 1
        draft.released_by = sorted(call.approvers)
        return JSONResponse(asdict(draft))

    def _draft(self, call: Call) -> Draft:
        if call.args["draft"] not in self.drafts:
            raise HTTPException(404, "There is no such draft.")
        return self.drafts[call.args["draft"]]
