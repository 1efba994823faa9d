"""Guard for FastAPI and Starlette."""

from collections.abc import Awaitable, Callable

from msgspec import structs
from starlette.exceptions import HTTPException
from starlette.requests import Request

from narrows.contract.canonical import MAX_BYTES
from narrows.contract.refusal import Refused
from narrows.resource import routes
from narrows.resource.call import Call
from narrows.resource.guard import Guard


def dependency(guard: Guard, scope: str) -> Callable[[Request], Awaitable[Call]]:
    async def verified(request: Request) -> Call:
        try:
            artifact = routes.bearer(request.headers.get("authorization"))
            arguments = {}
            if artifact:
                query, body = request.scope["query_string"], await read_body(request, MAX_BYTES)
                arguments = routes.received(request.method, request.path_params, query, body)
            call = await guard.averify(artifact, scope, arguments)
        except Refused as refusal:
            raise _as_error(refusal) from None
        return structs.replace(call, as_error=_as_error)

    return verified


async def read_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise Refused("request.too_large", f"The body is over {limit} bytes.")
    request._body = bytes(body)  # where Starlette keeps it, so that a handler can read it again
    return request._body


def _as_error(refusal: Refused) -> HTTPException:
    status, headers = routes.answer(refusal)
    return HTTPException(status, str(refusal), headers)
