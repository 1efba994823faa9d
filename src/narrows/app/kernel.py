"""The roles that one process plays, on one home folder. On one machine that is all of them."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Self, TypeVar

from cryptography.fernet import Fernet

from narrows.app import alerts, approvals, evidence, facts, telemetry
from narrows.app.premises import Premises, read_premises
from narrows.audit.log import Log
from narrows.broker import deadlines
from narrows.broker.broker import Broker
from narrows.broker.revocations import EVERY_TENANT
from narrows.broker.sources import RecordSources
from narrows.broker.sweep import sweep
from narrows.contract.bundle import Bundle
from narrows.contract.refusal import Refused
from narrows.control.control import Control
from narrows.point.point import Point
from narrows.store.database import Store
from narrows.store.keyring import Keyring
from narrows.store.sqlite import SQLite
from narrows.wire import roles
from narrows.wire.bundles import Bundles
from narrows.wire.clock import Clock
from narrows.wire.files import write_durably
from narrows.wire.home import STOPPED
from narrows.wire.steward import Steward
from narrows.wire.upstream import Upstream

T = TypeVar("T")
logger = logging.getLogger(__name__)

_FLUSH_SECONDS = 0.25
_CHECKPOINT_SECONDS = 5
_SWEEP_SECONDS = 3600


class Kernel:
    """Use it with `async with`."""

    def __init__(
        self,
        home: Path,
        clock: Clock | None = None,
        store: Store | None = None,
        *,
        seal: Fernet | None = None,
        role: str = "",
        name: str = "local",
        control: roles.Office | None = None,
        broker: roles.Broker | None = None,
        premises: Premises | None = None,
        steward: Steward | None = None,
    ) -> None:
        """With a `role`, the roles that are given as `control` and `broker` are elsewhere."""
        self.home, self.clock, self.role = home, clock or Clock(), role
        self.premises = here = premises or read_premises(os.environ, fleet=bool(role))
        self.seal = seal = seal or _seal(home)
        self.store: Store = store or SQLite(home / "narrows.db")
        self.control = control or Control(
            self.store, Keyring(self.store, seal, "bundle", self.clock), self.clock, here.region
        )
        self.bundles = Bundles(self.control, here.control_roots, here.host, here.customer)
        self.log_keys = Keyring(self.store, seal, "log", self.clock)
        self.log = Log(self.store, self.log_keys, name, home / "checkpoints", self.clock)
        own = Broker(self.store, seal, self.bundles, RecordSources(), self.log, self.clock)
        own.authorizer.point_syncs = not role
        self._broker = own if role in ("", "broker") else None
        self.point = Point(
            broker or own,
            self.bundles,
            self.log,
            home / "floors",
            self.clock,
            remote=bool(broker),
            roots=here.broker_roots,
        )
        self.point.upstreams, self.point.pace.rates = _Upstreams(self), here.rates
        own.on_change.append(self.point.refresh)
        self.closing = AsyncExitStack()  # parts add to it what has to be closed
        self.busy: list[Callable[[], Awaitable[bool]]] = []  # reasons not to exit when idle
        self._parts: dict[object, Any] = {}
        self._stop_mark, self._steward = home / STOPPED, steward

    @property
    def steward(self) -> Steward:
        if self._steward:
            return self._steward
        from narrows.app import steward  # it imports `Kernel`

        return self.part(steward.Steward)

    @property
    def broker(self) -> Broker:
        if self._broker is None:
            raise Refused("fleet.role", f"This is the {self.role}.", "Run that at a broker.")
        return self._broker

    async def __aenter__(self) -> Self:
        await deadlines.resume(self.store, self.clock)
        alerts.wire(self)
        telemetry.wire(self)
        self._upkeep = [
            asyncio.create_task(job)
            for job in (self._keep_up(), self._sweep(), evidence.keep_up(self))
        ]
        if self._broker:
            approvals.wire(self)
            facts.wire(self)
            self._upkeep.append(asyncio.create_task(self.store.listen(self._broker.hear)))
            if not self.store.shared:
                await self._broker.intents.recover()
            if self._stop_mark.exists():
                await self.stop()
        return self

    async def __aexit__(self, *failure: object) -> None:
        for task in self._upkeep:
            task.cancel()
        await asyncio.wait(self._upkeep)
        await self.point.close()
        await self.closing.aclose()
        with suppress(Refused, OSError):
            await self.log.checkpoint()
            await deadlines.follow(self.store, self.clock)
        await self.store.close()

    def part(self, make: Callable[["Kernel"], T]) -> T:
        """The one `make(kernel)`, made when it is first wanted, so that the kernel starts fast."""
        if make not in self._parts:
            self._parts[make] = make(self)
        return self._parts[make]  # type: ignore[no-any-return]

    async def publish(self, bundle: Bundle) -> int:
        """Signs a bundle. When this returns it is in force, and no earlier approval counts."""
        floor = self.point.tenancy(bundle.tenant).keeper.highest
        version = await self.bundles.publish(self.control, bundle, self.clock.now(), above=floor)
        await self.broker.intents.void(bundle.tenant)
        await self.broker.changed(bundle.tenant)
        await self.broker.event(bundle.tenant, "apply", version=version)
        return version

    async def stop(self) -> None:
        """The kill switch. An empty file needs no block, so it also holds on a full disk."""
        broker = self.broker
        if not self.store.shared:
            with suppress(OSError):
                self._stop_mark.touch()
        try:
            await broker.stop(EVERY_TENANT)
        except Refused as refusal:
            if not self._stop_mark.exists():
                reason = f"Only this process is stopped, and only while it runs. {refusal.reason}"
                raise Refused(refusal.code, reason, refusal.remedy) from None
        with suppress(Refused):
            await self._tell_every_log("stop")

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
                await deadlines.follow(self.store, self.clock)
                if self._broker:
                    await self._broker.tidy()
            except Exception as error:  # one damaged row must not end the checkpoints for good
                logger.warning("upkeep failed: %s", error)
                await asyncio.sleep(_CHECKPOINT_SECONDS)

    async def _sweep(self) -> None:
        await asyncio.sleep(_SWEEP_SECONDS / 60)  # a local kernel may not live for the hour
        while self._broker:
            try:
                await sweep(self._broker)
            except Exception as error:
                logger.warning("the sweep failed: %s", error)
            await asyncio.sleep(_SWEEP_SECONDS)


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
