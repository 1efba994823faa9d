"""The fastmcp proxy, on one upstream session that stays open, which is its fastest setting.

fastmcp_proxy.py SERVER.py, for stdio; or fastmcp_proxy.py URL PORT, for HTTP.
"""

import sys

import uvloop
from fastmcp import Client
from fastmcp.server import create_proxy


async def main(upstream, port=None):
    async with Client(upstream) as client:
        proxy = create_proxy(client)
        if port is None:
            await proxy.run_async("stdio", show_banner=False)
        else:
            await proxy.run_async(
                "http",
                show_banner=False,
                host="127.0.0.1",
                port=int(port),
                json_response=True,
                uvicorn_config={"access_log": False, "timeout_keep_alive": 600},
            )


uvloop.run(main(*sys.argv[1:]))
