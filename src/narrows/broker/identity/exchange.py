"""RFC 8693: an agent and a person become a task, and a task a narrower one (I1, I2)."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from narrows.broker.broker import Broker
from narrows.broker.identity.credentials import LONGEST
from narrows.broker.identity.dpop import require_key
from narrows.broker.identity.people import People
from narrows.broker.identity.registry import Principal, registered, require_issuable
from narrows.broker.identity.workloads import Workloads, spiffe_id
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.wire.credentials import AUDIENCES, Audience, Terms

Delegate = Callable[[Task, Object], Awaitable[Task]]  # from a parent, and what it wishes


class Issued(Struct, frozen=True, kw_only=True, omit_defaults=True):
    access_token: str
    token_type: Literal["Bearer", "DPoP"]
    expires_in: int
    scope: str
    task: str
    refresh_token: str = ""
    issued_token_type: str = ""
    authorization_details: list[Object] = []


class Asking(Struct, frozen=True, kw_only=True):
    subject: str  # a person's token, an SVID, or a task's credential
    actor: str  # an SVID
    grant: str
    audiences: frozenset[Audience]  # none is all that it may have
    key: str  # the one that the request has proven
    here: Collection[str]


class Exchange:
    def __init__(self, broker: Broker, workloads: Workloads, people: People, delegate: Delegate):
        self._broker, self._workloads = broker, workloads
        self._people, self._delegate = people, delegate

    async def start(self, bundle: Bundle, asking: Asking) -> Issued:
        name, key = await self._agent(bundle, asking.actor or asking.subject, asking)
        require_key(asking.key, key)
        task = await self.task_for(bundle, name, asking.actor and asking.subject, asking.grant)
        audiences, seconds = asking.audiences or AUDIENCES, await self._seconds_left(task)
        return await issue(self._broker, task, audiences, seconds, asking.key)

    async def task_for(self, bundle: Bundle, name: str, person_token: str, grant: str) -> Task:
        """For an agent that has been authenticated."""
        agent, grant = registered(bundle, name), grant or "default"
        if person_token:
            id = spiffe_id(bundle, f"agent/{name}")
            principal = await self._people.behind(bundle, person_token, agent, id)
        elif agent.unattended:
            principal = Principal(agent.owner)
        else:
            raise Refused(
                "person.missing",
                f"The agent {name} acts only for a person who has signed in.",
                "Send their token, or set `unattended = true` for the agent.",
            )
        require_issuable(bundle, name, principal, grant)
        task = await self._broker.start(bundle.tenant, grant, name, principal.name)
        return await self._broker.tasks.signed_in(task, principal.roles)

    async def narrow(self, bundle: Bundle, asking: Asking, wish: Object) -> Issued:
        parent = await self._broker.credentials.terms(asking.subject, bundle.tenant)
        task, key = parent.task, asking.key
        require_key(key, parent.key)
        if not asking.audiences | {"api"} <= parent.audiences:
            reason = "The credential is not for /api, or not for every resource that is asked for."
            raise Refused("credential.audience", reason)
        if asking.actor and (await self._agent(bundle, asking.actor, asking))[0] != task.agent:
            remedy = "A task reaches another agent through the A2A gateway."
            raise Refused("credential.agent", "The credential is another agent's.", remedy)
        if asking.grant not in ("", task.grants[-1]):
            raise Refused("agent.grant", "A child is cut from its parent's grant, and no other.")
        await self._broker.charge(task, "calls", 1)  # I6: children are not free
        child = await self._delegate(task, wish)
        seconds = min(await self._seconds_left(child), parent.expires - self._broker.clock.now())
        audiences = asking.audiences or parent.audiences
        return await issue(self._broker, child, audiences, seconds, key, vetted=parent.vetted)

    async def active(self, bundle: Bundle, credential: str) -> Terms | None:
        with suppress(Refused):
            terms = await self._broker.credentials.terms(credential, bundle.tenant)
            await self._broker.revocations.require_none(bundle.tenant, terms.task.names)
            await self._seconds_left(terms.task)
            return terms
        return None

    async def _agent(self, bundle: Bundle, svid: str, asking: Asking) -> tuple[str, str]:
        workload = await self._workloads.verify(bundle, svid, asking.here)
        kind, _, name = workload.name.partition("/")
        if kind != "agent":
            raise Refused("agent.unknown", f"{workload.name} is no agent, so it can have no task.")
        return name, workload.key

    async def _seconds_left(self, task: Task) -> float:
        return await self._broker.tasks.require_live(task, await self._broker.authority(task))


async def issue(
    broker: Broker,
    task: Task,
    audiences: frozenset[Audience],
    seconds: float,
    key: str,
    *,
    vetted: bool = True,
    family: str = "",
) -> Issued:
    detail: Object = {"audiences": sorted(audiences), "key": key, "roles": sorted(task.roles)}
    await broker.event(task.tenant, "identity.credential", task.id, **detail)
    return Issued(
        access_token=await broker.credentials.issue(
            task, audiences, seconds=seconds, key=key, vetted=vetted, family=family
        ),
        token_type="DPoP" if key else "Bearer",
        expires_in=int(min(seconds, LONGEST)),
        scope=task.grants[-1],
        task=task.id,
    )
