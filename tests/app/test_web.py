import socket
from urllib.parse import urlsplit

import aiohttp
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from narrows.app.approvals import site, web_url
from narrows.app.kernel import Kernel


async def test_a_home_keeps_its_port_even_if_it_was_once_taken(tmp_path):
    async def url():
        async with Kernel(tmp_path) as kernel:
            return await web_url(kernel)

    first = await url()
    with socket.create_server(("127.0.0.1", urlsplit(first).port)):
        assert await url() != first
    assert await url() == first


async def test_it_answers_mounted_routes_under_its_public_name_alone(world):
    web, listener = world.kernel.part(site), socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/hello"
    await web.start([listener], "https://narrows.example.com/")
    web.mount(Route("/hello", lambda request: PlainTextResponse("hello")))
    assert await web_url(world.kernel) == "https://narrows.example.com"
    async with aiohttp.ClientSession() as http:
        assert (await http.get(url)).status == 421
        answer = await http.get(url, headers={"Host": "narrows.example.com"})
        assert await answer.text() == "hello"
