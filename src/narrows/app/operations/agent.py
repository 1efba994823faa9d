"""Workloads, for the operator."""

from narrows.app.approvals import public_urls
from narrows.app.door import Visit, operation
from narrows.app.identity import identities
from narrows.broker.identity.workloads import Svid, spiffe_id, workloads
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused


@operation
async def listing(visit: Visit) -> list[Object]:
    kernel, found = visit.kernel, []
    bundle = await kernel.bundles.current(visit.tenant)
    denied = await kernel.broker.revocations.denied(visit.tenant, kernel.clock.now())
    for workload in workloads(bundle):
        kind, _, name = workload.partition("/")
        entry: Object = {"workload": workload, "spiffe_id": spiffe_id(bundle, workload)}
        entry["revoked"] = f"{kind.replace('peer', 'server')}:{name}" in denied
        if kind == "agent":
            agent = bundle.identity.agents[name]
            entry |= {"owner": agent.owner, "tier": agent.tier, "grants": agent.grants}
        found.append(entry)
    return found


@operation
async def join(visit: Visit, workload: str, seconds: float) -> str:
    bundle = await visit.kernel.bundles.current(visit.tenant)
    return await visit.kernel.part(identities).workloads.invite(bundle, workload, seconds)


@operation
async def leave(visit: Visit, workload: str) -> int:
    return await visit.kernel.part(identities).workloads.dismiss(visit.tenant, workload)


@operation
async def svid(visit: Visit, workload: str, audience: str) -> Svid:
    kernel = visit.kernel
    if not (audience := audience or kernel.part(public_urls).get(visit.tenant, "")):
        remedy = "Add --audience, or run `narrows serve`."
        raise Refused("workload.audience", "An SVID needs an audience.", remedy)
    bundle = await kernel.bundles.current(visit.tenant)
    return await kernel.part(identities).workloads.issue(bundle, workload, audience, "operator")
