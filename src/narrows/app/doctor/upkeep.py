"""What grows old or goes missing: keys, the bundle, secrets and extras."""

from collections.abc import AsyncIterator

from narrows.app.doctor.report import Finding, Item, refused
from narrows.app.kernel import Kernel
from narrows.app.telemetry import Exporter
from narrows.config.servers import secrets_named
from narrows.contract.refusal import Refused
from narrows.contract.trusted import TrustedBundle
from narrows.screening.screener import Screener

_DAY = 86_400
_KEY_DAYS, _ROOT_DAYS, _NOTICE_DAYS = 90, 730, 30


async def check(kernel: Kernel, bundle: TrustedBundle) -> AsyncIterator[Item | Finding]:
    tenant, now = bundle.tenant, kernel.clock.now()
    left = int((bundle.not_after - now) // _DAY)
    yield Item("bundle", str(bundle.version), f"days left: {left}")
    if left < _NOTICE_DAYS:
        text = f"It ends within {_NOTICE_DAYS} days, and then every call is refused."
        yield Finding("medium", "config.expiring", "the bundle", text, "Run `narrows apply`.")
    try:
        await kernel.point.tenancy(tenant).lease()
    except Refused as refusal:
        yield refused("high", "kernel.lease", "the lease", refusal)

    # The newest key of each line is the one that signs.
    for line, created in await kernel.store.all(
        "SELECT purpose, max(created) FROM keys WHERE tenant IN ($1, '*') AND revoked IS NULL"
        " GROUP BY purpose ORDER BY purpose",
        tenant,
    ):
        days, most = int((now - created) // _DAY), _ROOT_DAYS if line == "root" else _KEY_DAYS
        yield Item("key", line, f"days old: {days}")
        if days > most:
            text = f"It has been signing for over {most} days."
            yield Finding("medium", "key.old", line, text, f"Run `narrows key rotate {line}`.")

    for name in sorted(secrets_named(bundle) - {*await kernel.broker.secrets.names(tenant)}):
        text, fix = "The config names it, and it is not set.", f"Run `narrows secret set {name}`."
        yield Finding("medium", "secret.unset", name, text, fix)

    if bundle.telemetry.url or bundle.telemetry.metrics_secret:
        try:
            kernel.part(Exporter).signals(tenant)
        except Refused as refusal:
            yield refused("medium", "extra.missing", "telemetry", refusal)
    screener = Screener()
    try:
        for name in sorted(bundle.scores):
            try:
                await screener.scores(bundle.screening, [name], "A sentence.")
                yield Item("screener", name, "answers")
            except Refused as refusal:
                yield refused("medium", "screener.broken", name, refusal)
    finally:
        await screener.close()
