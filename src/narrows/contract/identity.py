"""I1: who the agents are, how each proves it, and who may hold which grant."""

from typing import Literal, get_args

from narrows.contract.canonical import Object
from narrows.contract.manifest import Secret, Stated
from narrows.contract.refusal import Refused
from narrows.contract.task import Task

AgentTier = Literal["low", "medium", "high"]

CLIENT = "client"  # the agent that every stock MCP client is, whatever it calls itself

_TIERS: tuple[AgentTier, ...] = get_args(AgentTier)


class Attestor(Stated, frozen=True):
    """One of `uid`, `issuer` with `subject`, or `spiffe`."""

    uid: int | None = None
    issuer: str = ""
    subject: str = ""
    spiffe: str = ""


class Agent(Stated, frozen=True):
    owner: str
    tier: AgentTier = "high"
    grants: tuple[str, ...] = ()
    key: str = ""  # the RFC 7638 thumbprint of the key that it must prove on every request
    attestors: tuple[Attestor, ...] = ()
    client_id: str = ""  # under which the identity provider issues people's tokens to it
    unattended: bool = False  # it may act for its owner with no token of theirs


class Issuer(Stated, frozen=True):
    """Someone else's signing keys: stated here, or at `url`."""

    url: str = ""
    keys: tuple[Object, ...] = ()


class Provider(Stated, frozen=True):
    """The OpenID provider that people sign in with."""

    issuer: str
    client_id: str
    client_secret: Secret | None = None
    scopes: tuple[str, ...] = ("openid", "email", "profile")
    name_claim: str = "sub"
    roles_claim: str = ""


class Identity(Stated, frozen=True):
    trust_domain: str = ""
    agents: dict[str, Agent] = {}
    holders: dict[str, frozenset[str]] = {}  # by grant: people, and "role:NAME"
    provider: Provider | None = None
    issuers: dict[str, Issuer] = {}  # of workloads' tokens, by `iss`; with no keys, by discovery
    federation: dict[str, Issuer] = {}  # by trust domain

    def tier(self, task: Task) -> AgentTier:
        """The highest along its chain, so that delegating lowers none. A stranger's is high."""
        agents = (self.agents.get(name) for name in (*task.delegators, task.agent))
        return max((agent.tier if agent else "high" for agent in agents), key=_TIERS.index)

    def require_grant(self, agent: str, grant: str) -> None:
        """Only the operator can start a task for an agent that is not registered."""
        if agent in self.agents and grant not in self.agents[agent].grants:
            raise Refused(
                "agent.grant",
                f"The agent {agent} may not have the grant {grant:.80}.",
                f"The operator can add it to `grants` under [agents.{agent}].",
            )
