"""People, as their OpenID provider vouches for them."""

import secrets
from base64 import b64encode
from urllib.parse import quote_plus, urlencode

from msgspec import Struct, field

from narrows.broker.identity.dpop import s256
from narrows.broker.identity.issuers import Issuers
from narrows.broker.identity.jose import Claims, Unverified
from narrows.broker.identity.registry import Principal
from narrows.broker.secrets import Secrets
from narrows.contract.bundle import OPERATOR, Bundle
from narrows.contract.canonical import Json
from narrows.contract.identity import Agent, Issuer, Provider
from narrows.contract.refusal import Refused


class SignIn(Struct, frozen=True):
    """One trip to the provider and back."""

    callback: str
    state: str = field(default_factory=lambda: secrets.token_hex(16))
    nonce: str = field(default_factory=secrets.token_urlsafe)
    verifier: str = field(default_factory=secrets.token_urlsafe)


class _Tokens(Struct, frozen=True):
    id_token: str


class People:
    def __init__(self, issuers: Issuers, secrets: Secrets) -> None:
        self._issuers, self._secrets = issuers, secrets

    async def send_off(self, bundle: Bundle, trip: SignIn) -> str:
        """The provider's page to sign in on."""
        provider = _provider(bundle)
        return with_query(
            (await self._issuers.discover(bundle, provider.issuer)).authorization_endpoint,
            response_type="code",
            client_id=provider.client_id,
            redirect_uri=trip.callback,
            scope=" ".join(provider.scopes),
            state=trip.state,
            nonce=trip.nonce,
            code_challenge=s256(trip.verifier),
            code_challenge_method="S256",
        )

    async def welcome_back(self, bundle: Bundle, trip: SignIn, code: str) -> Principal:
        provider, headers = _provider(bundle), {}
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": trip.verifier}
        form["redirect_uri"] = trip.callback
        if provider.client_secret:
            secret = await self._secrets.get(bundle.tenant, provider.client_secret.secret)
            pair = f"{quote_plus(provider.client_id)}:{quote_plus(secret)}"
            headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        else:
            form["client_id"] = provider.client_id
        url = (await self._issuers.discover(bundle, provider.issuer)).token_endpoint
        tokens = await self._issuers.ask(
            bundle, provider.issuer, url, _Tokens, urlencode(form).encode(), **headers
        )
        token, claims = await self._verify(bundle, tokens.id_token, provider.client_id)
        if token.claims.get("nonce") != trip.nonce or _client(token, claims) != provider.client_id:
            raise token.refusal("is from another sign-in")
        return _principal(provider, token)

    async def behind(self, bundle: Bundle, raw: str, agent: Agent, spiffe_id: str) -> Principal:
        """I1: the token must have been given to this agent. One that it came across is no good."""
        provider = _provider(bundle)
        token, claims = await self._verify(bundle, raw, provider.client_id, agent.client_id)
        if "may_act" in token.claims:
            given = _claim(token.claims, "may_act.sub") == spiffe_id
        else:
            given = bool(agent.client_id) and _client(token, claims) == agent.client_id
        if not given:
            remedy = "Its client must be the agent's `client_id`, or its `may_act` must name it."
            raise token.refusal("was not issued to this agent", remedy)
        return _principal(provider, token)

    async def _verify(self, bundle: Bundle, raw: str, *to: str) -> tuple[Unverified, Claims]:
        token, issuer = Unverified(raw, "person.token", "person's token"), _provider(bundle).issuer
        if token.claims.get("iss") != issuer:
            raise token.refusal("is from another issuer")
        return token, await self._issuers.verify(bundle, token, issuer, Issuer(), {*to} - {""})


def with_query(url: str, /, **parameters: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}{urlencode(parameters)}"


def _provider(bundle: Bundle) -> Provider:
    if bundle.identity.provider is None:
        remedy = "The operator can name one under [identity.provider]."
        raise Refused("person.provider", "There is no identity provider to vouch for one.", remedy)
    return bundle.identity.provider


def _client(token: Unverified, claims: Claims) -> Json:
    """Whom the token was issued to. An ID token with one audience need not say more."""
    only = claims.audiences[0] if len(claims.audiences) == 1 else None
    stated = (token.claims.get(name) for name in ("azp", "client_id", "cid", "appid"))
    return next(filter(None, stated), only)


def _principal(provider: Provider, token: Unverified) -> Principal:
    name = _claim(token.claims, provider.name_claim)
    if not isinstance(name, str) or not (0 < len(name) <= 255 and name.isprintable()):
        raise token.refusal(f"has no name in its claim `{provider.name_claim}`")
    if name == OPERATOR:
        raise token.refusal(f"names `{OPERATOR}`, which no provider can vouch for")
    if provider.name_claim == "email" and token.claims.get("email_verified") is not True:
        raise token.refusal("holds an email address that the provider has not verified")
    if not provider.roles_claim:
        return Principal(name)
    # Some providers leave out a long list, and a forbid may rest on a role in it.
    if _claim(token.claims.get("_claim_names"), provider.roles_claim):
        raise token.refusal("leaves its roles out", "Have the provider put them in the token.")
    roles = _claim(token.claims, provider.roles_claim) or []
    roles = [roles] if isinstance(roles, str) else roles
    if not isinstance(roles, list) or not all(isinstance(role, str) for role in roles):
        raise token.refusal(f"has no list of roles in its claim `{provider.roles_claim}`")
    return Principal(name, frozenset(roles))


def _claim(claims: Json, path: str) -> Json:
    """A name may hold dots itself, as a URL does."""
    if not isinstance(claims, dict):
        return None
    first, _, rest = path.partition(".")
    return claims[path] if path in claims else _claim(claims.get(first), rest)
