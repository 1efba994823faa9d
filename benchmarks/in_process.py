"""The decision and the resource's check, with no process between."""

import asyncio
import os
from functools import partial
from statistics import median

import jwt as pyjwt
from joserfc import jwt
from joserfc.jwk import ECKey

from benchmarks import peers
from benchmarks.bench import POLICY, Bench, Project
from benchmarks.measure import Figure, fresh, in_turns, timed
from narrows.app import resource_api
from narrows.app.kernel import Kernel
from narrows.app.operations.apply import apply_file
from narrows.contract.bundle import OPERATOR
from narrows.contract.decide import Allow, Facts
from narrows.contract.decide import decide as decision
from narrows.contract.lease import Health
from narrows.contract.prepare import prepare
from narrows.resource import Guard
from narrows.wire.places import place_of
from narrows.wire.upstream import Cleared, Reply

_TENANT = "benchmark"
_BATCH = 100  # calls to a turn, since tenuo runs in another interpreter
_CONFIG = """
[servers.api]
url = "https://api.example.com"
protocol = "http"
audience = "api"
tools.path = { risk = "R1", route = "POST /a", args = { to = "path", text = "content" } }
tools.url = { risk = "R1", route = "POST /b", args = { to = "url", text = "content" } }
tools.email = { risk = "R1", route = "POST /c", args = { to = "email", text = "content" } }
tools.read = { risk = "R1", route = "POST /d", args = { to = "path", text = "content" } }

[grants.default.allow]
"api.*" = { path = ["/notes/**"], url = ["https://example.com/**"], email = ["*@example.com"] }
"""
_READING = 'forbid (principal, action == Action::"api.read", resource) when '
_READING += '{ context.args.to like "*/secret*" };'
_TARGETS = {
    "path": ("a path", "/notes/{}.txt"),
    "url": ("a URL", "https://example.com/{}"),
    "email": ("an email address", "{}@example.com"),
    "read": ("a path that a Cedar rule reads", "/notes/{}.txt"),
}


async def _kernel(bench: Bench) -> Kernel:
    project = Project(bench, _CONFIG, POLICY + _READING)
    project.home.mkdir()
    kernel = await Kernel(project.home).__aenter__()
    await apply_file(kernel, project.folder / "narrows.toml", _TENANT)
    return kernel


def _started(bench: Bench):
    runner = bench.enter_context(asyncio.Runner())
    kernel = runner.run(_kernel(bench))
    bench.callback(lambda: runner.run(kernel.__aexit__()))
    return runner, kernel, runner.run(kernel.broker.start(_TENANT, "default", "agent", OPERATOR))


def _arguments(tool: str) -> dict[str, str]:
    return {"to": _TARGETS[tool][1].format(fresh(8)), "text": fresh()}


def decide(bench: Bench):
    runner, kernel, task = _started(bench)
    view = runner.run(kernel.point.view(task))
    bundle, authority = view.bundle, view.authority

    def call(action: str, arguments: dict[str, str]) -> str:
        tool = bundle.tools[action]
        bundle.check_schema(action, arguments)
        call = prepare(tool, arguments, place_of(bundle.servers[tool.server], bundle.folder))
        request = bundle.request(task, action, call.arguments, os.urandom(8).hex(), {})
        facts = Facts(
            task=task, authority=authority, call=call, health=Health.HEALTHY, classes=frozenset()
        )
        assert type(decision(request, bundle, facts, kernel.clock.now())) is Allow
        return request.hash

    def batch(tool: str) -> float:
        return median(timed(call, f"api.{tool}", _arguments(tool)) for _ in range(_BATCH))

    arms = {tool: partial(batch, tool) for tool in _TARGETS}
    turns = in_turns(arms | {"tenuo": peers.tenuo(bench).times_itself(_BATCH)}, 3, warm=1)
    for tool, (target, _) in _TARGETS.items():
        what, most = f"Prepare, hash and decide, on {target}", None if tool == "read" else 0.5
        yield Figure(what, turns.p50(tool), "tenuo", turns.p50("tenuo"), most)


def guard(bench: Bench):
    runner, kernel, task = _started(bench)

    async def keep(cleared: Cleared) -> Reply:
        return Reply(data=(cleared.artifact, cleared.arguments))

    async def measure():
        calls = [
            (await kernel.point.call(task, "api.path", _arguments("path"), keep)).data
            for _ in range(5000)
        ]
        (public,) = await kernel.broker.keys(_TENANT)
        key, pykey = ECKey.import_key(public), pyjwt.PyJWK(public).key
        credential = await resource_api.enrol(kernel, _TENANT, "api")
        guard = Guard(
            await resource_api.issuer(kernel, _TENANT), audience="api", credential=credential
        )
        checks = {
            "Guard": lambda token, arguments: guard.verify(token, "path", arguments),
            "joserfc": lambda token, _: jwt.decode(token, key, ["ES256"]),
            "PyJWT": lambda token, _: pyjwt.decode(token, pykey, ["ES256"], audience="api"),
        }
        arms = {name: partial(_on_next, check, iter(calls)) for name, check in checks.items()}
        async with guard.lifespan():
            return await asyncio.to_thread(in_turns, arms, 0, least=len(calls) - 20)

    turns = runner.run(measure())
    bare = min(("joserfc", "PyJWT"), key=turns.p50)
    what = "`Guard.verify` of an R1 artifact"
    yield Figure(what, turns.p50("Guard"), f"{bare}'s ES256 decode", turns.p50(bare), 2)


def _on_next(check, calls) -> float:
    return timed(check, *next(calls))
