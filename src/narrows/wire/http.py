"""What every HTTP edge reads in the same way: a bearer token, and a body of bounded size."""

from collections.abc import AsyncIterable
from typing import TYPE_CHECKING

from narrows.contract.refusal import Refused

if TYPE_CHECKING:
    from starlette.requests import Request


def bearer(authorization: str | None) -> str | None:
    scheme, _, token = (authorization or "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


async def read_within(chunks: AsyncIterable[bytes], limit: int) -> bytes | None:
    """None as soon as there are over `limit` bytes. The rest is left unread."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)


async def read_body(request: "Request", limit: int) -> bytes:
    if (body := await read_within(request.stream(), limit)) is None:
        raise Refused("request.too_large", f"The body is over {limit} bytes.")
    request._body = body  # where Starlette keeps it, so that a handler can read it again
    return body
