"""The cost of `Guard.verify` for an R1 artifact, against a bare ES256 decode of the same token.

It exits with 1 if Guard costs over twice the faster of two JWT libraries.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jwt as pyjwt
from joserfc import jwt
from joserfc.jwk import ECKey

from narrows.app import resource_api
from narrows.app.kernel import Kernel
from narrows.app.operations.apply import apply_file
from narrows.resource import Guard
from narrows.wire.upstream import Cleared, Reply

CONFIG = """
[servers.api]
url = "https://api.example.com"
protocol = "http"
audience = "api"
tools.find = { risk = "R1", route = "POST /find", args = { text = "content", limit = "content" } }

[grants.default.allow]
"api.find" = {}
"""
ARGUMENTS = {"text": "invoices from Acme Tooling that are due before the month ends", "limit": 20}
ROUNDS = 5000


def medians(arms: dict[str, Callable[[], object]]) -> dict[str, float]:
    """In microseconds. The arms take turns, so that a busy machine slows all alike."""
    spent: dict[str, list[int]] = {name: [] for name in arms}
    for _ in range(ROUNDS):
        for name, arm in arms.items():
            began = time.perf_counter_ns()
            arm()
            spent[name].append(time.perf_counter_ns() - began)
    return {name: statistics.median(each) / 1000 for name, each in spent.items()}


async def measure(folder: Path) -> dict[str, float]:
    async def keep(cleared: Cleared) -> Reply:
        return Reply(data=cleared.artifact)

    (folder / "home").mkdir()
    (folder / "narrows.toml").write_text(CONFIG)
    async with Kernel(folder / "home") as kernel:
        await apply_file(kernel, folder / "narrows.toml", "bench")
        task = await kernel.broker.start("bench", "default", "agent", "operator")
        token = (await kernel.point.call(task, "api.find", ARGUMENTS, keep)).data
        (public,) = await kernel.broker.keys("bench")
        key, pykey = ECKey.import_key(public), pyjwt.PyJWK(public).key
        credential = await resource_api.enrol(kernel, "bench", "api")
        guard = Guard(await resource_api.issuer(kernel), audience="api", credential=credential)
        arms: dict[str, Callable[[], object]] = {
            "Guard.verify": lambda: guard.verify(token, "find", ARGUMENTS),
            "joserfc decode": lambda: jwt.decode(token, key, ["ES256"]),
            "PyJWT decode": lambda: pyjwt.decode(token, pykey, ["ES256"], audience="api"),
        }
        async with guard.lifespan():
            return await asyncio.to_thread(medians, arms)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        found = asyncio.run(measure(Path(folder)))
    for name, microseconds in found.items():
        print(f"{name:16}{microseconds:7.1f} µs")
    ratio = found.pop("Guard.verify") / min(found.values())
    print(f"Guard costs {ratio:.2f} times a bare decode. The target is at most 2.")
    return ratio > 2


if __name__ == "__main__":
    sys.exit(main())
