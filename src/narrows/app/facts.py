"""Connects the broker to what stands outside it: records, verifiers and resources."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import structs

from narrows.broker.sources import RecordSources
from narrows.broker.verifiers import Verifiers
from narrows.contract.bundle import Bundle
from narrows.contract.refusal import Refused
from narrows.wire.services import Services

if TYPE_CHECKING:
    from narrows.app.kernel import Kernel


def wire(kernel: "Kernel") -> None:
    """Call it once the loop runs."""
    broker, asked = kernel.broker, kernel.part(verifiers)

    async def issuer(tenant: str) -> str:
        """A resource asks the kernel about an artifact, so it listens before it signs one."""
        from narrows.app.resource_api import issuer

        return await issuer(kernel, tenant)

    async def asking() -> bool:
        return bool(asked.asking)

    broker.artifacts.issuer = issuer
    broker.authorizer.sources = kernel.part(sources)
    broker.authorizer.on_pending.append(asked.ask)
    kernel.busy.append(asking)
    kernel.closing.callback(asyncio.create_task(_ask_again(kernel)).cancel)


async def check(kernel: "Kernel", bundle: Bundle) -> Bundle:
    """For `apply`: reads all records, pins each verifier's key, and defines the HTTP tools."""
    from narrows.adapters.http.definitions import define

    for name in bundle.records:
        await kernel.part(sources).check(bundle, name)
    pinned = {
        name: structs.replace(verifier, key=await kernel.part(verifiers).key(bundle, name))
        for name, verifier in bundle.verifiers.items()
    }
    defined = {
        action: structs.replace(tool, definition=define(bundle.servers[tool.server], tool))
        for action, tool in bundle.tools.items()
        if bundle.servers[tool.server].protocol == "http"
    }
    return structs.replace(bundle, verifiers=pinned, tools=bundle.tools | defined)


def services(kernel: "Kernel") -> Services:
    made = Services(kernel.point.broker.secret)
    kernel.closing.push_async_callback(made.close)
    return made


def sources(kernel: "Kernel") -> RecordSources:
    made = RecordSources(kernel.part(services))
    kernel.closing.push_async_callback(made.close)
    return made


def verifiers(kernel: "Kernel") -> Verifiers:
    made = Verifiers(kernel.broker, kernel.part(services))
    kernel.closing.push_async_callback(made.close)
    return made


async def _ask_again(kernel: "Kernel") -> None:
    """About the requests that were waiting when the kernel last ended."""
    for tenant in await kernel.control.tenants():
        for entry in await kernel.broker.intents.pending(tenant):
            if entry.pending and any(need.kind == "attest" for need in entry.pending.needs):
                with suppress(Refused):
                    kernel.part(verifiers).ask(await kernel.bundles.current(tenant), entry.pending)
