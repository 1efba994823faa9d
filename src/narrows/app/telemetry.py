"""Traces and metrics, made from the log's records. Nothing is imported until a tenant asks."""

import asyncio
import hmac
import logging
from contextlib import suppress
from typing import TYPE_CHECKING

from narrows.audit.record import Record
from narrows.contract.assurance import Telemetry
from narrows.contract.refusal import Refused
from narrows.wire.http import bearer
from narrows.wire.services import Services

if TYPE_CHECKING:
    from starlette.routing import BaseRoute

    from narrows.app.kernel import Kernel
    from narrows.app.serve import Served
    from narrows.audit.signals import Signals

logger = logging.getLogger(__name__)

EXPORT_SECONDS = 5.0


def wire(kernel: "Kernel") -> None:
    kernel.log.listeners.append(kernel.part(Exporter).hear)


class Exporter:
    def __init__(self, kernel: "Kernel") -> None:
        self._kernel, self._services = kernel, Services(kernel.point.broker.secret)
        self._signals: dict[str, Signals] = {}
        self._rounds: asyncio.Task[None] | None = None
        self._missing: Refused | None = None
        kernel.closing.push_async_callback(self._close)

    def hear(self, record: Record) -> None:
        if bundle := self._kernel.bundles.known(record.tenant):
            settings = bundle.telemetry
            if settings.url or settings.metrics_secret:
                with suppress(Refused):  # the doctor names the extra
                    self.signals(record.tenant).add(record, bundle, traced=bool(settings.url))

    def signals(self, tenant: str) -> "Signals":
        if self._missing:
            raise self._missing.with_traceback(None)
        if tenant not in self._signals:
            try:
                from narrows.audit.signals import Signals
            except ImportError:
                self._missing = missing()
                logger.warning("%s", self._missing)
                raise self._missing from None
            self._signals[tenant] = Signals(tenant)
            self._rounds = self._rounds or asyncio.create_task(self._keep_exporting())
        return self._signals[tenant]

    async def export(self) -> None:
        """Through the dialer, as all else that leaves. What a receiver misses is in the log."""
        await asyncio.gather(*map(self._export, list(self._signals)))

    async def _export(self, tenant: str) -> None:
        bundle = self._kernel.bundles.known(tenant)
        if not bundle or not (url := bundle.telemetry.url):
            return
        headers = bundle.telemetry.headers | {"Content-Type": "application/x-protobuf"}
        receiver = Telemetry(url, headers)
        for path, body in await asyncio.to_thread(self._signals[tenant].otlp):
            try:
                answer = await self._services.send(bundle, receiver, "POST", url + path, body)
                if answer.status >= 300:
                    logger.warning("the OTLP receiver of %s answered %d", tenant, answer.status)
            except Refused as refusal:
                logger.warning("telemetry of %s was not sent: %s", tenant, refusal.reason)
                return

    async def _keep_exporting(self) -> None:
        while True:
            await asyncio.sleep(EXPORT_SECONDS)
            await self.export()

    async def _close(self) -> None:
        if self._rounds:
            self._rounds.cancel()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.export(), 2)
        await self._services.close()


def missing() -> Refused:
    reason = "Telemetry needs a library that is not installed."
    return Refused("telemetry.unavailable", reason, "Install narrows[telemetry].")


def routes(served: "Served") -> list["BaseRoute"]:
    from starlette.requests import Request
    from starlette.responses import PlainTextResponse, Response
    from starlette.routing import Route

    kernel, tenant = served.kernel, served.tenant

    async def admitted(request: Request) -> bool:
        given = bearer(request.headers.get("authorization"))
        with suppress(Refused):
            if given and (name := (await kernel.bundles.current(tenant)).telemetry.metrics_secret):
                secret = await kernel.point.broker.secret(tenant, name)
                return hmac.compare_digest(given.encode(), secret.encode())
        return False

    async def metrics(request: Request) -> Response:
        if not await admitted(request):
            text = "Send the value of `metrics_secret`, under [telemetry], as a bearer token."
            return PlainTextResponse(text, 401, {"WWW-Authenticate": "Bearer"})
        try:
            page = await asyncio.to_thread(kernel.part(Exporter).signals(tenant).prometheus)
        except Refused as refusal:
            return PlainTextResponse(str(refusal), 501)
        return Response(page, media_type="text/plain; version=0.0.4")

    return [Route("/metrics", metrics)]
