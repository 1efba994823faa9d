"""Workloads prove who they are, and get a SPIFFE JWT-SVID that says so.

A workload is "agent/NAME", "server/NAME", "peer/NAME" or "kernel/ROLE".
"""

import re
from collections.abc import Collection

from msgspec import Struct

from narrows.broker.broker import Broker
from narrows.broker.identity.dpop import require_key
from narrows.broker.identity.issuers import Issuers
from narrows.broker.identity.jose import Unverified
from narrows.broker.identity.tickets import Tickets, new_family
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import Object
from narrows.contract.identity import CLIENT, Attestor
from narrows.contract.refusal import Refused

_KINDS = {"mcp": "server", "http": "server", "a2a": "peer"}
_ROLES = ("control", "broker", "gateway")
_REJOIN_SECONDS = 7 * 86_400


class Evidence(Struct, frozen=True, kw_only=True):
    key: str = ""  # the thumbprint of one that the request has proven
    join_token: str = ""
    token: str = ""  # from an issuer, or a federated trust domain
    uid: int | None = None  # as the operating system states it


class Svid(Struct, frozen=True, omit_defaults=True):
    svid: str
    spiffe_id: str
    expires_in: int
    join_token: str = ""  # the next one, in place of the one that was spent


class SvidClaims(Struct, frozen=True, omit_defaults=True):
    sub: str
    aud: list[str]
    iat: int
    exp: int
    cnf: dict[str, str] = {}


class Workload(Struct, frozen=True):
    """One that has shown a good SVID."""

    name: str
    key: str  # which it must prove, if any


class _Join(Struct, frozen=True):
    workload: str
    key: str = ""


def workloads(bundle: Bundle) -> list[str]:
    names = [f"agent/{name}" for name in bundle.identity.agents if name != CLIENT]
    for name, server in bundle.servers.items():
        if server.protocol in _KINDS and re.fullmatch(r"[\w-]+", name, re.ASCII):
            names.append(f"{_KINDS[server.protocol]}/{name}")
    return names + [f"kernel/{role}" for role in _ROLES]


def spiffe_id(bundle: Bundle, workload: str) -> str:
    return f"spiffe://{bundle.identity.trust_domain or f'{bundle.tenant}.internal'}/{workload}"


class Workloads:
    def __init__(self, broker: Broker, issuers: Issuers, tickets: Tickets) -> None:
        self._broker, self._issuers, self._tickets = broker, issuers, tickets

    async def attest(
        self, bundle: Bundle, name: str, evidence: Evidence, here: Collection[str], audience: str
    ) -> Svid:
        """`here` are this kernel's addresses: a token for anyone else proves nothing."""
        await self._require_current(bundle, name)
        agent = bundle.identity.agents.get(name[6:]) if name.startswith("agent/") else None
        attestors, key, rejoin = agent.attestors if agent else (), evidence.key, ""
        require_key(key, agent.key if agent else "")
        if evidence.join_token:
            way, rejoin = "join", await self._rejoin(bundle.tenant, name, evidence)
        elif evidence.token:
            way = await self._vouched(bundle, attestors, evidence.token, here)
        elif evidence.uid is not None and Attestor(uid=evidence.uid) in attestors:
            way = f"uid {evidence.uid}"
        elif agent and agent.key and not attestors:
            way = "key"
        else:
            raise _unattested()
        issued = await self.issue(bundle, name, audience, way, key)
        return Svid(issued.svid, issued.spiffe_id, issued.expires_in, rejoin)

    async def issue(
        self, bundle: Bundle, name: str, audience: str, way: str, key: str = ""
    ) -> Svid:
        await self._require_current(bundle, name)
        id, now = spiffe_id(bundle, name), int(self._broker.clock.now())
        seconds = max(int(bundle.timing.token), 1)
        claims = SvidClaims(id, [audience], now, now + seconds, {"jkt": key} if key else {})
        await self._broker.event(
            bundle.tenant, "identity.svid", workload=name, way=way, audience=audience
        )
        return Svid(await self._broker.svid_keys.sign(bundle.tenant, "JWT", claims), id, seconds)

    async def verify(self, bundle: Bundle, raw: str, here: Collection[str]) -> Workload:
        token = Unverified(raw, "workload.svid", "SVID")
        keys = token.candidates(await self._broker.svid_keys.public(bundle.tenant))
        claims, signer = token.accept(keys, here, self._broker.clock.now())
        name = claims.sub.removeprefix(spiffe_id(bundle, ""))
        await self._require_current(bundle, name, f"key:{signer}")
        agent = bundle.identity.agents.get(name[6:]) if name.startswith("agent/") else None
        return Workload(name, (agent and agent.key) or token.claims.get("cnf", {}).get("jkt", ""))

    async def trust_bundle(self, bundle: Bundle) -> Object:
        keys = await self._broker.svid_keys.public(bundle.tenant)
        return {
            "keys": [key | {"use": "jwt-svid"} for key in keys],
            "spiffe_refresh_hint": max(int(bundle.timing.lease), 1),
        }

    async def invite(self, bundle: Bundle, name: str, seconds: float) -> str:
        await self._require_current(bundle, name)
        await self._broker.event(bundle.tenant, "identity.join", workload=name)
        family = new_family(f"{name} ")
        return await self._tickets.issue("join", bundle.tenant, family, _Join(name), seconds)

    async def dismiss(self, tenant: str, name: str) -> int:
        ended = await self._tickets.end_all(tenant, f"{name} ")
        await self._broker.event(tenant, "identity.leave", workload=name)
        return ended

    async def _rejoin(self, tenant: str, name: str, evidence: Evidence) -> str:
        join, family = await self._tickets.read("join", tenant, evidence.join_token, _Join)
        if join.workload != name:
            raise _unattested()
        require_key(evidence.key, join.key)
        await self._tickets.spend("join", tenant, evidence.join_token, family)
        following = _Join(name, evidence.key)
        return await self._tickets.issue("join", tenant, family, following, _REJOIN_SECONDS)

    async def _vouched(
        self, bundle: Bundle, attestors: tuple[Attestor, ...], raw: str, here: Collection[str]
    ) -> str:
        token, identity = Unverified(raw, "workload.token", "workload's token"), bundle.identity
        issuer, subject = str(token.claims.get("iss")), str(token.claims.get("sub"))
        if subject and Attestor(spiffe=subject) in attestors:
            issuer = subject.split("/")[2]
            await self._issuers.verify(bundle, token, issuer, identity.federation[issuer], here)
        elif issuer and Attestor(issuer=issuer, subject=subject) in attestors:
            await self._issuers.verify(bundle, token, issuer, identity.issuers[issuer], here)
        else:
            raise _unattested()
        return f"{subject} at {issuer}"

    async def _require_current(self, bundle: Bundle, workload: str, *more: str) -> None:
        if workload not in workloads(bundle):
            reason = f"The applied config has no workload {workload:.80}."
            raise Refused("workload.unknown", reason, "See `narrows agent list`.")
        kind, _, name = workload.partition("/")
        names = [f"{each}:{name}" for each in (("agent", "server") if kind == "peer" else (kind,))]
        await self._broker.revocations.require_none(
            bundle.tenant, [*names, *more, *bundle.revocable]
        )


def _unattested() -> Refused:
    return Refused(
        "workload.unattested",
        "Nothing in the request proves that it comes from this workload.",
        "Send a join token, or what one of its `attestors` asks for.",
    )
