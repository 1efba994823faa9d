"""A bare streaming HTTP relay, which checks nothing: relay.py PORT ORIGIN."""

import asyncio
import sys

import aiohttp
import uvloop
from aiohttp import web


async def main(port, origin):
    async def pass_on(request):
        async with session.post(origin + request.path, data=await request.content.read()) as answer:
            response = web.StreamResponse(headers={"Content-Type": answer.content_type})
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        return response

    async with aiohttp.ClientSession() as session:
        await (runner := web.ServerRunner(web.Server(pass_on, access_log=None))).setup()
        await web.TCPSite(runner, "127.0.0.1", int(port)).start()
        await asyncio.Event().wait()


uvloop.run(main(*sys.argv[1:]))
