"""Carries a cleared call to a plain HTTP API."""

from narrows.contract.canonical import MAX_BYTES, Json, parse
from narrows.contract.refusal import Refused
from narrows.resource.routes import route
from narrows.wire.services import Services
from narrows.wire.upstream import Cleared, Reply, Unsent


class HttpServers:
    def __init__(self, services: Services) -> None:
        self._services = services

    async def forward(self, cleared: Cleared) -> Reply:
        server, tool = cleared.server, cleared.tool
        try:
            way = route(tool.route)
            _require_exact(cleared, way.parameters if way.has_body else list(cleared.arguments))
            path, body = way.write(cleared.arguments)
        except Refused as refusal:
            raise Unsent.of(refusal) from None
        answer = await self._services.send(
            cleared.bundle,
            server,
            way.method,
            server.url.rstrip("/") + path,
            body,
            artifact=cleared.artifact,
            limit=MAX_BYTES,
            seconds=None,  # the point keeps the time
            last_check=cleared.require_uncut,
        )
        if answer.status < 300:
            return Reply(data=_data(answer.body))
        if answer.status >= 500 and tool.risk == "R2" and not tool.readonly:
            # I4: a proxy answers so when the API is slow, so the effect may well have happened.
            reason = f"{tool.server} answered {answer.status}, so the outcome is unknown."
            raise Refused("server.failed", reason, "Sending it again takes an approval.")
        return Reply(data={"status": answer.status, "error": _data(answer.body)}, failed=True)

    async def close(self) -> None:
        await self._services.close()


def _require_exact(cleared: Cleared, in_url: list[str]) -> None:
    """I4: a URL carries only text, and the resource has to hash what the kernel hashed."""
    for name in in_url if cleared.artifact else ():
        if not isinstance(cleared.arguments.get(name), str):
            raise Refused(
                "request.target", f"`{name:.80}` goes in the URL, so it must be a string."
            )


def _data(body: bytes) -> Json:
    try:
        return parse(body)
    except Refused:
        return body.decode(errors="replace")
