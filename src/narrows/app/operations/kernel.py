"""The kernel as a whole."""

import hashlib
import os
import signal
from pathlib import Path
from typing import get_args

from narrows import __version__
from narrows.app.door import Visit, operation
from narrows.broker.revocations import EVERY_TENANT
from narrows.contract.canonical import Object
from narrows.contract.lease import STOP
from narrows.contract.refusal import Refused
from narrows.contract.request import Risk


@operation
async def status(visit: Visit) -> Object:
    kernel, tenant, broker = visit.kernel, visit.tenant, visit.kernel.broker
    denied = await broker.revocations.denied(tenant, kernel.clock.now())
    found: Object = {
        "running": True,
        "pid": os.getpid(),
        "version": __version__,
        "home": str(kernel.home),
        "project": visit.folder,
        "tenant": tenant,
        "stopped": STOP in denied,
        "revoked": sorted(n for n in denied - {STOP} if not n.startswith("ended:")),
    }
    try:
        bundle = await kernel.bundles.current(tenant)
        await kernel.point.tenancy(tenant).lease()
    except Refused as refusal:
        return found | {"bundle": None, "trouble": str(refusal)}
    return found | {
        "bundle": bundle.version,
        "unapplied": [
            name for name, sha in bundle.inputs.items() if _sha256(bundle.folder, name) != sha
        ],
        "keys": {"bundle": bundle.key, "broker": (await broker.keyring.signer(tenant)).id},
        "servers": list(bundle.servers),
        "grants": list(bundle.grants),
        "tasks": len(await broker.tasks.entries(tenant)),
        "pending": len(await broker.intents.pending(tenant)),
        "revocation_seconds": {risk: bundle.timing.bound(risk) for risk in get_args(Risk)},
    }


@operation
async def stop(visit: Visit) -> None:
    await visit.kernel.stop()


@operation
async def stopped(visit: Visit) -> bool:
    kernel = visit.kernel
    return STOP in await kernel.broker.revocations.denied(visit.tenant, kernel.clock.now())


@operation
async def resume(visit: Visit) -> None:
    """Lifts the kernel's stop, and one that the console put on this project alone."""
    kernel, broker = visit.kernel, visit.kernel.broker
    if STOP in await broker.revocations.denied(EVERY_TENANT, kernel.clock.now()):
        await kernel.resume()
    if await stopped(visit):
        await broker.event(visit.tenant, "resume")
        await broker.resume(visit.tenant)


@operation
async def shutdown(visit: Visit) -> None:
    os.kill(os.getpid(), signal.SIGTERM)


def _sha256(folder: str, name: str) -> str | None:
    file = Path(folder, name)
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None
