"""Every address of the console, and who may use it. A route that is not here does not exist."""

import re
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import Any, Literal

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from narrows.console import connect, entry, inbox, oversight, posture
from narrows.console.desk import Desk, Visitor, receive, recognise
from narrows.contract.refusal import Refused

Who = Literal["anyone", "signed in", "auditor", "operator"]
Handler = Callable[[Any], Awaitable[Response]]

ROUTES: list[tuple[Who, str, str, Handler]] = [
    ("anyone", "GET", "", entry.door),
    ("anyone", "GET", "requests/{id}", entry.door),  # the link in a refusal
    ("anyone", "GET", "enter", entry.enter_page),
    ("anyone", "GET", "enrol", entry.enrol_page),
    ("anyone", "POST", "enter", entry.enter),
    ("anyone", "POST", "enrol/who", entry.invited),
    ("anyone", "POST", "enrol/begin", entry.begin_enrol),
    ("anyone", "POST", "enrol", entry.enrol),
    ("anyone", "POST", "sign-in/begin", entry.begin_sign_in),
    ("anyone", "POST", "sign-in", entry.sign_in),
    ("signed in", "POST", "sign-out", entry.sign_out),
    ("signed in", "GET", "", inbox.inbox),
    ("signed in", "GET", "pulse", inbox.pulse),
    ("signed in", "GET", "requests/{id}", inbox.request_page),
    ("signed in", "POST", "requests/{id}/approve/begin", inbox.begin),
    ("signed in", "POST", "requests/{id}/approve", inbox.approve),
    ("signed in", "POST", "requests/{id}/reject", inbox.reject),
    ("signed in", "GET", "tasks", oversight.tasks),
    ("signed in", "GET", "stop", oversight.switch),
    ("signed in", "POST", "stop", oversight.stop),
    ("auditor", "GET", "log", oversight.log),
    ("auditor", "GET", "log/{id}", oversight.story),
    ("auditor", "GET", "posture", posture.posture),
    ("operator", "POST", "resume", oversight.resume),
]
# Under `narrows serve`, at addresses that name no tenant. They are open to anyone.
SERVED: list[tuple[str, str, Handler]] = [
    ("GET", "/oauth/authorize", connect.authorize),
    ("GET", "/oauth/callback", connect.callback),
    ("GET", "/oauth/sign-in", connect.to_console),
    ("POST", "/oauth/passkey", connect.with_passkey),
    ("POST", "/oauth/consent", connect.consent),
]

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none';"
    " frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_ASSETS = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_STATUS = {
    "approval.gone": 404,
    "log.unknown": 404,
    "request.too_large": 413,
}
_TENANT = re.compile(r"[\w.-]{1,100}", re.ASCII)


def routes(desk: Desk, served: str = "") -> list[Route]:
    """For the one tenant that is `served`, or else for all."""
    found = [_asset(name, media_type) for name, media_type in _ASSETS.items()]
    for who, method, path, handler in ROUTES:
        prefix = "/console/{tenant}/" if who == "anyone" else "/console/{tenant}/s/{session}/"
        found.append(Route(prefix + path, _endpoint(desk, who, handler, served), methods=[method]))
    for method, path, handler in SERVED if served else ():
        found.append(Route(path, _endpoint(desk, "anyone", handler, served), methods=[method]))
    return found


def _asset(name: str, media_type: str) -> Route:
    content = (files("narrows.console") / "static" / name).read_bytes()

    async def asset(request: Request) -> Response:
        return Response(content, media_type=media_type, headers=_HEADERS)

    return Route(f"/console/{name}", asset)


def _endpoint(desk: Desk, who: Who, handler: Handler, served: str) -> Handler:
    async def endpoint(request: Request) -> Response:
        tenant = request.path_params.get("tenant", served)
        if _TENANT.fullmatch(tenant) and served in ("", tenant):
            response = await _answer(desk, who, handler, request, tenant)
        else:
            response = PlainTextResponse("Not Found", 404)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return endpoint


async def _answer(
    desk: Desk, who: Who, handler: Handler, request: Request, tenant: str
) -> Response:
    # Passkeys and sessions belong to one origin, though the listener may have several names.
    if request.headers["host"].lower() != desk.origin().partition("//")[2].lower():
        rest = request.url.replace(scheme="", netloc="")
        return RedirectResponse(f"{desk.origin()}{rest}", 303)
    asking = None
    try:
        asking = await receive(desk, request, tenant)
        if who != "anyone":
            asking = await recognise(asking)
            _require(asking, who)
        return await handler(asking)
    except Refused as refusal:
        status = 401 if refusal.code == "pass.session" else _STATUS.get(refusal.code, 403)
        if asking and "text/html" in request.headers.get("accept", ""):
            if isinstance(asking, Visitor):
                return await asking.page("refused", status, refusal=refusal)
            if status == 401:
                return await entry.door(asking)
            return asking.render("halt", status, refusal=refusal)
        return JSONResponse({"code": refusal.code, "message": str(refusal)}, status)


def _require(visitor: Visitor, who: Who) -> None:
    if not {"signed in": True, "auditor": visitor.audits, "operator": visitor.operates}.get(who):
        remedy = "The operator can add it to your `roles` under [people]."
        raise Refused("console.role", f"This takes the role {who}.", remedy)
