"""Carries a cleared call to a peer agent. Each message is a delegation."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from msgspec import json, structs

from narrows.adapters.a2a import card
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import MAX_BYTES, Object, parse
from narrows.contract.refusal import Refused
from narrows.wire.services import Services
from narrows.wire.upstream import Cleared, Reply, Unsent

# I1: a header, because a peer puts the message before its model.
CREDENTIAL_HEADER = "Narrows-Credential"

Hop = Callable[[Cleared], AbstractAsyncContextManager[str]]  # a child's credential, while it lives


class Peers:
    def __init__(self, services: Services, hop: Hop) -> None:
        self._services, self._hop = services, hop

    async def discover(self, bundle: Bundle, name: str) -> tuple[dict[str, Object], Object]:
        """Its tools by name, and its `pins`."""
        pinned = await self._card(bundle, name)
        return card.definitions(pinned), {"card": pinned}

    async def forward(self, cleared: Cleared) -> Reply:
        name = cleared.tool.server
        if await self._card(cleared.bundle, name) != cleared.server.pins["card"]:
            reason = f"The agent card of {name} is not the one that was pinned."
            raise Unsent("server.changed", reason, "The operator can review it: `narrows apply`.")
        if cleared.tool.name != "send":
            return await self._ask(cleared, cleared.arguments, {})
        # The child ends with the answer, so the peer is asked to finish first.
        params = {"message": _message(cleared), "configuration": {"returnImmediately": False}}
        async with self._hop(cleared) as credential:
            return await self._ask(cleared, params, {CREDENTIAL_HEADER: credential})

    async def close(self) -> None:
        pass

    async def _card(self, bundle: Bundle, name: str) -> Object:
        server = bundle.servers[name]
        url = server.url.removesuffix(card.WELL_KNOWN).rstrip("/") + card.WELL_KNOWN
        try:
            answer = await self._services.send(bundle, server, "GET", url)
            if answer.status != 200:
                raise ValueError(f"cannot be read: HTTP {answer.status}")
            return card.pin(answer.body, server.url)
        except Refused as refusal:
            raise Unsent.of(refusal) from None
        except ValueError as error:
            reason = f"The agent card of {name} {error}."
            raise Unsent("server.unavailable", reason, f"Check [servers.{name}].") from None

    async def _ask(self, cleared: Cleared, params: Object, headers: dict[str, str]) -> Reply:
        server, way = cleared.server, card.interface(cleared.server.pins["card"])
        request = {
            "jsonrpc": "2.0",
            "id": cleared.id,
            "method": card.METHODS[cleared.tool.name],
            "params": params | ({"tenant": way.tenant} if way.tenant else {}),
        }
        sent = server.headers | headers | {"A2A-Version": card.VERSION}
        answer = await self._services.send(
            cleared.bundle,
            structs.replace(server, headers=sent),
            "POST",
            way.url,
            json.encode(request),
            artifact=cleared.artifact,
            limit=MAX_BYTES,
            seconds=None,  # the point keeps the time
            last_check=cleared.require_uncut,
        )
        try:
            said = parse(answer.body)
        except Refused:
            said = None
        match said:
            case {"result": dict(result)}:
                return Reply(data=result)
            case {"error": {"code": int(), "message": str()} as error}:
                return Reply(data={"error": error}, failed=True)
        reason = f"{cleared.tool.server} answered HTTP {answer.status} with no A2A result."
        raise (Unsent if 400 <= answer.status < 500 else Refused)("server.failed", reason)


def _message(cleared: Cleared) -> Object:
    given = cleared.arguments
    parts = [*([{"text": given["text"]}] if "text" in given else []), *given.get("parts", ())]
    if not parts:
        raise Unsent("request.invalid", "The message is empty.", "Give `text` or `parts`.")
    kept = {name: given[name] for name in given if name in ("contextId", "taskId", "metadata")}
    return {"messageId": cleared.id, "role": "ROLE_USER", "parts": parts, **kept}
