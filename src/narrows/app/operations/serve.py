import msgspec

from narrows.adapters.oauth.local import workload_socket
from narrows.app.door import Visit, operation
from narrows.app.identity import identities
from narrows.app.serve import Listening, serving
from narrows.contract.canonical import Json


@operation
async def serve(visit: Visit, **listening: Json) -> None:
    """Until the command says to stop, or goes away."""
    kernel, tenant = visit.kernel, visit.tenant
    async with serving(kernel, tenant, msgspec.convert(listening, Listening)) as served:
        if path := served.listening.workload_socket:
            attesting = workload_socket(kernel.part(identities), served.gate, path)
            await served.closing.enter_async_context(attesting)
        provider = (await kernel.bundles.current(tenant)).identity.provider
        url = served.web.url
        await kernel.broker.event(tenant, "serve", url=url)
        await visit.send(
            {
                "url": url,
                "mcp": f"{url}/mcp",
                "console": f"{url}/console/{tenant}/",
                "provider": provider.issuer if provider else None,
            }
        )
        await visit.receive()
