"""What the two proxies cost: time to a model's first token, and the speed of a large download.

    python benchmarks/proxies.py [--calls 500] [--megabytes 500] [--rounds 5]

The origin, a bare aiohttp relay and the kernel each have a process of their own, on loopback.
Arms are interleaved. It prints one JSON object a line.
"""

import argparse
import asyncio
import http.client
import json
import multiprocessing
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

import aiohttp
import uvloop
from aiohttp import web

from narrows.adapters.egress.tls import Authority
from narrows.app.exits import Exits
from narrows.app.kernel import Kernel
from narrows.config import builtin, model, network
from narrows.contract.bundle import OPERATOR, Bundle, Sandbox
from narrows.contract.grant import Budget, Grant

EVENTS = (
    b'data: {"choices": [{"delta": {"content": "Hello"}}]}\n\n',
    b'data: {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}\n\n',
    b"data: [DONE]\n\n",
)
MEGABYTE = bytes(1 << 20)
LISTENERS = {
    name: socket.create_server(("127.0.0.1", 0))
    for name in ("plain", "tls", "tunnel", "relay", "egress", "model")
}
PORT = {name: listener.getsockname()[1] for name, listener in LISTENERS.items()}
AT = {name: f"127.0.0.1:{port}" for name, port in PORT.items()}
WORLD = Authority("benchmark")


async def serve(handler, **contexts):
    await (runner := web.ServerRunner(web.Server(handler, access_log=None))).setup()
    for name, context in contexts.items():
        await web.SockSite(runner, LISTENERS[name], ssl_context=context).start()
    await asyncio.Event().wait()


async def origin(folder):
    async def answer(request):
        await request.content.read()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        if request.method == "GET":
            response.content_length = int(request.path[1:]) << 20
        await response.prepare(request)
        if request.method == "GET":
            for _ in range(int(request.path[1:])):
                await response.write(MEGABYTE)
        else:
            for event in EVENTS:
                await response.write(event)
                await asyncio.sleep(0.002)
        return response

    context = WORLD.context("127.0.0.1")
    await serve(answer, plain=None, tls=context, tunnel=context)


async def relay(folder):
    async def pass_on(request):
        url, body = f"http://{AT['plain']}{request.path}", await request.content.read()
        async with session.post(url, data=body) as answer:
            response = web.StreamResponse(headers={"Content-Type": answer.content_type})
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        return response

    async with aiohttp.ClientSession() as session:
        await serve(pass_on, relay=None)


async def kernel(folder):
    os.environ["SSL_CERT_FILE"] = str(folder / "world.pem")
    provider = model.Table(
        f"http://{AT['plain']}", "key", prices={"*": model.PriceTable("1 USD", "5 USD")}
    )
    servers, tools = builtin.parts(provider)
    rules = (f"GET {AT['plain']}", f"GET {AT['tls']}", AT["tunnel"])
    bundle = Bundle(
        tenant="benchmark",
        servers=servers,
        tools=tools,
        grants={"default": Grant(budget=Budget(calls=10**9, bytes=10**15, spend={"USD": 10**9}))},
        sandboxes={"default": Sandbox(network=rules)},
    )
    async with Kernel(folder) as running:
        await running.publish(builtin.complete(bundle, network.Table(), provider))
        await running.broker.secrets.set("benchmark", "key", "key")
        task = await running.broker.start("benchmark", "default", "agent", OPERATOR)
        exits = Exits(running, bundle, task, None)
        (folder / "roots.pem").write_text(exits.authority + WORLD.pem)
        await exits.serve(LISTENERS["egress"], LISTENERS["model"])
        await asyncio.Event().wait()


def first_token(connection, body):
    start = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body)
    response = connection.getresponse()
    first, elapsed = response.readline(), time.perf_counter() - start
    assert b"Hello" in first and b"[DONE]" in response.read(), first
    return elapsed * 1000


def measure_tokens(calls, prompt_bytes):
    messages = [{"role": "user", "content": "word " * 100}] * (prompt_bytes // 500)
    body = json.dumps({"model": "m", "stream": True, "messages": messages}).encode()
    arms = {name: http.client.HTTPConnection(AT[name]) for name in ("plain", "relay", "model")}
    rounds = [[first_token(arm, body) for arm in arms.values()] for _ in range(calls + 20)][20:]
    direct, relayed, proxied = (quantiles(arm, n=100) for arm in zip(*rounds, strict=True))
    return {
        "first token, prompt bytes": prompt_bytes,
        "direct p50 ms": round(direct[49], 3),
        "relay adds p50 ms": round(relayed[49] - direct[49], 3),
        "narrows adds p50 ms": round(proxied[49] - direct[49], 3),
        "narrows adds p99 ms": round(proxied[98] - direct[98], 3),
        "times the relay": round((proxied[49] - direct[49]) / (relayed[49] - direct[49]), 2),
    }


def download(folder, url, proxy, megabytes):
    words = ["curl", "-qsSf", "--cacert", folder / "roots.pem", "--noproxy", "", "--proxy", proxy]
    words += ["-o", os.devnull, "-w", "%{size_download} %{speed_download}", f"{url}/{megabytes}"]
    size, speed = subprocess.run(words, check=True, capture_output=True).stdout.split()
    assert int(size) == megabytes << 20
    return float(speed) / 2**20


def measure_download(folder, name, options):
    url = f"{'http' if name == 'plain' else 'https'}://{AT[name]}"
    rounds = [
        [download(folder, url, proxy, options.megabytes) for proxy in ("", AT["egress"])]
        for _ in range(options.rounds)
    ]
    direct, proxied = map(median, zip(*rounds, strict=True))
    return {
        "download": name,
        "direct MiB/s": round(direct),
        "narrows MiB/s": round(proxied),
        "share of direct": round(proxied / direct, 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in (("--calls", 500), ("--megabytes", 500), ("--rounds", 5)):
        parser.add_argument(name, type=int, default=default)
    options, fork = parser.parse_args(), multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "world.pem").write_text(WORLD.pem)
        roles = [
            fork.Process(target=lambda role=role: uvloop.run(role(folder)))
            for role in (origin, relay, kernel)
        ]
        try:
            for role in roles:
                role.start()
            for prompt_bytes in (500, 100_000):
                print(json.dumps(measure_tokens(options.calls, prompt_bytes)), flush=True)
            for site in ("plain", "tunnel", "tls"):
                print(json.dumps(measure_download(folder, site, options)), flush=True)
        finally:
            for role in roles:
                role.kill()


if __name__ == "__main__":
    main()
