"""A model provider on loopback. Each call uses 30 tokens of input and 12 of output."""

import asyncio
import json

from aiohttp import web

from tests.world import TENANT

KEY = "the-real-key"


class Provider:
    def __init__(self):
        self.text, self.pause, self.instead = "Hello", None, None
        self.lingers = False  # after a stream's last event

    async def start(self, rig, *, provider=None, **config):
        self.site = await rig.site(self.answer, tls="localhost")
        table = {"url": f"{self.site.base}/v1/", "secret": "key"} | (provider or {})
        await rig.start(provider=table, **config)
        await rig.world.broker.secrets.set(TENANT, "key", KEY)
        return self

    @property
    def requests(self):
        return [json.loads(body) for *_, body in self.site.seen]

    async def answer(self, request, body):
        if self.instead:
            return self.instead()
        whole, events = SHAPES[request.path](self.text)
        if not json.loads(body).get("stream"):
            await self.held()
            return web.json_response(whole)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in events:
            name = f"event: {event['type']}\r\n" if "type" in event else ""
            written = f"{name}data: {json.dumps(event)}\r\n\r\n".encode()
            await response.write(written[:25])
            await response.write(written[25:])
            await self.held()
        if self.lingers:
            await asyncio.Event().wait()
        return response

    async def held(self):
        if self.pause:
            await self.pause.wait()


def chat(text):
    usage = {"prompt_tokens": 30, "completion_tokens": 12}
    said = {"role": "assistant", "content": text}
    return {"choices": [{"index": 0, "message": said}], "usage": usage}, [
        {"choices": [{"index": 0, "delta": said}], "usage": None},
        {"choices": [], "usage": usage},
    ]


def responses(text):
    output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
    whole = {"output": output, "usage": {"input_tokens": 30, "output_tokens": 12}}
    return whole, [
        {"type": "response.output_text.delta", "delta": text},
        {"type": "response.completed", "response": whole},
    ]


def messages(text):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 1}
    start = {"type": "message", "role": "assistant", "content": [], "usage": usage}
    block = {"type": "text", "text": text}
    delta = {"type": "text_delta", "text": text}
    return start | {"content": [block], "usage": usage | {"output_tokens": 12}}, [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": block | {"text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 12}},
        {"type": "message_stop"},
    ]


SHAPES = {
    "/v1/chat/completions": chat,
    "/v1/responses": responses,
    "/v1/messages": messages,
    "/v1/messages/count_tokens": lambda text: ({"input_tokens": 30}, []),
}
