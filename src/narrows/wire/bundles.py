"""A holder's line to control. It keeps the newest bundle of each tenant, verified and compiled."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from msgspec import structs

from narrows.contract.bundle import Bundle
from narrows.contract.refusal import Refused
from narrows.contract.signed import KeySet, verify
from narrows.contract.trusted import TrustedBundle, verify_bundle
from narrows.wire.keys import fetch_keys
from narrows.wire.roles import Control, Office
from narrows.wire.vendor import SealedBundle

if TYPE_CHECKING:
    from narrows.wire.customer import CustomerKey
    from narrows.wire.host import Host

BUNDLE_LIFETIME = 365 * 86_400
_REMEDY = "Run `narrows apply`, with the same customer key, or none, at every broker and gateway."


class Bundles:
    """With a `customer` key, control can neither read a bundle nor make one up."""

    def __init__(
        self,
        control: Control,
        roots: Collection[str] = (),
        host: "Host | None" = None,
        customer: "CustomerKey | None" = None,
    ) -> None:
        self._control, self._roots, self._host, self._customer = control, roots, host, customer
        self._newest: dict[str, TrustedBundle] = {}

    def known(self, tenant: str) -> TrustedBundle | None:
        """The newest that has been verified here. It asks nobody, so no decision may use it."""
        return self._newest.get(tenant)

    async def current(self, tenant: str) -> TrustedBundle:
        """Asks control which is in force."""
        return await self.version(tenant, await self._control.current(tenant))

    async def version(self, tenant: str, version: int) -> TrustedBundle:
        bundle = self._newest.get(tenant)
        if bundle is None or bundle.version != version:
            raw = await self._control.bundle(tenant, version)
            keys = await fetch_keys(self._control, tenant, "bundle", self._roots)
            try:
                bundle = self._verified(raw, keys, tenant, version)
            except Refused as refusal:
                raise Refused(refusal.code, refusal.reason, refusal.remedy or _REMEDY) from None
            self.admit(bundle)
            if tenant not in self._newest or version > self._newest[tenant].version:
                self._newest[tenant] = bundle
        return bundle

    def admit(self, bundle: Bundle) -> None:
        """Raises if this host is shared, and the bundle asks more of it than it offers."""
        if self._host:
            from narrows.wire.host import require_hosted

            require_hosted(bundle, self._host)

    async def publish(self, office: Office, bundle: Bundle, now: float, *, above: int = 0) -> int:
        """`above` is a version that holders have seen, which a restored store may not have."""
        self.admit(bundle)
        if self._customer is None:
            return await office.publish(bundle, above=above)
        tenant, version = bundle.tenant, max(await office.newest(bundle.tenant), above) + 1
        sealed = self._customer.seal(tenant, "bundle", stamped(bundle, version, "", now))
        await office.publish_sealed(tenant, version, sealed)
        return version

    def _verified(self, raw: str, keys: KeySet, tenant: str, version: int) -> TrustedBundle:
        if self._customer is None:
            return verify_bundle(raw, keys, tenant=tenant, version=version)
        outer, key = verify(raw, "narrows-sealed-bundle+jws", keys, SealedBundle)
        bundle = self._customer.open(tenant, "bundle", outer.sealed, TrustedBundle)
        # I5: control cannot sign an old bundle as a new version.
        if {(each.tenant, each.version) for each in (outer, bundle)} != {(tenant, version)}:
            raise Refused("bundle.mismatch", "The bundle is not the current one of this tenant.")
        return structs.replace(bundle, key=key)


def stamped(bundle: Bundle, version: int, key: str, now: float) -> Bundle:
    start = int(now)
    return structs.replace(
        bundle, version=version, key=key, not_before=start, not_after=start + BUNDLE_LIFETIME
    )
