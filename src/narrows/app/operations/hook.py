"""The other end of `narrows hook`: the one call path, with nothing to forward."""

from narrows.app.door import Visit, sandbox_operation
from narrows.app.operations.mcp import task_for
from narrows.config.clients import hooks
from narrows.contract.canonical import parse
from narrows.contract.refusal import Refused
from narrows.wire.upstream import Cleared, Reply


@sandbox_operation
async def judge(visit: Visit, event: str, grant: str | None = None) -> None:
    """Returns if the client may go on. It never waits: if a hook is late, the tool runs."""
    task, point = await task_for(visit, grant), visit.kernel.point
    try:
        raw = parse(event.encode())
        calls = hooks.calls(raw, visit.folder, confined=visit.task is not None)
    except Refused as refusal:
        raise await point.refuse(task, "agent.other", refusal) from None
    for action, arguments in calls:
        await point.call(task, action, arguments, _left_to_the_client, wait=False)


async def _left_to_the_client(cleared: Cleared) -> Reply:
    return Reply()
