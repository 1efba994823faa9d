"""Control as one customer's broker sees it: no other customer's tenant is there."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from narrows.contract.refusal import Refused
from narrows.wire.roles import Office


class ForCustomer:
    """A request that names no tenant is refused too, so a new one cannot be left open."""

    def __init__(self, control: Office, tenants: Collection[str]) -> None:
        self._control, self._tenants = control, tenants

    async def tenants(self) -> list[str]:
        return [name for name in await self._control.tenants() if name in self._tenants]

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        async def ask(**arguments: Any) -> Any:
            named = arguments["bundle"].tenant if method == "publish" else arguments.get("tenant")
            if named not in self._tenants:
                reason = f"This broker was not invited for the tenant {named!s:.80}."
                raise Refused("fleet.tenant", reason, "Check NARROWS_TENANT.")
            return await getattr(self._control, method)(**arguments)

        return ask
