"""Where a person signs in through their provider, and lets a client act for them."""

import msgspec
from msgspec import Struct
from starlette.responses import RedirectResponse, Response

from narrows.broker.identity.clients import Asked, Authorization
from narrows.broker.identity.people import SignIn
from narrows.broker.identity.registry import Principal
from narrows.broker.identity.service import Identities
from narrows.console import entry
from narrows.console.desk import Stranger
from narrows.contract.bundle import Bundle
from narrows.contract.kinds import write_money
from narrows.contract.refusal import Refused

_CALLBACK = "/oauth/callback"
_COOKIE = "narrows-sign-in-"


class _Trip(Struct, frozen=True):
    sign_in: SignIn
    asked: Asked | None  # none leads to the console


async def authorize(stranger: Stranger) -> Response:
    """A wrong request is shown, and never sent back: anyone can register any address."""
    identities, bundle = await _context(stranger)
    query = stranger.request.query_params
    try:
        if len(query) != len(query.multi_items()):
            raise ValueError("a parameter is given twice")
        authorization = msgspec.convert(dict(query), Authorization)
    except ValueError as error:
        reason = f"The client's request is not valid: {error!s:.200}."
        raise Refused("request.malformed", reason) from None
    asked = identities.clients.check(bundle, authorization, stranger.desk.origins())
    if bundle.identity.provider:
        return await _send_off(stranger, asked)
    sealed = identities.seals.seal("authorization", bundle.tenant, asked)
    return stranger.render("door", way="connect", asked=sealed)


async def with_passkey(stranger: Stranger) -> Response:
    identities, bundle = await _context(stranger)
    asked = identities.seals.open("authorization", bundle.tenant, stranger.field("asked"), Asked)
    if bundle.identity.provider:
        raise Refused("sign-in.stale", "People now sign in through a provider.", "Start again.")
    return await _ask(stranger, asked, Principal((await entry.passkey_of(stranger)).person))


async def to_console(stranger: Stranger) -> Response:
    return await _send_off(stranger, None)


async def callback(stranger: Stranger) -> Response:
    identities, bundle = await _context(stranger)
    query = stranger.request.query_params
    sealed = stranger.request.cookies.get(_COOKIE + query.get("state", ""), "")
    trip = identities.seals.open("sign-in", bundle.tenant, sealed, _Trip)
    if trip.sign_in.state != query["state"] or "code" not in query:
        raise Refused("sign-in.failed", "The identity provider did not sign you in.")
    who = await identities.people.welcome_back(bundle, trip.sign_in, query["code"])
    if trip.asked:
        response = await _ask(stranger, trip.asked, who)
    elif who.name in bundle.people:
        secret = await stranger.desk.approvals.passes.issue(
            "enter", bundle.tenant, who.name, "oidc"
        )
        response = RedirectResponse(f"/console/{bundle.tenant}/enter#{secret}", 303)
    else:
        remedy = "The operator can add that name under [people]."
        raise Refused("person.unknown", f"{who.name} is not one of the people here.", remedy)
    response.delete_cookie(_COOKIE + trip.sign_in.state, path=_CALLBACK)
    return response


async def consent(stranger: Stranger) -> Response:
    identities, bundle = await _context(stranger)
    ticket, grant, issuer = (
        stranger.field("ticket"),
        stranger.field("grant"),
        stranger.desk.origin(),
    )
    return RedirectResponse(await identities.clients.answer(bundle, ticket, grant, issuer), 303)


async def _send_off(stranger: Stranger, asked: Asked | None) -> Response:
    """The cookie ties the provider's answer to this browser."""
    identities, bundle = await _context(stranger)
    sign_in = SignIn(stranger.desk.origin() + _CALLBACK)
    response = RedirectResponse(await identities.people.send_off(bundle, sign_in), 303)
    response.set_cookie(
        _COOKIE + sign_in.state,
        identities.seals.seal("sign-in", bundle.tenant, _Trip(sign_in, asked)),
        max_age=900,
        path=_CALLBACK,
        secure=sign_in.callback.startswith("https:"),
        httponly=True,
    )
    return response


async def _ask(stranger: Stranger, asked: Asked, who: Principal) -> Response:
    identities, bundle = await _context(stranger)
    ticket, names = await identities.clients.offer(bundle, asked, who)
    grants = {name: bundle.grants[name] for name in names}
    response = stranger.render(
        "consent", asked=asked, person=who.name, ticket=ticket, grants=grants, money=write_money
    )
    response.headers["Content-Security-Policy"] = (  # `form-action` would stop the redirect
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " base-uri 'none'; frame-ancestors 'none'"
    )
    return response


async def _context(stranger: Stranger) -> tuple[Identities, Bundle]:
    if (identities := stranger.desk.identities) is None:
        raise Refused("sign-in.failed", "This takes `narrows serve`.")
    return identities, await stranger.desk.broker.bundles.current(stranger.tenant)
