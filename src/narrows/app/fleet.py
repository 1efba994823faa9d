"""One role of a fleet, as a process of its own: `narrows serve --role`."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from cryptography.fernet import Fernet
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from narrows.app import telemetry
from narrows.app.components import Components
from narrows.app.door import door
from narrows.app.kernel import Kernel
from narrows.app.local import ROLE, on_signal
from narrows.app.premises import read_premises
from narrows.app.serve import Listening, Part, bind, serving
from narrows.contract.canonical import Object
from narrows.contract.lease import Health
from narrows.contract.refusal import Refused
from narrows.wire import roles, rpc
from narrows.wire.clock import Clock
from narrows.wire.home import SOCKET
from narrows.wire.peer import Callers, Peer
from narrows.wire.steward import Steward

Role = Literal["control", "broker", "gateway"]

_DRAIN_SECONDS = 2


class Post(Struct, frozen=True, kw_only=True):
    role: Role
    tenant: str  # the one that `listening` serves
    listening: Listening
    peers: list[str]  # of the role above this one
    peer_listen: tuple[str, int]  # for the role below this one


async def play(home: Path, post: Post, tell: Callable[[Object], None]) -> None:
    """Until a signal. `tell` is given each address as the role starts to listen there."""
    leave = on_signal()
    (home / ROLE).write_text(post.role)
    async with AsyncExitStack() as stack:
        kernel = await stack.enter_async_context(await _kernel(home, post, stack))
        await stack.enter_async_context(door(kernel, home / SOCKET))
        health = [
            Route(f"/{name}", partial(_health, kernel, post, name))
            for name in ("healthz", "readyz")
        ]
        if post.role != "gateway":
            sockets = bind(*post.peer_listen)
            web = await kernel.part(Components).listen(sockets, _offered(kernel, post.role))
            web.mount(*health)
            stack.push_async_callback(web.stop, _DRAIN_SECONDS)
            tell(
                {
                    "role": post.role,
                    "peer": f"https://{post.peer_listen[0]}:{sockets[0].getsockname()[1]}",
                }
            )
        if post.role != "control" and await _applied(kernel, post.tenant, leave):
            parts = [*_parts(post.role), lambda served: health]
            served = await stack.enter_async_context(
                serving(kernel, post.tenant, post.listening, parts)
            )
            tell({"role": post.role, "url": served.web.url, "port": served.web.port})
        await leave.wait()


async def _kernel(home: Path, post: Post, stack: AsyncExitStack) -> Kernel:
    clock = Clock()
    if post.role == "control":
        return Kernel(home, clock, role=post.role, **await _stored())
    peer = Peer("control" if post.role == "broker" else "broker", post.peers, clock)
    stack.push_async_callback(peer.close)
    await peer.join(home / "membership.json", os.environ.get("NARROWS_INVITATION", ""))

    def reach(protocol: Any, role: str) -> Any:
        return rpc.client(protocol, lambda name, body: peer.send(f"{role}/{name}", body))

    pins = dict(
        zip(
            ("NARROWS_CONTROL_ROOT", "NARROWS_BROKER_ROOT"),
            peer.membership.roots.split("~"),
            strict=False,
        )
    )
    premises = read_premises(
        pins | {name: text for name, text in os.environ.items() if text}, fleet=True
    )
    own = partial(Kernel, home, clock, role=post.role, name=peer.membership.id, premises=premises)
    if post.role == "broker":
        return own(control=reach(roles.Office, "control"), **await _stored())
    broker = reach(roles.Broker, "broker")
    broker.identify = Callers(broker, clock).identify
    return own(
        control=reach(roles.Control, "control"), broker=broker, steward=reach(Steward, "steward")
    )


def _offered(kernel: Kernel, role: Role) -> dict[str, tuple[Any, Any]]:
    """Who may ask what. A gateway reads bundles through its broker, and can publish none."""
    if role == "control":
        return {"control": (roles.Office, kernel.control)}
    return {
        "broker": (roles.Broker, kernel.broker),
        "steward": (Steward, kernel.steward),
        "control": (roles.Control, kernel.control),
    }


async def _applied(kernel: Kernel, tenant: str, leave: asyncio.Event) -> bool:
    """A new fleet has no bundle until `apply` is run at a broker."""
    told = ""
    while not leave.is_set():
        try:
            await kernel.bundles.current(tenant)
            return True
        except Refused as refusal:
            if told != (told := refusal.code):
                logging.getLogger(__name__).warning("waiting for a bundle: %s", refusal)
        with suppress(TimeoutError):
            await asyncio.wait_for(leave.wait(), 0.25)
    return False


async def _health(kernel: Kernel, post: Post, name: str, request: Request) -> Response:
    """Says no more than a status, since it is asked with no credential."""
    try:
        if name == "readyz":
            await kernel.store.one("SELECT 1")
        if name == "readyz" and post.role == "gateway":
            tenancy = kernel.point.tenancy(post.tenant)
            await tenancy.lease()
            return Response(status_code=200 if tenancy.keeper.health() == Health.HEALTHY else 503)
    except Refused:
        return Response(status_code=503)
    return Response()


async def _stored() -> Object:
    url = _setting("NARROWS_DATABASE", 'a PostgreSQL URL, or to "sqlite" for a lone replica')
    if url == "sqlite":
        return {}
    from narrows.store.postgres import Postgres

    return {"seal": _seal(), "store": await Postgres.open(url)}


def _seal() -> Fernet:
    what = "32 random bytes in base64, the same for every replica: `openssl rand -base64 32`"
    try:
        return Fernet(_setting("NARROWS_SEAL_KEY", what))
    except ValueError:
        raise Refused("fleet.setting", f"NARROWS_SEAL_KEY is not {what}.") from None


def _setting(name: str, what: str) -> str:
    """Taken out of the environment, so that no process that the kernel starts has it."""
    if not (value := os.environ.pop(name, "")):
        raise Refused("fleet.setting", f"This role needs {name}.", f"Set it to {what}.")
    return value


def _parts(role: Role) -> list[Part]:
    """Each role imports only what it serves."""
    if role == "gateway":
        from narrows.app import gateways

        return [gateways.routes, telemetry.routes]
    from narrows.app import identity, resource_api
    from narrows.app.doctor import rounds

    return [identity.routes, resource_api.routes, telemetry.routes, rounds.routes]
