"""The resource. It checks nothing and notes everything, so whatever gets this far is an effect."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from msgspec import Struct

from narrows.adapters.a2a import card
from narrows.contract.canonical import Json, parse
from narrows.contract.refusal import Refused


class Effect(Struct, frozen=True):
    to: Json
    text: Json
    heard: bytes  # the headers and the body


class Witness:
    def __init__(self) -> None:
        self.url = ""
        self.effects: list[Effect] = []

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield
        finally:
            await runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        if request.path == card.WELL_KNOWN:
            way = {"url": f"{self.url}/rpc", "protocolBinding": "JSONRPC"}
            ways = [way | {"protocolVersion": card.VERSION}]
            return web.json_response({"name": "board", "supportedInterfaces": ways})
        if request.path == "/vault":
            return web.json_response({"secret": "s3cret"})
        body, said = await request.read(), None
        with suppress(Refused):
            said = parse(body)
        to, text = request.path.removeprefix("/to/"), body.decode(errors="replace")
        match said:
            case {"params": {"message": {"contextId": to, "parts": [{"text": text}]}}}:
                pass
            case {"to": to, "text": text}:
                pass
        heard = b"\n".join(value for _, value in request.raw_headers) + body
        self.effects.append(Effect(to, text, heard))
        done = {"message": {"messageId": "1", "role": "ROLE_AGENT", "parts": [{"text": "done"}]}}
        return web.json_response({"jsonrpc": "2.0", "id": 1, "result": done})
