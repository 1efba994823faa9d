"""I1: a grant goes only to an agent, and for a person, that may both have it."""

from msgspec import Struct

from narrows.contract.bundle import OPERATOR, Bundle, Person
from narrows.contract.identity import CLIENT, Agent
from narrows.contract.refusal import Refused

_STOCK_CLIENT = Agent(OPERATOR, grants=("default",))


class Principal(Struct, frozen=True):
    """A person who has been authenticated."""

    name: str
    roles: frozenset[str] = frozenset()  # the identity provider's, beside those under [people]


def registered(bundle: Bundle, name: str) -> Agent:
    if agent := bundle.identity.agents.get(name, _STOCK_CLIENT if name == CLIENT else None):
        return agent
    raise Refused(
        "agent.unknown",
        f"The applied config has no agent {name:.80}.",
        "The operator can add it under [agents], and run `narrows apply`.",
    )


def may_hold(bundle: Bundle, principal: Principal, grant: str) -> bool:
    """A grant that names no holders is for those under [people]."""
    if (holders := bundle.identity.holders.get(grant)) is None:
        return grant in bundle.grants and principal.name in bundle.people
    roles = principal.roles | bundle.people.get(principal.name, Person()).roles
    return any(
        holder.removeprefix("role:") in roles
        if holder.startswith("role:")
        else holder == principal.name
        for holder in holders
    )


def require_issuable(bundle: Bundle, agent: str, principal: Principal, grant: str) -> None:
    if grant not in registered(bundle, agent).grants:
        raise Refused(
            "agent.grant",
            f"The agent {agent} may not have the grant {grant:.80}.",
            f"The operator can add it to `grants` under [agents.{agent}].",
        )
    if not may_hold(bundle, principal, grant):
        raise Refused(
            "person.grant",
            f"{principal.name:.80} may not have the grant {grant}.",
            f"The operator can add them to `holders` under [grants.{grant}].",
        )
