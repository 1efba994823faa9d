"""Every role in one process, on one home folder."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Self, TypeVar

from cryptography.fernet import Fernet

from narrows.app import approvals, facts
from narrows.audit.log import Log
from narrows.broker.broker import Broker
from narrows.broker.revocations import EVERY_TENANT
from narrows.broker.sources import RecordSources
from narrows.contract.bundle import Bundle
from narrows.contract.refusal import Refused
from narrows.control.control import Control
from narrows.point.point import Point
from narrows.store.database import Store
from narrows.store.keyring import Keyring
from narrows.store.sqlite import SQLite
from narrows.wire.bundles import Bundles
from narrows.wire.clock import Clock
from narrows.wire.files import write_durably
from narrows.wire.upstream import Upstream

T = TypeVar("T")
logger = logging.getLogger(__name__)

_FLUSH_SECONDS = 0.25
_CHECKPOINT_SECONDS = 5


class Kernel:
    """Use it with `async with`."""

    def __init__(self, home: Path, clock: Clock | None = None, store: Store | None = None) -> None:
        self.home, self.clock = home, clock or Clock()
        self.seal = seal = _seal(home)
        self.store: Store = store or SQLite(home / "narrows.db")
        self.control = Control(self.store, Keyring(self.store, seal, "bundle"), self.clock)
        self.bundles = Bundles(self.control)
        self.log_keys = Keyring(self.store, seal, "log")
        self.log = Log(self.store, self.log_keys, "local", home / "checkpoints", self.clock)
        self.broker = Broker(self.store, seal, self.bundles, RecordSources(), self.log, self.clock)
        self.point = Point(self.broker, self.bundles, self.log, home / "floors", self.clock)
        self.point.upstreams = _Upstreams(self)
        self.broker.on_change.append(self.point.refresh)
        self.closing = AsyncExitStack()  # parts add to it what has to be closed
        self.busy: list[Callable[[], Awaitable[bool]]] = []  # reasons not to exit when idle
        self._parts: dict[object, Any] = {}
        self._stop_mark = home / "stopped"

    async def __aenter__(self) -> Self:
        approvals.wire(self)
        facts.wire(self)
        await self.broker.intents.recover()
        if self._stop_mark.exists():
            await self.stop()
        self._upkeep = asyncio.create_task(self._keep_up())
        return self

    async def __aexit__(self, *failure: object) -> None:
        self._upkeep.cancel()
        await self.point.close()
        await self.closing.aclose()
        with suppress(Refused, OSError):
            await self.log.checkpoint()
        await self.store.close()

    def part(self, make: Callable[["Kernel"], T]) -> T:
        """The one `make(kernel)`, made when it is first wanted, so that the kernel starts fast."""
        if make not in self._parts:
            self._parts[make] = make(self)
        return self._parts[make]  # type: ignore[no-any-return]

    async def publish(self, bundle: Bundle) -> int:
        """Signs a bundle. When this returns it is in force, and no earlier approval counts."""
        floor = self.point.tenancy(bundle.tenant).keeper.highest
        version = await self.control.publish(bundle, above=floor)
        await self.broker.intents.void(bundle.tenant)
        await self.broker.changed(bundle.tenant)
        await self.broker.event(bundle.tenant, "apply", version=version)
        return version

    async def stop(self) -> None:
        """The kill switch. An empty file needs no block, so it also holds on a full disk."""
        with suppress(OSError):
            self._stop_mark.touch()
        try:
            await self.broker.stop(EVERY_TENANT)
            await self._tell_every_log("stop")
        except Refused:
            if not self._stop_mark.exists():
                reason = "narrows is stopped, but could not note it: a restart would resume."
                raise Refused("store.unavailable", reason, "Free some disk space.") from None

    async def resume(self) -> None:
        await self._tell_every_log("resume")
        self._stop_mark.unlink(missing_ok=True)
        await self.broker.resume(EVERY_TENANT)

    async def _tell_every_log(self, event: str) -> None:
        for tenant in await self.control.tenants():
            await self.broker.event(tenant, event)

    async def _keep_up(self) -> None:
        while True:
            try:
                for _ in range(int(_CHECKPOINT_SECONDS / _FLUSH_SECONDS)):
                    await asyncio.sleep(_FLUSH_SECONDS)
                    await self.log.flush()
                await self.log.checkpoint()
                await self.broker.tidy()
            except (Refused, OSError) as error:
                logger.warning("upkeep failed: %s", error)
                await asyncio.sleep(_CHECKPOINT_SECONDS)


class _Upstreams(dict[str, Upstream]):
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def __missing__(self, protocol: str) -> Upstream:
        self[protocol] = self._kernel.part(import_module(f"narrows.app.upstreams.{protocol}").start)
        return self[protocol]


def _seal(home: Path) -> Fernet:
    """Keys and secrets in the store are sealed with it, so a copy of the store alone has none."""
    file = home / "seal.key"
    if not file.exists():
        if (home / "narrows.db").exists():
            reason = f"{file} is missing, and the store's keys and secrets are sealed with it."
            raise Refused("store.unavailable", reason, "Restore it from a backup.")
        write_durably(file, Fernet.generate_key())
    return Fernet(file.read_bytes())
