"""The kernel's MCP gateway, and the servers behind it."""

from functools import partial
from typing import TYPE_CHECKING

from narrows.adapters.mcp.gateway import Gateway
from narrows.adapters.mcp.instance import Reach
from narrows.app.kernel import Kernel
from narrows.app.launch import LocalServers
from narrows.contract.bundle import Bundle
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.wire.dialer import Dialer
from narrows.wire.secrets import filled
from narrows.wire.upstream import Unsent, Upstream

if TYPE_CHECKING:
    import aiohttp

    from narrows.broker.logins import Logins


def start(kernel: Kernel) -> Upstream:
    return kernel.part(gateway).servers


def gateway(kernel: Kernel) -> Gateway:
    async def headers(bundle: Bundle, server: str, task: Task | None) -> dict[str, str]:
        secret = partial(kernel.point.broker.secret, bundle.tenant)
        stated = await filled(bundle.servers[server].headers, secret)
        if not (login := bundle.servers[server].login):
            return stated
        try:
            if task:
                token = await kernel.steward.token(bundle.tenant, server, task.principal)
            else:
                token = await kernel.part(logins).token(bundle, server, login)
        except Refused as refusal:
            raise Unsent.of(refusal) from None
        others = {name: value for name, value in stated.items() if name.lower() != "authorization"}
        return others | {"Authorization": f"Bearer {token}"}

    return Gateway(kernel.point, Reach(kernel.part(LocalServers), _dial, headers))


def logins(kernel: Kernel) -> "Logins":
    from narrows.broker.logins import Logins  # most kernels sign in nowhere

    return Logins(kernel.broker.store, kernel.seal, kernel.clock)


def _dial(bundle: Bundle, server: str) -> "aiohttp.ClientSession":
    return Dialer(bundle.servers[server].url, private=bundle.network.private).session()
