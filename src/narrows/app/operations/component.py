from narrows.app.components import Components
from narrows.app.door import Visit, operation
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused


@operation
async def invite(visit: Visit, uses: int, seconds: float, tenants: list[str]) -> str:
    if tenants and visit.kernel.role != "control":
        raise Refused("fleet.role", "--tenant is for a broker's invitation.", "Run it at control.")
    if any(name.split() != [name] for name in tenants):
        raise Refused("fleet.tenant", "A tenant's name is one word.", "Repeat --tenant for each.")
    return await _components(visit).invite(uses, seconds, tenants)


@operation
async def listing(visit: Visit) -> list[Object]:
    return await _components(visit).listing()


@operation
async def remove(visit: Visit, id: str) -> None:
    await _components(visit).remove(id)


def _components(visit: Visit) -> Components:
    if visit.kernel.role not in ("control", "broker"):
        remedy = "Run this where `narrows serve --role control` or `--role broker` runs."
        raise Refused("fleet.role", "This kernel admits no components.", remedy)
    return visit.kernel.part(Components)
