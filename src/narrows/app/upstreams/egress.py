"""The network has no upstream of its own: each request brings its connection along."""

from narrows.app.kernel import Kernel
from narrows.wire.upstream import Cleared, Reply, Unsent


class _Nowhere:
    async def forward(self, cleared: Cleared) -> Reply:
        raise Unsent("request.protocol", "Network requests are made through the egress proxy.")

    async def close(self) -> None:
        pass


def start(kernel: Kernel) -> _Nowhere:
    return _Nowhere()
