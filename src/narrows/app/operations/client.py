"""The other end of `narrows.client`, on this machine."""

from narrows.app.door import Visit, operation
from narrows.app.gateways import LocalGateways
from narrows.app.operations import task
from narrows.broker.identity.registry import registered, require_issuable
from narrows.broker.identity.workloads import spiffe_id
from narrows.contract.canonical import Object


@operation
async def attend(visit: Visit) -> None:
    """Says where the gateways are. The kernel then stays until the program leaves."""
    await visit.send(await visit.kernel.part(LocalGateways).url(visit.tenant))
    await visit.receive()


@operation
async def start(
    visit: Visit, grant: str, agent: str, principal: str | None, user: str | None
) -> Object:
    """A person's token is held to all that `narrows serve` would hold it to."""
    if user is None:
        return await task.start(visit, grant, agent, principal)
    from narrows.app.identity import identities

    kernel, broker = visit.kernel, visit.kernel.broker
    bundle = await broker.bundles.current(visit.tenant)
    known, id = registered(bundle, agent), spiffe_id(bundle, f"agent/{agent}")
    person = await kernel.part(identities).people.behind(bundle, user, known, id)
    require_issuable(bundle, agent, person, grant)
    started = await broker.start(visit.tenant, grant, agent, person.name)
    started = await broker.tasks.signed_in(started, person.roles)
    credential = await broker.credentials.issue(started, vetted=True)
    return {"id": started.id, "credential": credential}
