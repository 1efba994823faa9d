"""JSON in and out, and the one way in which a request becomes a call."""

import asyncio
from typing import TypeVar

import msgspec
from msgspec import structs
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from narrows.contract.canonical import MAX_BYTES, Object, parse
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.point.point import Point
from narrows.resource import routes
from narrows.wire.http import read_body
from narrows.wire.upstream import Cleared, Reply, Unsent

T = TypeVar("T")


async def read(request: Request, shape: type[T], limit: int = MAX_BYTES) -> T:
    try:
        return msgspec.convert(parse(await read_body(request, limit)), shape)
    except msgspec.ValidationError as error:
        raise Refused("request.malformed", f"The body is not valid: {error!s:.200}.") from None
    except ClientDisconnect:
        raise Refused("request.malformed", "The body was cut short.") from None


def answer(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    unkept = {"Cache-Control": "no-store", **(headers or {})}
    return Response(msgspec.json.encode(body), status, unkept, "application/json")


def told(refusal: Refused) -> Object:
    return refusal.decision() | refusal.said() | {"pending": refusal.pending}


def refused(refusal: Refused) -> Response:
    """An escalation is a 403 too, so that no caller takes it for done."""
    return answer(told(refusal), *routes.answer(refusal))


async def call(
    point: Point, task: Task, request: Request, action: str, arguments: Object, *, wait: bool
) -> Reply:
    """For a request whose body has been read. The reply has its `data`."""

    async def forward(cleared: Cleared) -> Reply:
        if cleared.server.streams:
            raise Unsent("request.protocol", f"{action} is reached through its own proxy.")
        return await point.forward(structs.replace(cleared, wants_data=True))

    left = asyncio.ensure_future(request.receive())
    try:
        return await point.call(task, action, arguments, forward, gone=left.done, wait=wait)
    finally:
        left.cancel()
