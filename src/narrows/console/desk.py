"""What every page shares: who is asking, what they may do, and how an answer is sent."""

import hmac
import html
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

import jinja2
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from narrows.broker.approvals.passes import Holder
from narrows.broker.approvals.service import Approvals
from narrows.broker.approvals.sheet import exact, prose
from narrows.broker.broker import Broker
from narrows.contract.bundle import Bundle, Person
from narrows.contract.canonical import digest
from narrows.contract.lease import STOP
from narrows.contract.refusal import Refused
from narrows.wire.http import read_within

if TYPE_CHECKING:
    from narrows.broker.identity.service import Identities

COOKIE = "narrows-session"

_MAX_FORM = 64 * 1024


@dataclass(frozen=True)
class Desk:
    broker: Broker
    approvals: Approvals
    origin: Callable[[], str]  # the public one, which passkeys are bound to
    origins: Callable[[], list[str]] = list
    identities: "Identities | None" = None  # under `narrows serve`


@dataclass(frozen=True)
class Stranger:
    """A request from anyone at all."""

    desk: Desk
    request: Request
    tenant: str
    form: dict[str, str] = field(repr=False)

    def field(self, name: str) -> str:
        return self.form.get(name, "")

    def render(self, template: str, status: int = 200, **values: object) -> Response:
        page = _templates().get_template(f"{template}.html").render(tenant=self.tenant, **values)
        return HTMLResponse(page, status)


@dataclass(frozen=True)
class Visitor(Stranger):
    """A request from someone who has signed in to this tenant."""

    holder: Holder
    bundle: Bundle
    secret: str = field(repr=False)

    @property
    def person(self) -> str:
        return self.holder.person

    @property
    def operates(self) -> bool:
        """They see every request, and may resume."""
        return not self.holder.key or self._stated.sole or "operator" in self._stated.roles

    @property
    def audits(self) -> bool:
        """They read the log, and see every task."""
        return self.operates or "auditor" in self._stated.roles

    @property
    def base(self) -> str:
        return session_path(self.tenant, self.secret)

    @property
    def csrf(self) -> str:
        return digest("csrf", self.secret)

    @property
    def _stated(self) -> Person:
        return self.bundle.people.get(self.person, Person())

    async def stopped(self) -> bool:
        broker = self.desk.broker
        return STOP in await broker.revocations.denied(self.tenant, broker.clock.now())

    async def page(self, template: str, status: int = 200, **values: object) -> Response:
        now, stopped = self.desk.broker.clock.now(), await self.stopped()
        return self.render(template, status, me=self, now=now, stopped=stopped, **values)

    def go(self, path: str) -> Response:
        return RedirectResponse(f"{self.base}/{path}", 303)


def session_path(tenant: str, secret: str) -> str:
    """A browser sends a cookie of `localhost` to every port, and so to any local program. This
    one is scoped to a path that no other program knows, which only the console's origin keeps."""
    return f"/console/{tenant}/s/{digest('session-path', secret)[:24]}"


async def receive(desk: Desk, request: Request, tenant: str) -> Stranger:
    body = b""
    if request.method == "POST":
        if request.headers.get("origin") != desk.origin():
            raise Refused("console.forged", "This request did not come from the console.")
        if (sent := await read_within(request.stream(), _MAX_FORM)) is None:
            raise Refused("request.too_large", "The form is too large.")
        body = sent
    return Stranger(desk, request, tenant, dict(parse_qsl(body.decode(errors="replace"))))


async def recognise(stranger: Stranger) -> Visitor:
    desk, request, tenant = stranger.desk, stranger.request, stranger.tenant
    secret = request.cookies.get(COOKIE, "")
    holder = await desk.approvals.passes.holder("session", tenant, secret)
    bundle = await desk.broker.bundles.current(tenant)
    visitor = Visitor(desk, request, tenant, stranger.form, holder, bundle, secret)
    if not request.url.path.startswith(f"{visitor.base}/") or (
        holder.key and holder.person not in bundle.people
    ):
        raise Refused("pass.session", "You are not signed in.")
    if request.method == "POST" and not hmac.compare_digest(
        visitor.field("csrf").encode(), visitor.csrf.encode()
    ):
        raise Refused("console.forged", "This request did not come from the console.")
    return visitor


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("narrows.console"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {
        "exact": exact,
        "prose": prose,
        "marked": _marked,
        "grouped": _grouped,
        "when": lambda seconds: time.strftime("%d %b %H:%M:%S %Z", time.localtime(seconds)),
        "span": _span,
    }
    return templates


def _marked(visible: str) -> Markup:
    """No text can fake the mark, since a bracket of its own is spelled out too."""
    escaped = html.escape(visible)
    return Markup(re.sub(r"(?:⟨U\+[0-9A-F]+⟩)+", r"<mark>\g<0></mark>", escaped))


def _grouped(amount: str) -> Markup:
    """Sets thousands apart, and leaves the text as it is signed."""
    groups = re.split(r"(?<=\d)(?<!\.\d)(?=(?:\d{3})+[. ])", amount)
    return Markup('<span class="gap"></span>').join(groups)


def _span(seconds: float) -> str:
    minutes = max(int(seconds), 0) // 60
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min" if minutes else "under a minute"
