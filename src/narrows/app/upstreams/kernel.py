"""The kernel's own tools."""

from functools import partial

from narrows.adapters.builtin.extract import extract
from narrows.adapters.builtin.tools import OwnTools, require_in_sight, reveal
from narrows.adapters.model.apis import Api
from narrows.app.kernel import Kernel
from narrows.contract.canonical import Object
from narrows.wire.upstream import Cleared


def start(kernel: Kernel) -> OwnTools:
    with_kernel = {"extract": partial(_extract, kernel), "delegate": partial(_delegate, kernel)}
    return OwnTools({"reveal": reveal, **with_kernel})


async def _delegate(kernel: Kernel, cleared: Cleared) -> Object:
    """I1: a model reads this answer, so it holds no credential."""
    require_in_sight(cleared, *cleared.arguments)
    tasks = kernel.steward
    child = await tasks.describe(await tasks.delegate(cleared.task, cleared.arguments))
    return {name: child[name] for name in ("id", "actions", "budget", "delegate")}


async def _extract(kernel: Kernel, cleared: Cleared) -> Object:
    from narrows.app.upstreams import model  # aiohttp is slow to import

    async def ask(api: Api, request: Object) -> tuple[int, bytes]:
        """An errand: the grant need not name it, but the budget, policy and classes apply."""
        call = partial(kernel.point.call, errand="free")
        answer = await kernel.part(model.start).ask(cleared.task, api, request, call=call)
        return answer.status, answer.body

    return await extract(cleared, ask)
