"""No operation reads a secret back."""

from narrows.app.door import Visit, operation


@operation
async def set(visit: Visit, name: str, value: str) -> None:
    await visit.kernel.broker.secrets.set(visit.tenant, name, value)
    await visit.kernel.broker.event(visit.tenant, "secret.set", name=name)


@operation
async def remove(visit: Visit, name: str) -> None:
    await visit.kernel.broker.secrets.remove(visit.tenant, name)
    await visit.kernel.broker.event(visit.tenant, "secret.remove", name=name)


@operation
async def listing(visit: Visit) -> list[str]:
    return await visit.kernel.broker.secrets.names(visit.tenant)
