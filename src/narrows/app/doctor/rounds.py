"""`serve` repeats the doctor's checks."""

import asyncio
import logging
import os
from typing import TYPE_CHECKING

from starlette.routing import BaseRoute

from narrows.app.kernel import Kernel
from narrows.contract.assurance import Alerts

if TYPE_CHECKING:
    from narrows.app.serve import Served

logger = logging.getLogger(__name__)

_FIRST_SECONDS = 30  # resources that start beside the kernel are up by then


def routes(served: "Served") -> list[BaseRoute]:
    """It has no route of its own: the console shows the report."""
    served.closing.callback(asyncio.create_task(_repeat(served.kernel, served.tenant)).cancel)
    return []


async def _repeat(kernel: Kernel, tenant: str) -> None:
    def pause() -> float:
        bundle = kernel.bundles.known(tenant)
        return (bundle.alerts if bundle else Alerts()).doctor_minutes * 60

    await asyncio.sleep(min(pause(), _FIRST_SECONDS))
    while True:
        from narrows.app.doctor.examine import examine

        try:
            await examine(kernel, tenant, os.environ)
        except Exception:  # the next round may do better
            logger.exception("the doctor's round failed")
        await asyncio.sleep(pause())
