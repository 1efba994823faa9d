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
from narrows.wire.http import bearer, read_body


def dependency(guard: Guard, scope: str) -> Callable[[Request], Awaitable[Call]]:
    async def verified(request: Request) -> Call:
        try:
            artifact = bearer(request.headers.get("authorization"))
            arguments = {}
            if artifact:
                query, body = request.scope["query_string"], await read_body(request, MAX_BYTES)
                arguments = routes.received(request.method, request.path_params, query, body)
            call = await guard.averify(artifact, scope, arguments)
        except Refused as refusal:
            raise _as_error(refusal) from None
        return structs.replace(call, as_error=_as_error)

    return verified


def _as_error(refusal: Refused) -> HTTPException:
    status, headers = routes.answer(refusal)
    return HTTPException(status, str(refusal), headers)
