"""A resource's line to the kernel: its lease, the keys, and redemption.

It runs on a thread of its own, so that one Guard serves threads and any event loop alike.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from narrows.contract.canonical import Object
from narrows.contract.published import Vouched
from narrows.contract.refusal import Refused
from narrows.contract.signed import KeySet, key_set
from narrows.wire.clock import Clock
from narrows.wire.keeper import LeaseKeeper

if TYPE_CHECKING:
    import aiohttp

API = "/resource/v1"
CREDENTIAL = "narrows_resource_"  # then the tenant, "_", a secret, "~" and the root to pin
_PATIENCE = 5  # seconds
_POLL = 4


class Line:
    def __init__(self, issuer: str, credential: str, floor: Path | None, clock: Clock) -> None:
        own, _, root = credential.partition("~")
        tenant = own.removeprefix(CREDENTIAL).rpartition("_")[0]
        self._issuer, self._credential = issuer, credential
        self.keeper = LeaseKeeper(self, tenant, floor, clock, [root])
        self.verifiers: dict[str, KeySet] = {}
        self.process = os.getpid()  # a forked worker inherits no thread
        self._renewal: asyncio.Task[None] | None = None
        self._loop, self._closed = asyncio.new_event_loop(), asyncio.Event()
        threading.Thread(target=self._run, name="narrows-guard", daemon=True).start()

    def submit(self, work: Coroutine[Any, Any, None]) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)

    async def renew(self) -> None:
        """Strangers can cause this, so those that come together share one renewal."""
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self.keeper.renew())
        await asyncio.shield(self._renewal)

    async def lease(self, tenant: str, nonce: str) -> str:
        return str((await self._ask("lease", nonce=nonce))["lease"])

    async def keys(self, tenant: str) -> list[Object]:
        return list((await self._ask("keys"))["keys"])

    async def published(self, tenant: str, nonce: str) -> list[Vouched]:
        answer = await self._ask("keys", nonce=nonce)
        self.verifiers = {name: key_set([key]) for name, key in answer["verifiers"].items()}
        return msgspec.convert(answer["published"], list[Vouched])

    async def news(self, tenant: str, epoch: int, seconds: float) -> int:
        """Asks again for as long as there is none; the keeper says when that is enough."""
        while (now := (await self._ask("news", epoch=epoch, seconds=_POLL))["epoch"]) == epoch:
            pass
        return int(now)

    async def redeem(self, artifact: str) -> None:
        if (await self._ask("redeem", artifact=artifact)).get("redeemed") is not True:
            raise Refused("kernel.broker_unreachable", "The kernel did not redeem the artifact.")

    async def _ask(self, what: str, **body: str | int) -> Object:
        import aiohttp

        url = f"{self._issuer}{API}/{what}"
        try:
            async with self._session.post(url, json=body, allow_redirects=False) as reply:
                answer = msgspec.json.decode(await reply.read(), type=Object)
            if reply.status != 200:
                raise Refused(answer["code"], answer["reason"], answer["remedy"])
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError, KeyError) as error:
            reason = f"The kernel did not answer this resource ({type(error).__name__})."
            raise Refused("kernel.broker_unreachable", reason, "Check Guard's issuer.") from None
        return answer

    @cached_property
    def _session(self) -> "aiohttp.ClientSession":
        import aiohttp  # slow to import, and the kernel imports this package too

        headers = {"Authorization": f"Bearer {self._credential}"}
        return aiohttp.ClientSession(headers=headers, timeout=aiohttp.ClientTimeout(_PATIENCE))

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._keep())

    async def _keep(self) -> None:
        keeping = asyncio.create_task(self.keeper.keep(news=self.news))
        await self._closed.wait()
        keeping.cancel()
        await self._session.close()
