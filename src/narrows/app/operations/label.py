"""I3: a label stays on a folder or a memory until the owner of its class clears it."""

import os
from contextlib import suppress

import msgspec

from narrows.app.approvals import approvals
from narrows.app.door import Visit, operation
from narrows.broker.approvals.approvers import Key
from narrows.broker.approvals.ceremony import Ceremony, Proof
from narrows.broker.labels import overlap
from narrows.contract.bundle import OPERATOR, Bundle
from narrows.contract.canonical import Object, digest
from narrows.contract.flow import stores
from narrows.contract.refusal import Refused


@operation
async def listed(visit: Visit) -> list[Object]:
    """Those on any folder of this machine, and on this project's memories."""
    bundle = await visit.kernel.bundles.current(visit.tenant)
    owners = {name: each.owner for name, each in bundle.classes.items()}
    return [
        {"store": store.removeprefix(f"{bundle.tenant}:"), "class": name, "owner": owners.get(name)}
        for store, name in await visit.kernel.broker.labels.all()
        if os.path.isabs(store) or store.startswith(f"{bundle.tenant}:")
    ]


@operation
async def signer(visit: Visit, store: str, name: str) -> Key | None:
    """The owner's terminal key. The operator, whose socket this is, needs none."""
    if (owner := await _owner(visit, _full(visit, store), name)) == OPERATOR:
        return None
    keys = await approvals(visit.kernel).approvers.keys(visit.tenant)
    if mine := [key for key in keys if (key.person, key.kind) == (owner, "terminal")]:
        return mine[-1]
    reason = f"Only {owner} may clear {name}, and has no terminal key."
    raise Refused("key.unknown", reason, "They can get one with `narrows enrol`.")


@operation
async def begin(visit: Visit, store: str, name: str) -> Ceremony:
    owner = await _owner(visit, store := _full(visit, store), name)
    ceremonies = approvals(visit.kernel).ceremonies
    return await ceremonies.open("clear", visit.tenant, owner, request=_hash(store, name))


@operation
async def clear(visit: Visit, store: str, name: str, proof: Object | None = None) -> None:
    owner = await _owner(visit, store := _full(visit, store), name)
    if owner != OPERATOR:
        refusal = Refused("label.owner", f"Only {owner} may clear {name}, by a ceremony for that.")
        if proof is None:
            raise refusal
        service, answer = approvals(visit.kernel), msgspec.convert(proof, Proof)
        ceremony = await service.ceremonies.spend(visit.tenant, answer.ceremony, "clear")
        if (ceremony.person, ceremony.request) != (owner, _hash(store, name)):
            raise refusal
        await service.approvers.verify(ceremony, answer, "")
    broker = visit.kernel.broker
    await broker.event(visit.tenant, "label.clear", store=store, label=name, person=owner)
    await broker.labels.clear(store, name)


async def _owner(visit: Visit, store: str, name: str) -> str:
    kernel = visit.kernel
    if (store, name) not in await kernel.broker.labels.all():
        reason = f"There is no label {name:.80} on {store:.300}."
        raise Refused("label.unknown", reason, "See `narrows label list`.")
    if (found := (await kernel.bundles.current(visit.tenant)).classes.get(name)) is None:
        reason = f"The applied config has no class {name}, so it names no owner."
        raise Refused("label.owner", reason, f"Add [classes.{name}] and run `narrows apply`.")
    # Another project's config cannot make itself the owner of what this one guards.
    for tenant in await kernel.control.tenants():
        other = None
        with suppress(Refused):
            other = await kernel.bundles.current(tenant)
        if other and _mounts(other, store) and other.classes.get(name, found).owner != found.owner:
            reason = (
                f"The project in {other.folder} also uses {store}, and has another owner for it."
            )
            raise Refused("label.owner", reason, f"Give {name} the same owner in both.")
    await kernel.broker.labels.require_clearable(store, name)
    return found.owner


def _mounts(bundle: Bundle, store: str) -> bool:
    mounts = [each for server in bundle.servers for each in stores(bundle, server)[0]]
    mounts += [each for box in bundle.sandboxes.values() for each in box.read + box.write]
    return any(overlap(store, each) for each in mounts)


def _full(visit: Visit, store: str) -> str:
    return store if os.path.isabs(store) else f"{visit.tenant}:{store}"


def _hash(store: str, name: str) -> str:
    return digest("clear", [store, name])
