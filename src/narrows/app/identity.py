"""What the broker serves beside the gateways: OAuth, and the console."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from narrows.adapters.oauth import openapi
from narrows.adapters.oauth import routes as oauth
from narrows.app import facts
from narrows.app.approvals import approvals
from narrows.app.delegation import delegate
from narrows.app.kernel import Kernel
from narrows.app.serve import Served
from narrows.broker.identity.service import Identities
from narrows.console import routes as console
from narrows.console.desk import Desk


def identities(kernel: Kernel) -> Identities:
    """For `kernel.part`."""
    services = kernel.part(facts.services)
    return Identities(kernel.broker, kernel.seal, services, partial(delegate, kernel))


def routes(served: Served) -> list[BaseRoute]:
    kernel, gate = served.kernel, served.gate
    known = kernel.part(identities)
    desk = Desk(kernel.broker, approvals(kernel), lambda: gate.issuer, lambda: gate.origins, known)
    return [
        *oauth.routes(known, gate),
        *console.routes(desk, served.tenant),
        Route("/openapi.json", _openapi),
    ]


async def _openapi(request: Request) -> Response:
    return Response(openapi.document(), media_type="application/json")
