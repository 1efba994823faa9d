"""The other end of `narrows mcp`."""

import asyncio

from narrows.app.door import Visit, sandbox_operation
from narrows.app.upstreams.mcp import gateway
from narrows.contract.bundle import OPERATOR
from narrows.contract.refusal import Refused
from narrows.contract.task import Task


@sandbox_operation
async def serve(visit: Visit, grant: str | None = None) -> None:
    if len(visit.descriptors) != 2:
        raise Refused("request.invalid", "The gateway needs an input and an output.")
    task = await task_for(visit, grant)
    serving = asyncio.create_task(visit.kernel.part(gateway).serve(task, *visit.descriptors))
    killed = asyncio.create_task(visit.receive())  # the command says nothing more while it lives
    try:
        await asyncio.wait([serving, killed], return_when=asyncio.FIRST_COMPLETED)
        if serving.done():
            serving.result()
    finally:
        serving.cancel()
        killed.cancel()
        await asyncio.gather(serving, killed, return_exceptions=True)


async def task_for(visit: Visit, grant: str | None) -> Task:
    if visit.task is None:
        bundle = await visit.kernel.bundles.current(visit.tenant)
        return await visit.kernel.broker.tasks.shared(bundle, grant or "default", "local", OPERATOR)
    # I1: a sandbox cannot choose its grant, and a client must not get another than it named.
    if grant is not None and grant not in visit.task.grants:
        raise Refused(
            "grant.fixed",
            f"This run has the grant {visit.task.grants[-1]}.",
            "Leave out --grant here, and give it to `narrows run`.",
        )
    return visit.task
