"""The ways in: a passkey, a link that enrols one, and the operator's link."""

from starlette.responses import JSONResponse, RedirectResponse, Response

from narrows.broker.approvals import passkeys
from narrows.broker.approvals.approvers import Key
from narrows.broker.approvals.ceremony import Proof
from narrows.broker.approvals.passes import SECONDS
from narrows.console.desk import COOKIE, Stranger, Visitor, session_path
from narrows.contract.refusal import Refused


async def door(stranger: Stranger) -> Response:
    """The same page, whether or not the tenant or the request exists."""
    desk = stranger.desk
    served = desk.identities and await desk.broker.bundles.current(stranger.tenant)
    provider = served and served.identity.provider
    return stranger.render("door", 401, way="sign-in", provider=provider)


async def enter_page(stranger: Stranger) -> Response:
    return stranger.render("door", way="enter")


async def enrol_page(stranger: Stranger) -> Response:
    return stranger.render("door", way="enrol")


async def enter(stranger: Stranger) -> Response:
    passes = stranger.desk.approvals.passes
    holder = await passes.spend("enter", stranger.tenant, stranger.field("secret"))
    return await _admit(stranger, holder.person, holder.key)


async def begin_sign_in(stranger: Stranger) -> Response:
    ceremony = await stranger.desk.approvals.ceremonies.open("sign-in", stranger.tenant)
    options = passkeys.request_options(ceremony, stranger.desk.origin(), [])
    return JSONResponse({"ceremony": ceremony.id, "options": options})


async def sign_in(stranger: Stranger) -> Response:
    key = await passkey_of(stranger)
    return await _admit(stranger, key.person, key.id)


async def passkey_of(stranger: Stranger) -> Key:
    approvals, proof = stranger.desk.approvals, proof_of(stranger)
    ceremony = await approvals.ceremonies.spend(stranger.tenant, proof.ceremony, "sign-in")
    key = await approvals.approvers.verify(ceremony, proof, stranger.desk.origin())
    if key.person not in (await stranger.desk.broker.bundles.current(stranger.tenant)).people:
        raise Refused("person.unknown", f"{key.person} is no longer one of the people here.")
    return key


async def invited(stranger: Stranger) -> Response:
    passes = stranger.desk.approvals.passes
    holder = await passes.holder("enrol", stranger.tenant, stranger.field("secret"))
    return JSONResponse({"person": holder.person})


async def begin_enrol(stranger: Stranger) -> Response:
    approvals, tenant = stranger.desk.approvals, stranger.tenant
    holder = await approvals.passes.holder("enrol", tenant, stranger.field("secret"))
    ceremony = await approvals.ceremonies.open("enrol", tenant, holder.person)
    options = passkeys.creation_options(ceremony, stranger.desk.origin())
    return JSONResponse({"ceremony": ceremony.id, "options": options})


async def enrol(stranger: Stranger) -> Response:
    approvals, tenant, proof = stranger.desk.approvals, stranger.tenant, proof_of(stranger)
    ceremony = await approvals.ceremonies.spend(tenant, proof.ceremony, "enrol")
    holder = await approvals.passes.spend("enrol", tenant, stranger.field("secret"))
    if holder.person != ceremony.person:
        raise Refused("ceremony.invalid", "The link is for another person.")
    key = await approvals.approvers.add_passkey(ceremony, proof, stranger.desk.origin())
    return await _admit(stranger, key.person, key.id)


async def sign_out(visitor: Visitor) -> Response:
    await visitor.desk.approvals.passes.spend("session", visitor.tenant, visitor.secret)
    response = RedirectResponse(f"/console/{visitor.tenant}/", 303)
    response.delete_cookie(COOKIE, path=visitor.base)
    return response


def proof_of(stranger: Stranger) -> Proof:
    return passkeys.proof(stranger.field("ceremony"), stranger.field("passkey"))


async def _admit(stranger: Stranger, person: str, key: str) -> Response:
    desk, tenant = stranger.desk, stranger.tenant
    await desk.broker.event(tenant, "console.sign-in", person=person, key=key)
    secret = await desk.approvals.passes.issue("session", tenant, person, key)
    response = JSONResponse({"base": (base := session_path(tenant, secret))})
    response.set_cookie(
        COOKIE,
        secret,
        max_age=SECONDS["session"],
        path=base,
        secure=desk.origin().startswith("https:"),
        httponly=True,
        samesite="strict",
    )
    return response
