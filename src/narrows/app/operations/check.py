"""Dry runs: the same preparation and the same decision, with no charge, record or effect."""

from narrows.adapters.mcp.catalog import listed_names
from narrows.app.door import Visit, operation
from narrows.app.rehearsal import rehearse
from narrows.broker.tasks import named
from narrows.contract.bundle import OPERATOR
from narrows.contract.canonical import Object, parse
from narrows.contract.refusal import Refused
from narrows.contract.task import Task


@operation
async def reach(visit: Visit, grant: str | None) -> Object:
    from narrows.config.reach import report

    bundle = await visit.kernel.bundles.current(visit.tenant)
    if grant:
        named(bundle, grant)
    return {name: report(bundle, name) for name in ([grant] if grant else bundle.grants)}


@operation
async def call(
    visit: Visit, tool: str, arguments: str, grant: str, task_id: str | None, principal: str | None
) -> Object:
    broker, bundle = visit.kernel.broker, await visit.kernel.bundles.current(visit.tenant)
    if not isinstance(given := parse(arguments.encode(errors="surrogatepass")), dict):
        raise Refused("request.malformed", "The arguments are not a JSON object.")
    if task_id:
        task = (await broker.tasks.get(visit.tenant, task_id)).task
        authority = await broker.authority(task)
    else:
        who = principal or OPERATOR
        task = Task(id="", tenant=visit.tenant, agent="local", principal=who, grants=(grant,))
        authority = await broker.tasks.derive(bundle, task, None)
    listed = listed_names((each.server, each.name) for each in bundle.tools.values())
    actions = {
        bundle.tools[a].listed or n: a
        for n, a in zip(listed, map(".".join, listed.values()), strict=True)
    }
    action = tool if tool in bundle.tools else actions.get(tool, tool)
    record = await rehearse(
        broker, visit.kernel.point.screens, bundle, task, authority, action, given
    )
    shown = ("outcome", "action", "risk", "code", "reason", "targets", "needs")
    return {name: getattr(record, name) for name in shown}
