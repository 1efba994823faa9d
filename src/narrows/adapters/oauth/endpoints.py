"""The broker's endpoints. They translate, and the broker decides."""

from dataclasses import dataclass

from msgspec import structs
from starlette.requests import Request

from narrows.adapters.oauth import messages
from narrows.adapters.oauth.gate import Gate
from narrows.adapters.oauth.messages import Document
from narrows.broker.identity.clients import Client
from narrows.broker.identity.dpop import proven_key, require_key
from narrows.broker.identity.exchange import Asking, Issued
from narrows.broker.identity.jose import ALGORITHMS
from narrows.broker.identity.registry import registered
from narrows.broker.identity.service import Identities
from narrows.broker.identity.workloads import Evidence, Svid
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import Object, parse
from narrows.contract.identity import CLIENT
from narrows.contract.refusal import Refused
from narrows.wire.credentials import AUDIENCES, Audience


@dataclass(frozen=True)
class Call:
    identities: Identities
    gate: Gate
    bundle: Bundle
    request: Request

    async def key(self) -> str:
        """The one that the request proves, if any."""
        broker = self.identities.broker
        return await proven_key(broker.store, self.gate.proof(self.request), broker.clock.now())


async def svid(call: Call, form: messages.Attestation) -> Svid:
    evidence = Evidence(key=await call.key(), join_token=form.join_token, token=form.token)
    return await call.identities.workloads.attest(
        call.bundle, form.workload, evidence, call.gate.origins, form.audience or call.gate.issuer
    )


async def token(
    call: Call, form: messages.TokenExchange | messages.AuthorizationCode | messages.Refresh
) -> Issued:
    if isinstance(form, messages.TokenExchange):
        return structs.replace(await _exchange(call, form), issued_token_type=messages.ACCESS_TOKEN)
    if _audiences(call, form.resource) - {"mcp"}:
        raise Refused("resource.unknown", "A client can be connected to /mcp only.")
    clients, bundle, key = call.identities.clients, call.bundle, await call.key()
    if isinstance(form, messages.Refresh):
        return await clients.refresh(bundle, form.refresh_token, form.client_id, form.scope, key)
    return await clients.redeem(
        bundle, form.code, form.client_id, form.redirect_uri, form.code_verifier, key
    )


async def register(call: Call, client: Client) -> messages.Registered:
    id = call.identities.clients.register(call.bundle.tenant, client)
    return messages.Registered(id, client.client_name, client.redirect_uris)


async def introspect(call: Call, form: messages.Token) -> messages.Introspection:
    gate, broker = call.gate, call.identities.broker
    raw, proof = gate.presented(call.request)
    workload = await call.identities.workloads.verify(call.bundle, raw, gate.origins)
    require_key(await proven_key(broker.store, proof, broker.clock.now(), raw), workload.key)
    if (terms := await call.identities.exchange.active(call.bundle, form.token)) is None:
        return messages.Introspection(active=False)
    task, act = terms.task, dict[str, object]()
    for agent in (*task.delegators, task.agent):
        act = {"sub": agent, "act": act} if act else {"sub": agent}
    return messages.Introspection(
        active=True,
        iss=gate.issuer,
        aud=[f"{gate.issuer}/{each}" for each in sorted(terms.audiences)],
        sub=task.principal,
        client_id=task.agent,
        act=act,
        scope=task.grants[-1],
        task=task.id,
        token_type="DPoP" if terms.key else "Bearer",
        cnf={"jkt": terms.key} if terms.key else {},
        iat=int(terms.issued),
        exp=int(terms.expires),
    )


async def revoke(call: Call, form: messages.Token) -> Document:
    await call.identities.revoke(call.bundle.tenant, form.token, await call.key())
    return {}


async def jwks(call: Call) -> Document:
    return {"keys": await call.identities.broker.keys(call.bundle.tenant)}


async def trust_bundle(call: Call) -> Document:
    return await call.identities.workloads.trust_bundle(call.bundle)


async def server_metadata(call: Call) -> Document:
    url = call.gate.issuer
    return {
        "issuer": url,
        "authorization_endpoint": f"{url}/oauth/authorize",
        "token_endpoint": f"{url}/oauth/token",
        "registration_endpoint": f"{url}/oauth/register",
        "introspection_endpoint": f"{url}/oauth/introspect",
        "revocation_endpoint": f"{url}/oauth/revoke",
        "jwks_uri": f"{url}/oauth/jwks",
        "scopes_supported": _scopes(call),
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": ["authorization_code", "refresh_token", messages.EXCHANGE],
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "introspection_endpoint_auth_methods_supported": ["Bearer", "DPoP"],
        "code_challenge_methods_supported": ["S256"],
        "dpop_signing_alg_values_supported": ALGORITHMS,
        "authorization_details_types_supported": [messages.DETAIL],
        "authorization_response_iss_parameter_supported": True,
    }


async def resource_metadata(call: Call) -> Document:
    if (audience := call.request.path_params["resource"]) not in AUDIENCES:
        raise Refused("route.unknown", "There is no such resource.")
    return {
        "resource": f"{call.gate.origin(call.request)}/{audience}",
        "resource_name": "narrows",
        "authorization_servers": [call.gate.issuer],
        "scopes_supported": _scopes(call),
        "bearer_methods_supported": ["header"],
        "dpop_signing_alg_values_supported": ALGORITHMS,
    }


async def _exchange(call: Call, form: messages.TokenExchange) -> Issued:
    exchange = call.identities.exchange
    asking = Asking(
        subject=form.subject_token,
        actor=form.actor_token,
        grant=form.scope,
        audiences=_audiences(call, form.resource + form.audience),
        key=await call.key(),
        here=call.gate.origins,
    )
    if not form.subject_token.startswith("narrows_"):
        if form.authorization_details:
            remedy = "Start the task, then exchange its credential for a narrower one."
            raise Refused("details.invalid", "A new task gets its grant whole.", remedy)
        return await exchange.start(call.bundle, asking)
    issued = await exchange.narrow(call.bundle, asking, wish := _wish(form.authorization_details))
    broker = call.identities.broker
    task = (await broker.tasks.get(call.bundle.tenant, issued.task)).task
    grant = (await broker.authority(task)).grant
    granted = {
        "type": messages.DETAIL,
        **wish,
        "calls": grant.budget.calls,
        "delegate": grant.depth,
    }
    return structs.replace(issued, authorization_details=[granted])


def _wish(details: str) -> Object:
    match parse(details.encode()) if details else None:
        case [{"type": messages.DETAIL} as entry]:
            return {str(name): value for name, value in entry.items() if name != "type"}
    raise Refused(
        "details.invalid",
        f"`authorization_details` must be a list of one entry of the type {messages.DETAIL}.",
        'Give it `allow`, as in {"allow": ["mail.read"], "calls": 20}.',
    )


def _audiences(call: Call, resources: list[str]) -> frozenset[Audience]:
    known = {f"{origin}/{each}": each for origin in call.gate.origins for each in AUDIENCES}
    try:
        return frozenset(known[resource.rstrip("/")] for resource in resources)
    except KeyError as error:
        remedy = f"Use {call.gate.issuer}/mcp, /model, /api or /a2a."
        raise Refused("resource.unknown", f"{error!s:.200} is no resource here.", remedy) from None


def _scopes(call: Call) -> list[str]:
    return [name for name in registered(call.bundle, CLIENT).grants if name in call.bundle.grants]
