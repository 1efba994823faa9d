"""The kernel's MCP gateway, and the servers behind it."""

from typing import TYPE_CHECKING

from narrows.adapters.mcp.gateway import Gateway
from narrows.adapters.mcp.instance import Reach
from narrows.app.kernel import Kernel
from narrows.app.launch import LocalServers
from narrows.contract.bundle import Bundle
from narrows.contract.task import Task
from narrows.wire.dialer import Dialer
from narrows.wire.upstream import Upstream

if TYPE_CHECKING:
    import aiohttp


def start(kernel: Kernel) -> Upstream:
    return kernel.part(gateway).servers


def gateway(kernel: Kernel) -> Gateway:
    async def headers(bundle: Bundle, server: str, task: Task | None) -> dict[str, str]:
        return {
            name: value
            if isinstance(value, str)
            else value.prefix + await kernel.point.broker.secret(bundle.tenant, value.secret)
            for name, value in bundle.servers[server].headers.items()
        }

    return Gateway(kernel.point, Reach(kernel.part(LocalServers), _dial, headers))


def _dial(bundle: Bundle, server: str) -> "aiohttp.ClientSession":
    return Dialer(bundle.servers[server].url, private=bundle.network.private).session()
