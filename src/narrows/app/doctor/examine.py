"""Runs every check, keeps the report for the console, and raises an alert for what is new."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping

import msgspec

from narrows.app.approvals import public_urls
from narrows.app.doctor import confinement, grants, machine, resources, rules, upkeep
from narrows.app.doctor.report import Finding, Item, Report, refused
from narrows.app.kernel import Kernel
from narrows.audit.record import Record
from narrows.contract.bundle import Bundle
from narrows.contract.refusal import Refused


async def examine(
    kernel: Kernel, tenant: str, environ: Mapping[str, str], folder: str = ""
) -> Report:
    """`folder` is the project, for when no config is in force."""
    found = [each async for each in _checks(kernel, tenant, environ, folder)]
    findings = dict.fromkeys(each for each in found if isinstance(each, Finding))
    report = Report(
        checked=kernel.clock.now(),
        inventory=[each for each in found if isinstance(each, Item)],
        findings=sorted(findings, key=Finding.rank),
    )
    await _keep(kernel, tenant, report)
    return report


async def _checks(
    kernel: Kernel, tenant: str, environ: Mapping[str, str], folder: str
) -> AsyncIterator[Item | Finding]:
    try:
        bundle: Bundle = (trusted := await kernel.bundles.current(tenant))
        blocking = [
            machine.servers(bundle, kernel.home),
            grants.check(trusted),
            rules.check(trusted),
        ]
        waiting = [resources.check(kernel, bundle), upkeep.check(kernel, trusted)]
    except Refused as refusal:
        yield refused("high", "config.absent", "narrows.toml", refusal)
        bundle, blocking, waiting = Bundle(tenant=tenant, folder=folder), [], []
    waiting.append(confinement.check(bundle, kernel.home))
    blocking.append(machine.permissions(bundle, kernel.home))
    if bundle.folder and not kernel.store.shared:  # a fleet's clients are on other machines
        blocking.append(machine.clients(bundle, environ, kernel.part(public_urls).get(tenant, "")))
    for check in blocking:
        for each in await asyncio.to_thread(_listed, check):
            yield each
    for probe in waiting:
        async for each in probe:
            yield each


def _listed(check: Iterable[Item | Finding]) -> list[Item | Finding]:
    return list(check)


async def _keep(kernel: Kernel, tenant: str, report: Report) -> None:
    async with kernel.store.transaction(durable=False) as queries:
        row = await queries.one("SELECT report FROM posture WHERE tenant = $1", tenant)
        await queries.one(
            "INSERT INTO posture VALUES ($1, $2) ON CONFLICT (tenant) DO UPDATE SET report = $2",
            tenant,
            msgspec.json.encode(report).decode(),
        )
    known = (
        {each.rank() for each in msgspec.json.decode(row[0], type=Report).findings}
        if row
        else set()
    )
    if new := [each for each in report.findings if each.rank() not in known]:
        # I3: a subject can be a name from a client's file, so the alert names only the checks.
        checks = ", ".join(dict.fromkeys(f"{each.check} ({each.severity})" for each in new))
        reason = f"The doctor has new findings: {checks}."
        await kernel.log.write(Record(tenant=tenant, kind="alert", code="doctor", reason=reason))
