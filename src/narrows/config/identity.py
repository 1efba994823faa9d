"""[agents], [identity] and each grant's `holders`."""

import re
from collections.abc import Iterable

from msgspec import structs

from narrows.broker.identity.jose import public_key
from narrows.config.keys import Key, nearest, several
from narrows.config.load import Loaded
from narrows.config.schema import AgentTable, AttestorTable, KeysTable, ProviderTable
from narrows.contract.bundle import OPERATOR
from narrows.contract.canonical import Object
from narrows.contract.identity import CLIENT, Agent, Attestor, Identity, Issuer, Provider
from narrows.wire.secure import is_secure

_SPIFFE_ID = re.compile(r"spiffe://([a-z0-9._-]+)(/[\w.-]+)+", re.ASCII)


def identity(loaded: Loaded) -> Identity:
    config, key = loaded.config, loaded.key / "identity"
    table = config.identity
    agents = {name: _agent(loaded, name, each) for name, each in config.agents.items()}
    # An issuer that an attestor names, and [identity.issuers] does not, is discovered.
    issuers = {a.issuer: Issuer() for agent in agents.values() for a in agent.attestors if a.issuer}
    issuers |= {name: _keys(each, key / "issuers" / name) for name, each in table.issuers.items()}
    return Identity(
        trust_domain=table.trust_domain,
        agents=agents,
        holders={
            name: _holders(loaded, grant.holders, loaded.key / "grants" / name / "holders")
            for name, grant in config.grants.items()
            if grant.holders is not None
        },
        provider=_provider(table.provider, key / "provider") if table.provider else None,
        issuers=issuers,
        federation={n: _keys(each, key / "federation" / n) for n, each in table.federation.items()},
    )


def _agent(loaded: Loaded, name: str, table: AgentTable) -> Agent:
    config, key = loaded.config, loaded.key / "agents" / name
    for grant, at in several(table.grants, key / "grants"):
        if grant not in config.grants:
            raise at.wrong("names no grant", nearest(grant, config.grants))
    if name == CLIENT and (table.key or table.attestors or table.client_id or table.unattended):
        fault = "stands for every stock MCP client, which proves nothing about itself"
        raise key.wrong(fault, "Keep only `owner`, `tier` and `grants`, or rename the agent.")
    if table.owner not in _people(loaded) and not config.identity.provider:
        fix = nearest(table.owner, _people(loaded))
        loaded.warnings.append((key / "owner").warning("names nobody under [people]", fix))
    thumbprint = "" if table.key is None else table.key
    if not isinstance(thumbprint, str):
        thumbprint = _public(thumbprint, key / "key")
    attestors = several(table.attestors, key / "attestors")
    return Agent(
        owner=table.owner,
        tier=table.tier,
        grants=tuple(table.grants),
        key=thumbprint,
        attestors=tuple(_attestor(loaded, each, at) for each, at in attestors),
        client_id=table.client_id,
        unattended=table.unattended,
    )


def _attestor(loaded: Loaded, table: AttestorTable, key: Key) -> Attestor:
    stated, known = structs.asdict(table), loaded.config.identity
    given = {name for name, value in stated.items() if value not in (None, "")}
    if given not in ({"uid"}, {"issuer", "subject"}, {"spiffe"}):
        raise key.wrong("is no attestor", "Write `uid`, or `issuer` with `subject`, or `spiffe`.")
    if table.issuer and table.issuer not in known.issuers:
        _secure(table.issuer, key / "issuer")
    if table.spiffe:
        if not (found := _SPIFFE_ID.fullmatch(table.spiffe)):
            raise (key / "spiffe").wrong("is no SPIFFE ID", 'Write "spiffe://DOMAIN/PATH".')
        if found[1] not in known.federation:
            fix = f'Give its trust bundle under [identity.federation."{found[1]}"].'
            raise (key / "spiffe").wrong("is in a trust domain that is not federated", fix)
    return Attestor(**stated)


def _holders(loaded: Loaded, holders: list[str], key: Key) -> frozenset[str]:
    config, provider = loaded.config, loaded.config.identity.provider
    roles = {f"role:{role}" for person in config.people.values() for role in person.roles}
    for holder, at in several(holders, key):
        vouched = provider and (provider.roles_claim or not holder.startswith("role:"))
        if not vouched and holder not in (known := {*_people(loaded), *roles}):
            loaded.warnings.append(at.warning("names nobody", nearest(holder, known)))
    return frozenset(holders)


def _provider(table: ProviderTable, key: Key) -> Provider:
    _secure(table.issuer, key / "issuer")
    scopes = tuple(dict.fromkeys(["openid", *table.scopes]))
    return structs.replace(Provider(**structs.asdict(table)), scopes=scopes)


def _keys(table: KeysTable, key: Key) -> Issuer:
    if bool(table.url) == bool(table.keys):
        raise key.wrong("must say where its keys are", "Give one of `url` and `keys`.")
    if table.url:
        _secure(table.url, key / "url")
    for each, at in several(table.keys, key / "keys"):
        _public(each, at)
    return Issuer(table.url, tuple(table.keys))


def _public(jwk: Object, key: Key) -> str:
    try:
        return public_key(jwk).thumbprint()
    except ValueError as error:
        raise key.wrong(str(error), "Give the public key alone, as a JWK.") from None


def _secure(url: str, key: Key) -> None:
    if not is_secure(url):
        raise key.wrong("is not an HTTPS address", 'Write one like "https://login.example.com".')


def _people(loaded: Loaded) -> Iterable[str]:
    return loaded.config.people or [OPERATOR]
