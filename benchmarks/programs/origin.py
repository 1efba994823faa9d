"""What stands behind a gateway, on loopback: an MCP server, an API, an agent, a model, a file.

origin.py PORT [CERTIFICATE_AND_KEY]
"""

import asyncio
import ssl
import sys

import uvloop
from aiohttp import web
from echo import answer

EVENTS = (
    b'data: {"choices": [{"delta": {"content": "Hello"}}]}\n\n',
    b'data: {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}\n\n',
    b"data: [DONE]\n\n",
)
MEBIBYTE = bytes(2**20)

routes = web.RouteTableDef()


@routes.post("/mcp")
async def mcp(request):
    message = await request.json()
    return web.json_response(answer(message)) if "id" in message else web.Response(status=202)


@routes.post("/echo")
async def api(request):
    return web.json_response(await request.json())


@routes.get("/.well-known/agent-card.json")
async def card(request):
    way = {"url": f"http://{request.host}/a2a", "protocolBinding": "JSONRPC"}
    ways = [way | {"protocolVersion": "1.0"}]
    return web.json_response({"name": "echo", "supportedInterfaces": ways})


@routes.post("/a2a")
async def agent(request):
    asked = await request.json()
    message = asked["params"]["message"] | {"role": "ROLE_AGENT"}
    return web.json_response({"jsonrpc": "2.0", "id": asked["id"], "result": {"message": message}})


@routes.post("/v1/chat/completions")
async def model(request):
    await request.read()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for event in EVENTS:
        await response.write(event)
        await asyncio.sleep(0.001)
    return response


@routes.get("/file/{mebibytes}")
async def file(request):
    response = web.StreamResponse()
    response.content_length = int(request.match_info["mebibytes"]) << 20
    await response.prepare(request)
    for _ in range(response.content_length >> 20):
        await response.write(MEBIBYTE)
    return response


if __name__ == "__main__":
    tls = None
    if len(sys.argv) > 2:
        (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(sys.argv[2])
    (app := web.Application()).add_routes(routes)
    port, loop = int(sys.argv[1]), uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=port, ssl_context=tls, access_log=None, loop=loop)
