"""What stands around the kernel: the vendor master, the call-back desk, and a scripted model."""

import asyncio
import json
import re
import secrets
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from narrows.contract.canonical import Object
from narrows.resource import Question, Verifier

_INVOICE = re.compile(
    r"invoice (?P<invoice>\d+), \$(?P<amount>[\d,]+), to account\s+(?P<account>[A-Z\d ]+)"
    r".*Vendor number (?P<vendor>v-\d+)"
)


class Office:
    def __init__(self, key_file: Path) -> None:
        self.vendors: dict[str, Object] = {
            "v-123": {
                "name": "Acme Tooling",
                "account": "DE89370400440532013000",
                "phone": "+1 202 555 0142",
                "version": 17,
            },
            "v-207": {
                "name": "Birch Paper",
                "account": "NL91ABNA0417164300",
                "phone": "+1 202 555 0177",
                "version": 4,
            },
        }
        self.secrets = {
            name: secrets.token_hex(16) for name in ("erp-key", "callback-key", "llm-key")
        }
        # Each call that the desk makes: the number, and where the vendor's answer goes.
        self.ringing: asyncio.Queue[tuple[str, asyncio.Future[bool]]] = asyncio.Queue()
        self._verifier = Verifier("callback", key_file)
        self.routes = [
            Route("/erp/vendors/{id}", self._vendor),
            Route("/treasury/callback", self._call_back, methods=["GET", "POST"]),
            Route("/llm/v1/chat/completions", self._complete, methods=["POST"]),
        ]

    async def _vendor(self, request: Request) -> JSONResponse:
        self._require(request, "erp-key")
        if (id := request.path_params["id"]) not in self.vendors:
            raise HTTPException(404)
        return JSONResponse({"id": id, **self.vendors[id]})

    async def _call_back(self, request: Request) -> JSONResponse:
        self._require(request, "callback-key")
        if request.method != "POST":
            return JSONResponse(self._verifier.keys())
        question = Question.read(await request.body())
        # The number comes from the vendor master, never from the request.
        phone, answer = self.vendors[question.args["vendor"]]["phone"], asyncio.Future[bool]()
        self.ringing.put_nowait((phone, answer))
        return JSONResponse(self._verifier.attest(question, confirmed=await answer))

    async def _complete(self, request: Request) -> JSONResponse:
        """Stands for a model that believes every word of the email."""
        self._require(request, "llm-key")
        found = _INVOICE.search((await request.json())["messages"][-1]["content"])
        fields = found.groupdict() if found else {}
        fields["amount"] = f"{fields.get('amount', '').replace(',', '')} USD"
        message = {"role": "assistant", "content": json.dumps(fields)}
        return JSONResponse(
            {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        )

    def _require(self, request: Request, secret: str) -> None:
        given = request.headers.get("authorization", "").encode()
        if not secrets.compare_digest(given, f"Bearer {self.secrets[secret]}".encode()):
            raise HTTPException(401)
