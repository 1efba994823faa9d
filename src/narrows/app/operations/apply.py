"""`narrows apply`: from a config on disk to the bundle in force."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, structs

from narrows.app import pinning
from narrows.app.door import Visit, operation
from narrows.app.kernel import Kernel
from narrows.config.changes import Change, changes, recoded, to_start, unsigned
from narrows.config.compile import Definitions, compile_bundle
from narrows.config.load import Loaded, load
from narrows.config.reach import reach_changes
from narrows.config.servers import outline, secrets_named
from narrows.contract.bundle import Bundle
from narrows.contract.refusal import Refused

_RENEW_SECONDS = 30 * 86_400  # before a bundle expires
_ASKED = ("mcp", "a2a")  # the protocols whose servers say what they offer


class Question(Struct, frozen=True):
    step: Literal["start", "sign"]
    changes: list[Change]
    warnings: list[str] = []


class Applied(Struct, frozen=True):
    version: int
    signed: bool  # False if the bundle in force already says all this
    warnings: list[str]


Consent = Callable[[Question], Awaitable[None]]  # returns only if the operator agrees


@operation
async def apply(visit: Visit, config: str, environ: dict[str, str]) -> Applied:
    async def consent(question: Question) -> None:
        await visit.send(question)
        if await visit.receive() is not True:
            raise Refused("confirm.declined", "Nothing was changed.")

    return await apply_file(visit.kernel, config, visit.tenant, consent, environ)


async def _agreed(question: Question) -> None:
    pass


async def apply_file(
    kernel: Kernel,
    config: str | Path,
    tenant: str,
    consent: Consent = _agreed,
    environ: Mapping[str, str] = os.environ,
) -> Applied:
    # 1. Read it once. What is shown is what is signed, whatever happens to the files meanwhile.
    loaded = await asyncio.to_thread(load, config)
    bundle, old = outline(loaded, tenant, kernel.home), await _in_force(kernel, tenant)

    # 2. Nothing is installed, started or contacted on terms that nobody has agreed to.
    if unseen := to_start(old, bundle):
        await consent(Question("start", unseen))
    bundle = await _pin(kernel, bundle, environ)
    if unseen := recoded(old, bundle):
        await consent(Question("start", unseen))
    bundle = await _complete(kernel, loaded, *await _discover(kernel, bundle))

    for name in sorted(secrets_named(bundle) - {*await kernel.broker.secrets.names(tenant)}):
        loaded.warnings.append(f"The secret {name} is not set. Run `narrows secret set {name}`.")

    # 3. Sign what differs.
    good = await _still_good(kernel, old)
    if good and unsigned(old) == bundle:
        return Applied(old.version, False, loaded.warnings)
    differences = await asyncio.to_thread(_differences, old, bundle)
    if old.version and not good:
        differences.append(Change("changes", "the bundle, as it or its key is revoked or old"))
    if differences:
        await consent(Question("sign", differences, loaded.warnings))
    if (await _in_force(kernel, tenant)).version != old.version:
        reason = "Another config was applied meanwhile, so the changes shown are out of date."
        raise Refused("apply.raced", reason, "Run `narrows apply` again.")
    version = await kernel.publish(bundle)
    await pinning.sweep(kernel)
    return Applied(version, True, loaded.warnings)


def _differences(old: Bundle, new: Bundle) -> list[Change]:
    return [*changes(old, new), *reach_changes(old, new)]


async def _in_force(kernel: Kernel, tenant: str) -> Bundle:
    """With none that can be verified, everything is new."""
    try:
        return await kernel.bundles.current(tenant)
    except Refused:
        return Bundle(tenant=tenant)


async def _still_good(kernel: Kernel, bundle: Bundle) -> bool:
    now, keeper = kernel.clock.now(), kernel.point.tenancy(bundle.tenant).keeper
    denied = await kernel.broker.revocations.denied(bundle.tenant, now)
    return (
        bundle.not_before - bundle.timing.skew <= now < bundle.not_after - _RENEW_SECONDS
        and bundle.version >= keeper.highest
        and bundle.key == (await kernel.control.keys(bundle.tenant))[-1]["kid"]
        and not denied & {f"policy:{bundle.version}", f"key:{bundle.key}"}
    )


async def _pin(kernel: Kernel, bundle: Bundle, environ: Mapping[str, str]) -> Bundle:
    kernel.bundles.admit(bundle)  # before anything is read, installed, started or contacted
    return await asyncio.to_thread(pinning.pinned, bundle, kernel.home, environ)


async def _discover(kernel: Kernel, bundle: Bundle) -> tuple[Bundle, Definitions]:
    names = [name for name, server in bundle.servers.items() if server.protocol in _ASKED]
    if any(bundle.servers[name].url for name in names):
        from narrows.app.upstreams.mcp import logins

        bundle = await kernel.part(logins).marked(bundle)

    async def discover(bundle: Bundle, name: str) -> Any:
        upstream = import_module(f"narrows.app.upstreams.{bundle.servers[name].protocol}")
        return await kernel.part(upstream.start).discover(bundle, name)

    # Each is left to finish, so that no server is still running when another's failure is told.
    answers = await asyncio.gather(*(discover(bundle, n) for n in names), return_exceptions=True)
    servers, offered = dict(bundle.servers), {}
    for name, answer in zip(names, answers, strict=True):
        if isinstance(answer, BaseException):
            raise answer
        offered[name], pins = answer
        servers[name] = structs.replace(servers[name], pins=pins)
    return structs.replace(bundle, servers=servers), offered


async def _complete(kernel: Kernel, loaded: Loaded, pinned: Bundle, offered: Definitions) -> Bundle:
    bundle = await asyncio.to_thread(compile_bundle, loaded, pinned, offered)
    kernel.bundles.admit(bundle)
    if bundle.records or bundle.verifiers or any(tool.route for tool in bundle.tools.values()):
        from narrows.app import facts

        return await facts.check(kernel, bundle)
    return bundle
