"""One running MCP server, behind a face that is the same in every revision."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping

from narrows.adapters.mcp import jsonrpc, revisions
from narrows.adapters.mcp.jsonrpc import Json, Result, RpcError, field
from narrows.adapters.mcp.peer import Asker, Call, Channel, Lost, NotSent, Peer, answer
from narrows.adapters.mcp.revisions import HANDSHAKES, STATELESS
from narrows.wire.upstream import Unsent

_PATIENCE_SECONDS = 3.0
_RELISTEN_SECONDS = 5.0
_MAX_PAGES = 1000
_MAX_ROUNDS = 100
_MAX_QUESTIONS_A_ROUND = 16

# For each list: its method, and the capability by which a server offers it.
LISTS = {
    "tools": ("tools/list", "tools"),
    "prompts": ("prompts/list", "prompts"),
    "resources": ("resources/list", "resources"),
    "resourceTemplates": ("resources/templates/list", "resources"),
}


class Connection:
    def __init__(
        self,
        attach: Callable[[Peer], Channel],
        notified: Callable[[str, Json], None],
        gone: Callable[[], None],
    ) -> None:
        self._notified = notified
        self._peer = Peer(self._on_notification, gone)
        self._peer.channel = attach(self._peer)
        self._stateless = False
        self._listens: dict[str | None, Call] = {}  # by URI; None is the one for lists
        self._acknowledged: dict[int, asyncio.Future[Result]] = {}
        self.capabilities: Json = {}
        self.instructions = ""

    @property
    def alive(self) -> bool:
        return self._peer.alive

    async def close(self) -> None:
        self._peer.ended()
        await self._peer.channel.close()

    async def greet(self, *, stateless_first: bool) -> None:
        """Agree on a revision.

        A server that speaks both kinds gets its client's kind: a tool written for one way of
        asking questions may not work in the other.
        """
        ways = [self._discover, self._initialize]
        first, second = ways if stateless_first else reversed(ways)
        attempts = [asyncio.create_task(first())]
        try:
            await asyncio.wait(attempts, timeout=_PATIENCE_SECONDS)
            if not attempts[0].done() or attempts[0].exception():
                # Some servers ignore a method that they do not know. Others are slow to start.
                attempts.append(asyncio.create_task(second()))
            failures = []
            for attempt in asyncio.as_completed(attempts):
                try:
                    revision, greeting = await attempt
                    break
                except (RpcError, NotSent, Lost) as failure:
                    failures.append(failure)
            else:
                raise NotSent("; ".join(dict.fromkeys(str(failure) for failure in failures)))
        finally:
            for task in attempts:
                task.cancel()
            await asyncio.gather(*attempts, return_exceptions=True)
        self._stateless = revision == STATELESS
        self.capabilities = field(greeting, "capabilities", Json, {})
        self.instructions = field(greeting, "instructions", str, "")
        self._peer.channel.speak(revision)
        if not self._stateless:
            self._peer.channel.send(jsonrpc.notification("notifications/initialized", {}))

    async def _discover(self) -> tuple[str, Result]:
        call = self._peer.start("server/discover", {"_meta": _envelope(None)})
        greeting = await call.answer
        if STATELESS not in field(greeting, "supportedVersions", list[str], []):
            raise NotSent("it speaks no revision of MCP that narrows knows")
        return STATELESS, greeting

    async def _initialize(self) -> tuple[str, Result]:
        offer = {
            "protocolVersion": HANDSHAKES[0],
            "capabilities": revisions.EVERY_CAPABILITY,
            "clientInfo": revisions.IDENTITY,
        }
        greeting = await self._peer.start("initialize", offer).answer
        if (revision := field(greeting, "protocolVersion", str)) not in HANDSHAKES:
            raise NotSent("it speaks no revision of MCP that narrows knows")
        return revision, greeting

    async def request(
        self,
        method: str,
        params: Json,
        asker: Asker | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Result:
        """One request, to its complete result.

        The rounds of `input_required` stay inside it, so they are one call to the point, and a
        server's `requestState` never passes through a client's hands.
        """
        if not self._stateless:
            return await self._peer.finish(self._peer.start(method, params, asker, headers))
        params = params | {"_meta": params.get("_meta", {}) | _envelope(asker)}
        result = await self._peer.finish(self._peer.start(method, params, asker, headers))
        for _ in range(_MAX_ROUNDS):
            if field(result, "resultType", str, "complete") == "complete":
                result.pop("resultType", None)
                return result
            retry = params | await _inputs(result, asker)
            try:
                result = await self._peer.finish(self._peer.start(method, retry, asker, headers))
            except (NotSent, Unsent):
                raise Lost("it could not be reached again with the answers") from None
        raise Lost("it kept asking for input and never gave a result")

    async def listed(self, kind: str, headers: Mapping[str, str] | None = None) -> list[Json]:
        """Every page of one of `LISTS`."""
        method, capability = LISTS[kind]
        found: list[Json] = []
        if capability not in self.capabilities:
            return found
        params: Json = {}
        size = 0
        for _ in range(_MAX_PAGES):
            try:
                page = await self.request(method, params, headers=headers)
            except RpcError as error:
                if error.body["code"] == jsonrpc.METHOD_NOT_FOUND:
                    return found
                raise
            size += len(page.get(kind, b""))
            if size > jsonrpc.MAX_MESSAGE_BYTES:
                break
            items = field(page, kind, list[Json], [])
            found += [item for item in items if isinstance(item.get("name"), str)]
            if not (cursor := field(page, "nextCursor", str)):
                return found
            params = {"cursor": cursor}
        raise Lost(f"its answer to {method} does not end")

    def attend(self) -> None:
        """Ask to be told of changes and logs. The answers do not matter."""
        if not self._stateless:
            if "logging" in self.capabilities:  # each client's own level is applied on the way
                _unawaited(self._peer.start("logging/setLevel", {"level": "debug"}))
        elif wanted := {
            f"{kind}ListChanged": True
            for kind in ("tools", "prompts", "resources")
            if isinstance(offer := self.capabilities.get(kind), dict) and offer.get("listChanged")
        }:
            self._listen(None, wanted)

    async def subscribe(self, uri: str, headers: Mapping[str, str] | None = None) -> None:
        if not self._stateless:
            await self.request("resources/subscribe", {"uri": uri}, headers=headers)
        elif uri not in self._listens:
            call = self._listen(uri, {"resourceSubscriptions": [uri]}, headers)
            acknowledged = self._acknowledged[call.id] = asyncio.Future[Result]()
            try:
                await asyncio.wait([acknowledged, call.answer], return_when="FIRST_COMPLETED")
            finally:
                del self._acknowledged[call.id]
            if call.answer.done():
                self._listens.pop(uri, None)
                call.answer.result()

    def unsubscribe(self, uri: str) -> None:
        if call := self._listens.pop(uri, None):
            self._peer.abandon(call)
        elif not self._stateless:
            with contextlib.suppress(NotSent):
                _unawaited(self._peer.start("resources/unsubscribe", {"uri": uri}))

    def _listen(
        self, key: str | None, wanted: Json, headers: Mapping[str, str] | None = None
    ) -> Call:
        """A stream that breaks is opened again. Meanwhile the server may have been replaced."""

        def again() -> None:
            if self.alive and self._listens.get(key) is call:
                self._listen(key, wanted, headers)
                self._notified("notifications/tools/list_changed", {})

        def ended(answer: asyncio.Future[Result]) -> None:
            if not (answer.cancelled() or isinstance(answer.exception(), RpcError)):
                answer.get_loop().call_later(_RELISTEN_SECONDS, again)

        params = {"notifications": wanted, "_meta": _envelope(None)}
        call = self._listens[key] = self._peer.start("subscriptions/listen", params, None, headers)
        call.answer.add_done_callback(ended)
        return call

    def _on_notification(self, method: str, params: Json) -> None:
        match method, params:
            case (
                "notifications/subscriptions/acknowledged",
                {"_meta": {revisions.SUBSCRIPTION: int(id)}},
            ):
                if (waiting := self._acknowledged.get(id)) and not waiting.done():
                    waiting.set_result({})
            case _:
                self._notified(method, params)


def _envelope(asker: Asker | None) -> Json:
    meta = {
        revisions.REVISION: STATELESS,
        revisions.CLIENT_INFO: revisions.IDENTITY,
        revisions.CAPABILITIES: asker.capabilities() if asker else revisions.EVERY_CAPABILITY,
    }
    if asker and asker.log_level:
        meta[revisions.LOG_LEVEL] = asker.log_level
    return meta


async def _inputs(result: Result, asker: Asker | None) -> Json:
    """What a retry adds to a request that got `input_required`."""
    questions = field(result, "inputRequests", dict[str, Json], {})
    state = field(result, "requestState", str)
    known = field(result, "resultType", str) == "input_required"
    if not known or len(questions) > _MAX_QUESTIONS_A_ROUND or not (questions or state):
        raise Lost("it sent a kind of result that narrows does not relay")
    inputs: Json = {} if state is None else {"requestState": state}
    if not questions:
        await asyncio.sleep(0.25)  # the server is waiting on something else, and wants polling
        return inputs

    async def one(key: str) -> Json:
        method, params = questions[key].get("method"), questions[key].get("params") or {}
        if not (isinstance(method, str) and isinstance(params, dict)):
            raise Lost("it asked a malformed question")
        return await answer(method, params, asker, key)

    asking = [asyncio.create_task(one(key)) for key in questions]
    try:
        answers = await asyncio.gather(*asking)
    finally:
        for task in asking:
            task.cancel()
    return inputs | {"inputResponses": dict(zip(questions, answers, strict=True))}


def _unawaited(call: Call) -> Call:
    call.answer.add_done_callback(lambda done: done.cancelled() or done.exception())
    return call
