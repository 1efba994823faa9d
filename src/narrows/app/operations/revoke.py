from contextlib import suppress

from narrows.app.door import Visit, operation
from narrows.contract.canonical import Object
from narrows.contract.lease import Revocable
from narrows.contract.refusal import Refused
from narrows.wire.roles import Unreachable


@operation
async def add(visit: Visit, kind: Revocable, id: str) -> Object:
    """A slip of the keys must not pass for a revocation, so `id` has to name something."""
    kernel, tenant = visit.kernel, visit.tenant
    if kind == "key":
        keys = await kernel.broker.keys(tenant) + await kernel.broker.svid_keys.public(tenant)
        with suppress(Unreachable):  # the deny-list is the broker's, and needs no control
            keys += await kernel.control.keys(tenant)
        known = [key["kid"] for key in keys]
        with suppress(Refused):
            known.append((await kernel.broker.bundles.current(tenant)).key)
    elif kind == "policy":
        newest = (await kernel.broker.bundles.current(tenant)).version
        known = [str(version) for version in range(newest, 0, -1)]
        id = known[0] if id == "current" else id
    elif kind == "agent":
        known = [id]  # one that has never run can be barred
    elif kind == "task":
        known = [(await kernel.broker.tasks.get(tenant, id)).task.id]
    else:
        bundle = await kernel.broker.bundles.current(tenant)
        known = list(bundle.grants if kind == "grant" else bundle.servers)
    if id not in known:
        reason = f"There is no {kind} {id:.80}."
        raise Refused("revoke.unknown", reason, f"Choose from: {', '.join(known[:20])}.")
    await kernel.broker.revoke(tenant, kind, id)
    if kind == "key":
        try:
            await kernel.control.keyring.revoke(tenant, id)
        except Unreachable as cut:
            reason = f"No point takes the key now, but control may still sign with it. {cut.reason}"
            raise Unreachable(cut.code, reason, "Revoke it again once control is back.") from None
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
