"""The upkeep of evidence: retention of the log and of control's store, and export to control."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from narrows.audit.allowlist import Allowlist
from narrows.audit.export import ship
from narrows.audit.retention import trim
from narrows.contract.refusal import Refused
from narrows.control.control import Control

if TYPE_CHECKING:
    from narrows.app.kernel import Kernel

logger = logging.getLogger(__name__)

_SECONDS = 5


async def keep_up(kernel: "Kernel") -> None:
    """Until cancelled. The two go apart, so the log stays bounded while control says nothing."""
    async with asyncio.TaskGroup() as group:
        for job in (retain, send):
            group.create_task(_repeat(job, kernel))


async def retain(kernel: "Kernel") -> None:
    await trim(kernel.store, kernel.log_keys, kernel.premises.log_bytes)
    if isinstance(kernel.control, Control):
        await kernel.control.tidy()


async def send(kernel: "Kernel") -> None:
    """With no customer key, nothing leaves."""
    if (here := kernel.premises).customer:
        allowlist = Allowlist(here.customer, here.fields)
        await ship(kernel.store, kernel.control, allowlist, here.region, here.evidence_days)


async def _repeat(job: Callable[["Kernel"], Awaitable[None]], kernel: "Kernel") -> None:
    told = ""
    while True:
        await asyncio.sleep(_SECONDS)
        try:
            await job(kernel)
            told = ""
        except Refused as refusal:
            if told != (told := refusal.code):
                logger.warning("evidence: %s", refusal)
        except Exception:  # one damaged row must not end retention for good
            logger.exception("evidence: upkeep failed")
