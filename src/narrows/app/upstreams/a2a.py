"""Peer agents."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from narrows.adapters.a2a.peers import Peers
from narrows.adapters.builtin.tools import require_in_sight
from narrows.app.facts import services
from narrows.app.kernel import Kernel
from narrows.contract.refusal import Refused
from narrows.wire.credentials import AUDIENCES
from narrows.wire.upstream import Cleared, Unsent


def start(kernel: Kernel) -> Peers:
    return Peers(kernel.part(services), partial(_hop, kernel))


@asynccontextmanager
async def _hop(kernel: Kernel, cleared: Cleared) -> AsyncIterator[str]:
    """I2, I6: the child shares its tree's classes, and gives back what it did not use."""
    tasks, wish = kernel.steward, cleared.arguments.get("delegate", {})
    require_in_sight(cleared, "delegate")
    try:
        child = await tasks.hand_on(cleared.task, cleared.tool.server, wish)
    except Refused as refusal:
        raise Unsent.of(refusal) from None
    try:
        yield await kernel.point.broker.credential(
            child, AUDIENCES, key="", seconds=cleared.server.timeout_seconds, vetted=False
        )
    finally:
        with suppress(Refused):  # the answer stands, and the child's minutes run out in any case
            await tasks.end(child)
