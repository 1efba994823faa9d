"""Fetches bundles from control, and keeps the newest of each tenant, verified and compiled."""

from narrows.contract.signed import key_set
from narrows.contract.trusted import TrustedBundle, verify_bundle
from narrows.wire.roles import Control


class Bundles:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._newest: dict[str, TrustedBundle] = {}

    async def current(self, tenant: str) -> TrustedBundle:
        """Asks control which is in force."""
        return await self.version(tenant, await self._control.current(tenant))

    async def version(self, tenant: str, version: int) -> TrustedBundle:
        bundle = self._newest.get(tenant)
        if bundle is None or bundle.version != version:
            raw = await self._control.bundle(tenant, version)
            keys = key_set(await self._control.keys(tenant))
            bundle = verify_bundle(raw, keys, tenant=tenant, version=version)
            if tenant not in self._newest or version > self._newest[tenant].version:
                self._newest[tenant] = bundle
        return bundle
