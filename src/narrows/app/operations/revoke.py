from narrows.app.door import Visit, operation
from narrows.app.operations import key
from narrows.contract.canonical import Object
from narrows.contract.lease import Revocable
from narrows.contract.refusal import Refused


@operation
async def add(visit: Visit, kind: Revocable, id: str) -> Object:
    """A slip of the keys must not pass for a revocation, so `id` has to name something."""
    kernel, tenant = visit.kernel, visit.tenant
    if kind == "key":
        await key.revoke(visit, id)
        return {"revoked": kind, "id": id}
    if kind == "policy":
        newest = (await kernel.broker.bundles.recent(tenant)).bundle.version
        known = [str(version) for version in range(newest, 0, -1)]
        id = known[0] if id == "current" else id
    elif kind == "agent":
        known = [id]  # one that has never run can be barred
    elif kind == "task":
        known = [(await kernel.broker.tasks.get(tenant, id)).task.id]
    else:
        bundle = (await kernel.broker.bundles.recent(tenant)).bundle
        known = list(bundle.grants if kind == "grant" else bundle.servers)
    if id not in known:
        reason = f"There is no {kind} {id:.80}."
        raise Refused("revoke.unknown", reason, f"Choose from: {', '.join(known[:20])}.")
    await kernel.broker.revoke(tenant, kind, id)
    return {"revoked": kind, "id": id}


@operation
async def undo(visit: Visit, id: str) -> object:
    from narrows.app.undo import undo

    return await undo(visit.kernel, visit.tenant, id)


@operation
async def lift(visit: Visit, kind: Revocable, id: str) -> None:
    broker = visit.kernel.broker
    if kind not in ("grant", "agent", "server"):
        raise Refused("revoke.final", f"A revoked {kind} stays revoked.")
    if not await broker.revocations.lift(visit.tenant, f"{kind}:{id}"):
        raise Refused("revoke.unknown", f"The {kind} {id:.80} is not revoked.")
    await broker.changed(visit.tenant)
    await broker.event(visit.tenant, "revoke.lift", name=f"{kind}:{id}")
