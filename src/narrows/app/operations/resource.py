"""Credentials for resources."""

from narrows.app import resource_api
from narrows.app.door import Visit, operation
from narrows.contract.refusal import Refused


@operation
async def add(visit: Visit, server: str) -> dict[str, str]:
    servers = (await visit.kernel.bundles.current(visit.tenant)).servers
    if server not in servers or not (audience := servers[server].audience):
        raise Refused(
            "resource.unknown",
            f"The applied config has no server {server:.80} with an `audience`.",
            'Set `audience = "NAME"` for it, and run `narrows apply`.',
        )
    issuer = await resource_api.issuer(visit.kernel, visit.tenant)
    credential = await resource_api.enrol(visit.kernel, visit.tenant, audience)
    return {"issuer": issuer, "audience": audience, "credential": credential}


@operation
async def remove(visit: Visit, server: str) -> int:
    """A server that has left the config is named by its audience."""
    servers = (await visit.kernel.bundles.current(visit.tenant)).servers
    audience = servers[server].audience if server in servers else server
    if removed := await resource_api.dismiss(visit.kernel, visit.tenant, audience):
        return removed
    raise Refused("resource.unknown", f"{server:.80} has no credential.")
