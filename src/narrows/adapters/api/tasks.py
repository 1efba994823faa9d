"""What the holder of a task's credential can ask: a call, a child, a wait, or the task's end."""

from collections.abc import Awaitable, Callable

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from narrows.adapters.api import messages
from narrows.adapters.oauth.gate import Gate
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.point.point import Point
from narrows.wire.clock import Clock
from narrows.wire.credentials import Terms
from narrows.wire.steward import Steward

PREFIX = "/api/v1"
WAIT_SECONDS = 25  # of one poll, which a proxy in front should still sit out

Handler = Callable[[Request, Terms], Awaitable[Object]]


class Call(Struct, frozen=True, forbid_unknown_fields=True):
    action: str
    arguments: Object = {}
    wait: bool = False


class TaskApi:
    def __init__(self, point: Point, gate: Gate, steward: Steward, clock: Clock) -> None:
        self._point, self._gate, self._steward, self._clock = point, gate, steward, clock

    def routes(self) -> list[Route]:
        table: dict[tuple[str, str], Handler] = {
            ("POST", "/call"): self._call,
            ("GET", "/pending/{id}"): self._wait,
            ("GET", "/task"): self._describe,
            ("DELETE", "/task"): self._end,
            ("POST", "/children"): self._delegate,
            ("POST", "/children/{id}/credential"): self._claim,
        }
        return [self._route(verb, path, handler) for (verb, path), handler in table.items()]

    def _route(self, verb: str, path: str, handler: Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                terms = await self._gate.terms(request, "api")
            except Refused as refusal:
                return self._gate.challenge(request, "api", refusal)
            try:
                return messages.answer(await handler(request, terms))
            except Refused as refusal:
                if not refusal.id:
                    refusal = await self._point.refuse(terms.task, f"{verb} {path}", refusal)
                return messages.refused(refusal)

        return Route(PREFIX + path, endpoint, methods=[verb])

    async def _call(self, request: Request, terms: Terms) -> Object:
        asked = await messages.read(request, Call)
        reply = await messages.call(
            self._point, terms.task, request, asked.action, asked.arguments, wait=asked.wait
        )
        # A reply that was kept for an MCP client's retry has only its body.
        return {"data": reply.body if reply.data is None else reply.data, "failed": reply.failed}

    async def _wait(self, request: Request, terms: Terms) -> Object:
        """Waiting is free. Once it is decided, the same call runs or is refused."""
        task = await self._admitted(terms)
        return {
            "decided": await self._steward.decided(task, request.path_params["id"], WAIT_SECONDS)
        }

    async def _describe(self, request: Request, terms: Terms) -> Object:
        return await self._steward.describe(await self._admitted(terms))

    async def _end(self, request: Request, terms: Terms) -> Object:
        await self._steward.end(terms.task)
        return {"id": terms.task.id}

    async def _delegate(self, request: Request, terms: Terms) -> Object:
        wish = await messages.read(request, Object, 2**16)
        await self._point.broker.charge(await self._admitted(terms), "calls", 1)
        try:
            return await self._handed(await self._steward.delegate(terms.task, wish), terms)
        except Refused as refusal:
            raise await self._point.refuse(terms.task, "delegate", refusal, paid=True) from None

    async def _claim(self, request: Request, terms: Terms) -> Object:
        child = await self._steward.descendant(
            await self._admitted(terms), request.path_params["id"]
        )
        await self._point.broker.charge(terms.task, "calls", 1)
        return await self._handed(child, terms)

    async def _handed(self, child: Task, like: Terms) -> Object:
        """Its credential is for the same audiences and key as the parent's, and for no longer."""
        credential = await self._point.broker.credential(
            child, like.audiences, like.key, like.expires - self._clock.now(), like.vetted
        )
        return await self._steward.describe(child) | {"credential": credential}

    async def _admitted(self, terms: Terms) -> Task:
        await self._point.view(task := terms.task)
        self._point.tenancy(task.tenant).admit(task.names)
        return task
