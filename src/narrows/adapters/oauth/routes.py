"""Every endpoint, what it takes, and how it refuses. One that is not here does not exist."""

from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import Any, get_type_hints
from urllib.parse import parse_qs

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from narrows.adapters.oauth import endpoints
from narrows.adapters.oauth.gate import RESOURCE_METADATA, Gate, ours, said
from narrows.broker.identity.service import Identities
from narrows.contract.canonical import parse
from narrows.contract.refusal import Refused
from narrows.wire.http import read_body

FORM, JSON = "application/x-www-form-urlencoded", "application/json"

_MAX_BODY = 256 * 1024
_REPEATABLE = ("resource", "audience")
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_ERRORS = {  # by code, or by its first word
    "dpop": "invalid_dpop_proof",
    "details": "invalid_authorization_details",
    "delegation": "invalid_authorization_details",
    "budget": "invalid_authorization_details",
    "resource": "invalid_target",
    "credential.audience": "invalid_target",
    "grant": "invalid_scope",
    "agent.grant": "invalid_scope",
    "person.grant": "invalid_scope",
    "ticket": "invalid_grant",
    "revoked": "invalid_grant",
    "request.grant_type": "unsupported_grant_type",
    "client.redirect": "invalid_redirect_uri",
}


class Endpoint(Struct, frozen=True, dict=True):
    path: str
    handler: Callable[..., Awaitable[object]]
    summary: str
    media: str = ""  # of its body; one with none is a GET
    status: int = 200
    guarded: bool = False  # by an SVID in `Authorization`

    @cached_property
    def shapes(self) -> tuple[Any, Any]:
        """Of its body, and of its answer."""
        *_, takes, gives = get_type_hints(self.handler).values()
        return takes if self.media else None, gives


ENDPOINTS = [
    Endpoint("/identity/svid", endpoints.svid, "Attest a workload, and get its JWT-SVID", FORM),
    Endpoint("/identity/bundle", endpoints.trust_bundle, "The SPIFFE trust bundle"),
    Endpoint("/oauth/token", endpoints.token, "Get a task's credential (RFC 6749, 8693)", FORM),
    Endpoint("/oauth/register", endpoints.register, "Register a client (RFC 7591)", JSON, 201),
    Endpoint("/oauth/introspect", endpoints.introspect, "RFC 7662", FORM, guarded=True),
    Endpoint("/oauth/revoke", endpoints.revoke, "Revoke a token (RFC 7009)", FORM),
    Endpoint("/oauth/jwks", endpoints.jwks, "The keys that sign artifacts"),
    Endpoint("/.well-known/oauth-authorization-server", endpoints.server_metadata, "RFC 8414"),
    Endpoint(RESOURCE_METADATA + "/{resource}", endpoints.resource_metadata, "RFC 9728"),
]


def routes(identities: Identities, gate: Gate) -> list[Route]:
    def route(endpoint: Endpoint) -> Route:
        async def answer(request: Request) -> Response:
            try:
                body = [await _read(request, endpoint)] if endpoint.media else []
                bundle = await identities.broker.bundles.current(gate.tenant)
                call = endpoints.Call(identities, gate, bundle, request)
                result = msgspec.json.encode(await endpoint.handler(call, *body))
                return Response(result, endpoint.status, _HEADERS, JSON)
            except Refused as refusal:
                if endpoint.guarded and not refusal.code.startswith("request."):
                    return gate.challenge(request, "api", refusal)
                return _refuse(refusal)

        return Route(endpoint.path, answer, methods=["POST" if endpoint.media else "GET"])

    return [route(each) for each in ENDPOINTS]


async def _read(request: Request, endpoint: Endpoint) -> object:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != endpoint.media:
        raise Refused("request.malformed", f"The body must be {endpoint.media}.")
    body, shape = await read_body(request, _MAX_BODY), endpoint.shapes[0]
    try:
        if endpoint.media == JSON:
            return msgspec.convert(parse(body), shape)
        listed = _REPEATABLE if endpoint.handler is endpoints.token else ()
        fields = parse_qs(body.decode(), errors="strict", max_num_fields=64)
        if twice := [name for name, values in fields.items() if values[1:] and name not in listed]:
            raise ValueError(f"`{twice[0]:.40}` is given twice")
        return msgspec.convert({n: v if n in listed else v[0] for n, v in fields.items()}, shape)
    except ValueError as error:
        code = "grant_type" if str(error).endswith("`$.grant_type`") else "malformed"
        raise Refused(f"request.{code}", f"The body is not valid: {error!s:.300}.") from None


def _refuse(refusal: Refused) -> Response:
    if ours(refusal):
        return JSONResponse(said(refusal, "temporarily_unavailable"), 503, _HEADERS)
    error = _ERRORS.get(refusal.code) or _ERRORS.get(refusal.code.partition(".")[0])
    status = {"route.unknown": 404, "request.too_large": 413}.get(refusal.code, 400)
    return JSONResponse(said(refusal, error or "invalid_request"), status, _HEADERS)
