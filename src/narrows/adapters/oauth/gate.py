"""The one way from an HTTP request to a task.

try:
    task = await gate.task(request, "mcp")
except Refused as refusal:
    return gate.challenge(request, "mcp", refusal)
"""

from collections.abc import Awaitable, Callable
from typing import Protocol

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse

from narrows.broker.identity.jose import ALGORITHMS
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.wire.credentials import Audience, Presented, Proof, Terms

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"

_ERRORS = {
    "credential.missing": "",
    "dpop.invalid": "invalid_dpop_proof",
    "dpop.replayed": "invalid_dpop_proof",
}
_OUR_FAULT = ("store", "kernel", "bundle", "broker", "network", "server", "issuer", "stopped")


class Listener(Protocol):
    url: str  # the public origin
    hosts: set[str]  # every `Host` that it answers


class Gate:
    def __init__(
        self, tenant: str, listener: Listener, authenticate: Callable[[Presented], Awaitable[Terms]]
    ) -> None:
        self.tenant, self._listener, self._authenticate = tenant, listener, authenticate

    @property
    def issuer(self) -> str:
        return self._listener.url

    @property
    def origins(self) -> list[str]:
        return [self._origin(host) for host in self._listener.hosts]

    def origin(self, request: HTTPConnection) -> str:
        """As this caller spelled it."""
        return self._origin(request.headers["host"].lower())

    async def task(self, request: HTTPConnection, audience: Audience) -> Task:
        return (await self.terms(request, audience)).task

    async def terms(self, request: HTTPConnection, audience: Audience) -> Terms:
        credential, proof = self.presented(request, api_key=audience == "model")
        return await self._authenticate(
            Presented(credential=credential, audience=audience, tenant=self.tenant, proof=proof)
        )

    def presented(
        self, request: HTTPConnection, *, api_key: bool = False
    ) -> tuple[str, Proof | None]:
        """The token, and its proof. A proof counts only under the scheme DPoP."""
        stated = request.headers.getlist("authorization")
        if api_key and not stated:
            stated = [f"Bearer {key}" for key in request.headers.getlist("x-api-key")]
        scheme, _, token = stated[0].partition(" ") if len(stated) == 1 else ("", "", "")
        if scheme.lower() == "bearer":
            return token.strip(), None
        if scheme.lower() != "dpop":
            remedy = "Send one header `Authorization: Bearer CREDENTIAL`."
            raise Refused("credential.missing", "The request has no credential.", remedy)
        if (proof := self.proof(request)) is None:
            raise Refused("dpop.invalid", "The request has no DPoP header.")
        return token.strip(), proof

    def proof(self, request: HTTPConnection) -> Proof | None:
        if not (stated := request.headers.getlist("dpop")):
            return None
        if len(stated) > 1:
            raise Refused("dpop.invalid", "The request has several DPoP headers.")
        path = request.scope["raw_path"].decode("latin-1")
        urls = tuple(origin + path for origin in self.origins)
        return Proof(stated[0], request.scope["method"], urls)

    def challenge(
        self, request: HTTPConnection, audience: Audience, refusal: Refused
    ) -> JSONResponse:
        """The answer to a request that was not authenticated."""
        if ours(refusal):  # a client would throw away a good credential on a 401
            return JSONResponse(said(refusal, "temporarily_unavailable"), 503)
        error = _ERRORS.get(refusal.code, "invalid_token")
        named = f'error="{error}", ' if error else ""
        metadata = f'resource_metadata="{self.origin(request)}{RESOURCE_METADATA}/{audience}"'
        bearer, dpop = (named, "") if not refusal.code.startswith("dpop.") else ("", named)
        offered = f'Bearer {bearer}{metadata}, DPoP {dpop}algs="{" ".join(ALGORITHMS)}"'
        body = said(refusal, error or "invalid_request")
        return JSONResponse(body, 401, {"WWW-Authenticate": offered})

    def _origin(self, host: str) -> str:
        return f"{self.issuer.partition(':')[0]}://{host}"


def ours(refusal: Refused) -> bool:
    return refusal.code.partition(".")[0] in _OUR_FAULT


def said(refusal: Refused, error: str) -> dict[str, str]:
    """OAuth's two fields, and narrows's three."""
    return {"error": error, "error_description": str(refusal), **refusal.said()}
