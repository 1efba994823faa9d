"""Stock MCP clients: registration, a person's consent, and the code flow with PKCE.

Anyone may register, so a client's id and name confer nothing. All the clients of one person and
grant are the same agent and share one task: connecting anew refills no budget and sheds no class.
"""

import hmac
from typing import Annotated, Literal

from ada_url import URL
from msgspec import Meta, Struct, structs

from narrows.broker.broker import Broker
from narrows.broker.identity.dpop import require_key, s256
from narrows.broker.identity.exchange import Issued, issue
from narrows.broker.identity.people import with_query
from narrows.broker.identity.registry import Principal, may_hold, registered, require_issuable
from narrows.broker.identity.seals import Seals
from narrows.broker.identity.tickets import Tickets, new_family
from narrows.contract.bundle import Bundle
from narrows.contract.identity import CLIENT
from narrows.contract.refusal import Refused
from narrows.wire.secure import is_secure

Address = Annotated[str, Meta(pattern=r"^[!-~]{1,400}$")]

_CONSENT_SECONDS, _CODE_SECONDS = 900, 60
_CREDENTIAL_SECONDS, _SIGN_IN_SECONDS = 3600, 12 * 3600
# A browser acts on these itself. Any other scheme opens an application.
_NO_APPLICATION = "about blob data file filesystem ftp http javascript vbscript view-source ws wss"


class Client(Struct, frozen=True):
    redirect_uris: Annotated[list[Address], Meta(min_length=1, max_length=8)]
    client_name: Annotated[str, Meta(max_length=100)] = ""


class Authorization(Struct, frozen=True, kw_only=True):
    """What a client asks a person for."""

    response_type: Literal["code"]
    client_id: str
    redirect_uri: Address
    code_challenge: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{43}$")]
    code_challenge_method: Literal["S256"]
    state: Annotated[str, Meta(pattern=r"^[ -~]{0,1000}$")] = ""
    scope: Annotated[str, Meta(max_length=500)] = ""
    resource: str = ""
    dpop_jkt: Annotated[str, Meta(max_length=43)] = ""


class Asked(Struct, frozen=True):
    """An `Authorization` that has been checked."""

    client: str  # a hash of its id
    name: str
    redirect_uri: str
    challenge: str
    state: str
    grants: list[str]
    key: str


class _Consent(Struct, frozen=True):
    asked: Asked
    principal: Principal
    until: float
    grant: str = ""


class Clients:
    def __init__(self, broker: Broker, tickets: Tickets, seals: Seals) -> None:
        self._broker, self._tickets, self._seals = broker, tickets, seals

    def register(self, tenant: str, client: Client) -> str:
        for address in client.redirect_uris:
            if "#" in address or not (is_secure(address) or _opens_application(address)):
                raise Refused(
                    "client.redirect",
                    f"{address} cannot be a redirect URI.",
                    "Use HTTPS, loopback or an application's own scheme, with no fragment.",
                )
        return self._seals.seal("client", tenant, client)

    def check(self, bundle: Bundle, asked: Authorization, here: list[str]) -> Asked:
        client = self._seals.open("client", bundle.tenant, asked.client_id, Client)
        if _portless(asked.redirect_uri) not in map(_portless, client.redirect_uris):
            raise Refused("client.redirect", "The client did not register that redirect URI.")
        if asked.resource and asked.resource.rstrip("/") not in [f"{each}/mcp" for each in here]:
            raise Refused(
                "resource.unknown", "A client can be connected to this kernel's /mcp only."
            )
        offered = registered(bundle, CLIENT).grants
        return Asked(
            client=s256(asked.client_id),
            name=client.client_name,
            redirect_uri=asked.redirect_uri,
            challenge=asked.code_challenge,
            state=asked.state,
            # A client may also ask for scopes that are no grants, such as `offline_access`.
            grants=sorted(bundle.grants.keys() & asked.scope.split()) or list(offered),
            key=asked.dpop_jkt,
        )

    async def offer(self, bundle: Bundle, asked: Asked, who: Principal) -> tuple[str, list[str]]:
        """A ticket for the person's answer, and the grants that they can choose from."""
        offered = registered(bundle, CLIENT).grants
        grants = [g for g in asked.grants if g in offered and may_hold(bundle, who, g)]
        if not grants:
            raise Refused(
                "person.grant",
                f"{who.name} may give this client no grant.",
                "The operator can check `grants` under [agents.client], and each one's `holders`.",
            )
        until = self._broker.clock.now() + _SIGN_IN_SECONDS
        consent = _Consent(structs.replace(asked, grants=grants), who, until)
        family = new_family()
        ticket = self._tickets.issue("consent", bundle.tenant, family, consent, _CONSENT_SECONDS)
        return await ticket, grants

    async def answer(self, bundle: Bundle, ticket: str, grant: str, issuer: str) -> str:
        """Where to send the browser. No grant is a no."""
        tenant = bundle.tenant
        consent, family = await self._tickets.read("consent", tenant, ticket, _Consent)
        asked, answer = consent.asked, {"error": "access_denied"}
        await self._tickets.spend("consent", tenant, ticket, family)
        if grant in asked.grants:
            await self._broker.event(
                tenant,
                "identity.consent",
                person=consent.principal.name,
                grant=grant,
                client=asked.name,
                redirect=asked.redirect_uri,
            )
            given = structs.replace(consent, grant=grant)
            code = self._tickets.issue("code", tenant, new_family(), given, _CODE_SECONDS)
            answer = {"code": await code}
        state = {"state": asked.state} if asked.state else {}
        return with_query(asked.redirect_uri, **answer, **state, iss=issuer)

    async def redeem(
        self, bundle: Bundle, code: str, client_id: str, redirect_uri: str, verifier: str, key: str
    ) -> Issued:
        consent, family = await self._tickets.read("code", bundle.tenant, code, _Consent)
        asked = consent.asked
        if redirect_uri not in ("", asked.redirect_uri) or not hmac.compare_digest(
            s256(verifier), asked.challenge
        ):
            raise Refused("ticket.code", "The code is for another verifier or redirect URI.")
        return await self._issue(bundle, "code", code, consent, family, client_id, key)

    async def refresh(
        self, bundle: Bundle, token: str, client_id: str, scope: str, key: str
    ) -> Issued:
        consent, family = await self._tickets.read("refresh", bundle.tenant, token, _Consent)
        if scope and consent.grant not in scope.split():
            raise Refused("person.grant", "The person consented to another grant.")
        return await self._issue(bundle, "refresh", token, consent, family, client_id, key)

    async def sign_out(self, tenant: str, token: str) -> None:
        await self._tickets.end((await self._tickets.read("refresh", tenant, token, _Consent))[1])

    async def _issue(
        self,
        bundle: Bundle,
        use: Literal["code", "refresh"],
        secret: str,
        consent: _Consent,
        family: str,
        client_id: str,
        key: str,
    ) -> Issued:
        broker, tenant, who = self._broker, bundle.tenant, consent.principal
        if s256(client_id) != consent.asked.client:
            raise Refused(f"ticket.{use}", "This was issued to another client.")
        require_key(key, consent.asked.key)
        require_issuable(bundle, CLIENT, who, consent.grant)
        task = await broker.tasks.shared(bundle, consent.grant, CLIENT, who.name)
        await broker.revocations.require_none(tenant, task.names)
        await self._tickets.spend(use, tenant, secret, family)
        left = consent.until - broker.clock.now()
        task, seconds = (
            await broker.tasks.signed_in(task, who.roles),
            min(left, _CREDENTIAL_SECONDS),
        )
        issued = await issue(broker, task, frozenset({"mcp"}), seconds, key, family=family)
        bound = structs.replace(consent, asked=structs.replace(consent.asked, key=key))
        following = await self._tickets.issue("refresh", tenant, family, bound, left)
        return structs.replace(issued, refresh_token=following)


def _opens_application(address: str) -> bool:
    try:
        return URL(address).protocol[:-1] not in ("https", *_NO_APPLICATION.split())
    except ValueError:
        return False


def _portless(address: str) -> str:
    """RFC 8252: an application on loopback listens at whichever port is free."""
    if not (address.startswith("http:") and is_secure(address)):
        return address
    url = URL(address)
    url.port = ""
    return str(url.href)
