"""What a person should hear of at once. Each alert is a record in the log, and then a webhook.

I3: an alert leaves the kernel, so it holds nothing that an agent wrote.
"""

import logging
from math import inf
from typing import TYPE_CHECKING

from narrows.audit.record import Record
from narrows.contract.refusal import Refused
from narrows.wire.background import Background

if TYPE_CHECKING:
    from narrows.app.kernel import Kernel

logger = logging.getLogger(__name__)

_TAMPERING = {
    "signature.invalid": "A lease or a bundle has a bad signature.",
    "bundle.mismatch": "A bundle is not the one that its lease names.",
    "lease.replayed": "An old lease was played again.",
    "lease.rollback": "An older bundle is offered than one that has been in force.",
}
_QUIET_SECONDS = 600  # before the same trouble is told again


def wire(kernel: "Kernel") -> None:
    alerts = Alerts(kernel)
    kernel.log.listeners.append(alerts.hear)
    kernel.point.on_lease.append(alerts.review)


class Alerts:
    def __init__(self, kernel: "Kernel") -> None:
        self._kernel = kernel
        self._work = Background(lambda error: logger.warning("an alert was not sent: %s", error))
        self._told: dict[tuple[str, ...], float] = {}
        kernel.closing.push_async_callback(self._work.cancel)

    def hear(self, record: Record) -> None:
        if record.kind == "alert":
            self._work.spawn(self._send(record))
        elif record.outcome == "violated":
            reason = f"{record.action} ran, but its result is not what was allowed."
            self._raise(record.tenant, record.code, reason, record.task, record.cause)
        elif record.code in _TAMPERING:
            self._raise(record.tenant, record.code, _TAMPERING[record.code])

    def review(self, tenant: str) -> None:
        """A bad lease is told of even if no call comes to be refused for it."""
        trouble = self._kernel.point.tenancy(tenant).keeper.trouble
        if trouble and trouble.code in _TAMPERING:
            self._raise(tenant, trouble.code, _TAMPERING[trouble.code])

    def _raise(self, tenant: str, code: str, reason: str, task: str = "", cause: str = "") -> None:
        now = self._kernel.clock.steady()
        if not cause:
            if now - self._told.get((tenant, code), -inf) < _QUIET_SECONDS:
                return
            self._told[tenant, code] = now
        alert = Record(
            tenant=tenant, kind="alert", task=task, code=code, reason=reason, cause=cause
        )
        self._work.spawn(self._write(alert))

    async def _write(self, alert: Record) -> None:
        try:
            await self._kernel.log.write(alert)
        except Refused:  # whoever can tamper with the store may also have broken it
            await self._send(alert)

    async def _send(self, alert: Record) -> None:
        """By the last bundle that verified, since the trouble may be with the newest."""
        from narrows.app.notices import post_signed

        kernel = self._kernel
        bundle = kernel.bundles.known(alert.tenant) or await kernel.bundles.current(alert.tenant)
        if not bundle.alerts.webhook:
            return
        notice = {
            "format": 1,
            "type": "alert",
            "id": alert.id,
            "tenant": alert.tenant,
            "task": alert.task,
            "code": alert.code,
            "text": alert.reason,
        }
        settings = bundle.alerts
        if trouble := await post_signed(kernel, bundle, settings.webhook, settings.secret, notice):
            detail = {"alert": alert.id, "why": trouble}
            await kernel.log.write(
                Record(tenant=alert.tenant, kind="webhook.failed", detail=detail)
            )
