"""Connects approvals and the console to a kernel. What is heavy is imported when it is needed."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from narrows.broker.intents import Pending
from narrows.contract.trusted import TrustedBundle

if TYPE_CHECKING:
    from narrows.app.kernel import Kernel
    from narrows.app.web import Web
    from narrows.broker.approvals.service import Approvals


def wire(kernel: "Kernel") -> None:
    authorizer = kernel.broker.authorizer
    authorizer.enrolled = lambda tenant: approvals(kernel).approvers.enrolled(tenant)
    authorizer.on_pending.append(partial(_announce, kernel))
    kernel.point.approval_link = partial(approval_link, kernel)
    kernel.busy.append(partial(_keep_links_alive, kernel))


def approvals(kernel: "Kernel") -> "Approvals":
    return kernel.part(_service)


def site(kernel: "Kernel") -> "Web":
    """For `kernel.part`: the listener with the kernel's own routes on it, not yet started."""
    from narrows.app import resource_api
    from narrows.app.web import Web
    from narrows.console.desk import Desk
    from narrows.console.routes import routes

    web = kernel.part(Web)
    web.mount(*routes(Desk(kernel.broker, approvals(kernel), lambda: web.url)))
    kernel.part(resource_api.mounted)
    return web


def public_urls(kernel: "Kernel") -> dict[str, str]:
    """For `kernel.part`: where `narrows serve` serves each tenant."""
    return {}


async def web_url(kernel: "Kernel", tenant: str = "") -> str:
    """Where the tenant is served, or else the kernel's own listener, which this starts."""
    return kernel.part(public_urls).get(tenant) or await kernel.part(site).start()


async def approval_link(kernel: "Kernel", tenant: str, id: str) -> str:
    """It confers nothing: it leads to the page on which to sign in."""
    return f"{await web_url(kernel, tenant)}/console/{tenant}/requests/{id}"


async def enrolment_link(kernel: "Kernel", tenant: str, person: str) -> str:
    """The secret is in the fragment, which no link preview fetches and no server logs."""
    secret = await approvals(kernel).passes.issue("enrol", tenant, person)
    await kernel.broker.event(tenant, "approver.invite", person=person)
    return f"{await web_url(kernel, tenant)}/console/{tenant}/enrol#{secret}"


def _service(kernel: "Kernel") -> "Approvals":
    from narrows.broker.approvals.service import Approvals

    return Approvals(kernel.broker)


def _announce(kernel: "Kernel", bundle: TrustedBundle, pending: Pending) -> None:
    from narrows.app.notices import Notices

    kernel.part(Notices).announce(bundle, pending)


async def _keep_links_alive(kernel: "Kernel") -> bool:
    """While a request waits or a link is out, the kernel stays and listens, after a restart too."""
    wanted = await kernel.store.one(
        "SELECT 1 FROM intents WHERE pending IS NOT NULL AND state = 'pending' AND expires > $1"
        " UNION ALL SELECT 1 FROM passes WHERE expires > $1 AND use != 'session'",
        kernel.clock.now(),
    )
    if wanted:
        with suppress(OSError):  # a terminal can still approve
            await web_url(kernel)
    return bool(wanted)
