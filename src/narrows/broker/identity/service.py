"""The parts of identity, put together."""

from cryptography.fernet import Fernet

from narrows.broker.broker import Broker
from narrows.broker.identity.clients import Clients
from narrows.broker.identity.dpop import require_key
from narrows.broker.identity.exchange import Delegate, Exchange
from narrows.broker.identity.issuers import Issuers
from narrows.broker.identity.people import People
from narrows.broker.identity.seals import Seals
from narrows.broker.identity.tickets import Tickets
from narrows.broker.identity.workloads import Workloads
from narrows.contract.refusal import Refused
from narrows.wire.services import Services

_ALREADY_VOID = ("credential.invalid", "credential.expired", "ticket.refresh", "task.ended")


class Identities:
    def __init__(self, broker: Broker, seal: Fernet, services: Services, delegate: Delegate):
        issuers, tickets = Issuers(services, broker.clock), Tickets(broker.store, broker.clock)
        self.broker, self.seals = broker, Seals(seal, broker.clock)
        self.people = People(issuers, broker.secrets)
        self.workloads = Workloads(broker, issuers, tickets)
        self.exchange = Exchange(broker, self.workloads, self.people, delegate)
        self.clients = Clients(broker, tickets, self.seals)

    async def revoke(self, tenant: str, token: str, key: str) -> None:
        """RFC 7009. A credential takes its task and all descendants with it, unless others share
        that task."""
        broker = self.broker
        try:
            if token.startswith("narrows_refresh_"):
                await self.clients.sign_out(tenant, token)
                return
            terms = await broker.credentials.stored(token, tenant)
        except Refused as refusal:
            if refusal.code in _ALREADY_VOID:
                return
            raise
        require_key(key, terms.key)
        if not (await broker.tasks.get(tenant, terms.task.id)).shared:
            await broker.revoke(tenant, "task", terms.task.id)
        await broker.credentials.revoke(token)
