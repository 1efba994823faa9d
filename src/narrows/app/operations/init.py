"""What `narrows init` asks of the kernel."""

import asyncio
import hmac
from pathlib import Path

from narrows.app.door import Visit, operation
from narrows.app.pinning import pinned
from narrows.app.upstreams.mcp import gateway
from narrows.config.load import load_text
from narrows.config.servers import outline
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.wire.files import write_durably


@operation
async def trial(visit: Visit, text: str, name: str, environ: dict[str, str]) -> Object:
    """Starts one server that the operator has agreed to try, and signs nothing."""
    kernel = visit.kernel
    bundle = outline(load_text(text, visit.folder), visit.tenant, kernel.home)
    kernel.bundles.admit(bundle)
    bundle = await asyncio.to_thread(pinned, bundle, kernel.home, environ)
    tools, pins = await kernel.part(gateway).servers.discover(bundle, name)
    return {"tools": tools, "capabilities": list(pins["capabilities"])}


@operation
async def remember(visit: Visit, changes: str) -> None:
    """Sealed, because the clients' configs held secrets."""
    write_durably(_file(visit), visit.kernel.seal.encrypt(changes.encode()))


@operation
async def recall(visit: Visit) -> str:
    file = _file(visit)
    return visit.kernel.seal.decrypt(file.read_bytes()).decode() if file.exists() else "[]"


@operation
async def keep(visit: Visit, secrets: dict[str, str]) -> list[str]:
    """Returns the names of those that are new. None takes the place of another value."""
    broker = visit.kernel.broker
    held = await broker.secrets.names(visit.tenant)
    for name in secrets.keys() & held:
        value = await broker.secrets.get(visit.tenant, name)
        if not hmac.compare_digest(value.encode(), secrets[name].encode()):
            reason = f"narrows holds another value for the secret {name}."
            raise Refused("secret.differs", reason, f"Run `narrows secret remove {name}` first.")
    for name in (new := [name for name in secrets if name not in held]):
        await broker.secrets.set(visit.tenant, name, secrets[name])
        await broker.event(visit.tenant, "secret.set", name=name)
    return new


def _file(visit: Visit) -> Path:
    return visit.kernel.home / "clients" / visit.tenant
