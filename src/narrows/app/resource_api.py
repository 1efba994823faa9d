"""What a resource asks of the kernel. Its credential names its tenant and its audience."""

import secrets
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from narrows.app.kernel import Kernel
from narrows.app.web import Web
from narrows.contract.artifact import Artifact
from narrows.contract.canonical import Object, digest
from narrows.contract.refusal import Refused
from narrows.contract.signed import key_set, verify
from narrows.resource.guard import MAX_ARTIFACT
from narrows.resource.line import API, CREDENTIAL
from narrows.resource.routes import answer
from narrows.wire.http import bearer, read_body

if TYPE_CHECKING:
    from narrows.app.serve import Served


class Resource(Struct, frozen=True):
    tenant: str
    audience: str


class _Asked(Struct, frozen=True):
    nonce: str = ""
    artifact: str = ""
    epoch: int = 0
    seconds: float = 0


async def issuer(kernel: Kernel, tenant: str) -> str:
    """Where this tenant's resources are answered: at `serve --url`, or else on this machine."""
    if web := kernel.part(_public).get(tenant):
        return web.url
    if kernel.role:
        raise Refused("serve.none", "This broker does not serve that tenant's resources.")
    return await kernel.part(mounted).start()


def routes(served: "Served") -> list[Route]:
    if served.listening.url or served.kernel.role:
        served.kernel.part(_public)[served.tenant] = served.web
        served.closing.callback(served.kernel.part(_public).pop, served.tenant)
    return _routes(served.kernel)


def _public(kernel: Kernel) -> dict[str, Web]:
    return {}


async def enrol(kernel: Kernel, tenant: str, audience: str) -> str:
    """A new credential. Earlier ones still work, so that replicas can change over."""
    root = await kernel.broker.keyring.roots.signer(tenant)
    credential = f"{CREDENTIAL}{tenant}_{secrets.token_hex(32)}~{root.id}"
    async with kernel.store.transaction(durable=True) as queries:
        await queries.one(
            "INSERT INTO resources VALUES ($1, $2, $3)",
            digest("resource", credential),
            tenant,
            audience,
        )
    await kernel.broker.event(tenant, "resource.add", audience=audience)
    return credential


async def dismiss(kernel: Kernel, tenant: str, audience: str) -> int:
    async with kernel.store.transaction(durable=True) as queries:
        gone = await queries.all(
            "DELETE FROM resources WHERE tenant = $1 AND audience = $2 RETURNING hash",
            tenant,
            audience,
        )
    await kernel.broker.event(tenant, "resource.remove", audience=audience)
    return len(gone)


def mounted(kernel: Kernel) -> Web:
    web = kernel.part(Web)
    web.mount(*_routes(kernel))
    return web


def _routes(kernel: Kernel) -> list[Route]:
    def route(name: str, serve: Callable[[Kernel, Resource, _Asked], Awaitable[Object]]) -> Route:
        async def endpoint(request: Request) -> JSONResponse:
            try:
                resource = await resource_of(
                    kernel, bearer(request.headers.get("authorization")) or ""
                )
                return JSONResponse(await serve(kernel, resource, await _read(request)))
            except Refused as refusal:
                return JSONResponse(refusal.said(), *answer(refusal))

        return Route(f"{API}/{name}", endpoint, methods=["POST"])

    served = {"lease": _lease, "news": _news, "keys": _keys, "redeem": _redeem}
    return [route(name, serve) for name, serve in served.items()]


async def resource_of(kernel: Kernel, credential: str) -> Resource:
    row = await kernel.store.one(
        "SELECT tenant, audience FROM resources WHERE hash = $1", digest("resource", credential)
    )
    if row is None:
        reason = "The kernel does not know this resource's credential."
        raise Refused("credential.invalid", reason, "Get one with `narrows resource add SERVER`.")
    return Resource(*row)


async def _read(request: Request) -> _Asked:
    try:
        return msgspec.json.decode(await read_body(request, 2 * MAX_ARTIFACT), type=_Asked)
    except msgspec.DecodeError as error:
        raise Refused("request.malformed", f"The body is not valid: {error}.") from None


async def _lease(kernel: Kernel, resource: Resource, asked: _Asked) -> Object:
    return {"lease": await kernel.broker.lease(resource.tenant, asked.nonce)}


async def _news(kernel: Kernel, resource: Resource, asked: _Asked) -> Object:
    return {"epoch": await kernel.broker.news(resource.tenant, asked.epoch, asked.seconds)}


async def _keys(kernel: Kernel, resource: Resource, asked: _Asked) -> Object:
    bundle = await kernel.broker.bundles.current(resource.tenant)
    verifiers = {name: verifier.key for name, verifier in bundle.verifiers.items()}
    return {
        "keys": await kernel.broker.keys(resource.tenant),
        "published": msgspec.to_builtins(
            await kernel.broker.published(resource.tenant, asked.nonce)
        ),
        "verifiers": verifiers,
    }


async def _redeem(kernel: Kernel, resource: Resource, asked: _Asked) -> Object:
    keys = key_set(await kernel.broker.keys(resource.tenant))
    if verify(asked.artifact, "at+jwt", keys, Artifact)[0].aud != resource.audience:
        raise Refused("artifact.audience", "This credential is for another resource.")
    bundle = await kernel.broker.bundles.current(resource.tenant)
    await kernel.broker.artifacts.redeem(resource.tenant, asked.artifact, bundle.timing.skew)
    return {"redeemed": True}
