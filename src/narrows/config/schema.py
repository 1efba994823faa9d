"""narrows.toml and manifests, key for key as people write them."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, Struct, field, json

from narrows.config.model import Table as ModelTable
from narrows.config.network import Table as NetworkTable
from narrows.contract.assurance import Alerts, Screening, Telemetry
from narrows.contract.bundle import OPERATOR, LayerName
from narrows.contract.canonical import MAX_INTEGER
from narrows.contract.identity import AgentTier
from narrows.contract.kinds import Kind
from narrows.contract.manifest import Secret, Tier
from narrows.contract.request import Risk

# The description beside a pattern is the remedy for text that does not fit it.
Name = Annotated[
    str,
    Meta(pattern=r"^\w[\w-]{0,63}$", description="Use up to 64 letters, digits, _ and -."),
]
Action = Annotated[
    str,
    Meta(pattern=r"[.*]", description='Write an action in quotes: "SERVER.TOOL" or "SERVER.*".'),
]
Route = Annotated[
    str,
    Meta(
        pattern=r"^(GET|HEAD|POST|PUT|PATCH|DELETE) /\S*$",
        description='Write a method and a path, such as "POST /drafts".',
    ),
]
AgentName = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,63}$",
        description="Use up to 64 ASCII letters, digits, _ and -, as a SPIFFE ID must.",
    ),
]
Domain = Annotated[
    str,
    Meta(
        pattern=r"^[a-z0-9._-]{1,255}$", description='Write one like "example.org", in lower case.'
    ),
]
Thumbprint = Annotated[
    str,
    Meta(
        pattern=r"^[A-Za-z0-9_-]{43}$", description="Use what `narrows agent key` prints, or a JWK."
    ),
]
Word = Annotated[str, Meta(pattern=r"^\S+$", description="Write one word, with no spaces.")]
Text = Annotated[str, Meta(pattern=r"^[^\x00]*$", description="Remove the NUL character.")]
Count = Annotated[int, Meta(ge=0, le=MAX_INTEGER)]
Seconds = Annotated[float, Meta(gt=0, le=10**9)]
Pause = Annotated[float, Meta(ge=0, le=10**9)]
Scalar: TypeAlias = str | bool | int | float


class Table(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class CallTable(Table, frozen=True):
    """A call that the kernel makes itself."""

    tool: str
    args: dict[str, Any] = {}
    field: str = ""


class OptionTable(Table, frozen=True, rename={"records": "in"}):
    """All of its keys must hold."""

    records: str | None = None
    lookup: CallTable | None = None
    min: str | int | float | None = None
    max: str | int | float | None = None
    exactly: Scalar | None = None
    matches: bool = False
    any: bool = False


Written: TypeAlias = Scalar | OptionTable | list[Scalar | OptionTable]
RuleTable: TypeAlias = dict[str, Written]
RulesTable: TypeAlias = dict[Action, RuleTable | list[RuleTable]]


class ArgumentTable(Table, frozen=True, rename={"records": "in"}):
    """What one argument means."""

    kind: Kind = "id"
    records: str = ""
    matches: str = ""
    outside: bool = False
    sent: bool = True
    default: Any = None
    base: str = ""
    tree: bool = False
    positional: bool = False
    currency: str = ""
    spends: bool = True
    lookup: CallTable | None = None


class ReturnsTable(Table, frozen=True, rename={"classes": "class"}):
    """What a result holds. A key that is left out is taken from the manifest file."""

    classes: Name | list[Name] | None = None
    hidden: list[str] | None = None
    creates: dict[str, Kind] | None = None
    usable_as: list[str] | None = None
    expect: dict[str, Any] | None = None
    trusted: list[str] | None = None


class ToolTable(Table, frozen=True):
    """The manifest of one tool. A key that is left out is taken from the manifest file."""

    risk: Risk | None = None
    readonly: bool | None = None
    args: dict[str, Kind | ArgumentTable] = {}
    returns: ReturnsTable = field(default_factory=ReturnsTable)
    writes: list[str] | None = None
    undo: str | CallTable | None = None
    route: Route | None = None
    description: str | None = None
    schema: dict[str, Any] | None = None
    listed: Name | None = None
    meter: Literal["calls", "requests"] | None = None


class Manifest(Table, frozen=True):
    """The operator's statement about a server's tools."""

    memory: bool = False
    env: dict[Text, Text] = {}
    tools: dict[str, ToolTable] = {}


class ServerTable(Table, frozen=True):
    """A local server, which has a `command`, or a remote one, which has a `url`."""

    command: list[Text] = []
    url: str = ""
    protocol: Literal["mcp", "http", "a2a"] = "mcp"
    manifest: Text = ""
    tools: dict[str, ToolTable] = {}
    sandbox: Tier = "process"
    read: list[Text] = []
    write: list[Text] = []
    network: list[str] = []
    env: dict[Text, Text | Secret] = {}
    headers: dict[str, str | Secret] = {}
    audience: str | None = None
    grant: str = ""
    timeout_seconds: Seconds = 300
    memory: bool | None = None


class BudgetTable(Table, frozen=True):
    calls: Count | None = None
    minutes: Seconds | None = None
    tokens: Count | None = None
    concurrency: Annotated[int, Meta(ge=1, le=10**6)] | None = None
    spend: str | list[str] | None = None
    requests: Count | None = None
    bytes: Count | None = None


class SandboxTable(Table, frozen=True):
    """What an agent gets under `narrows run`."""

    read: list[Text] = []
    write: list[Text] = []
    network: list[str] = []
    env: dict[Text, Text] = {}
    reveal: list[Text] = []
    classes: list[Name] = []


class GrantTable(Table, frozen=True):
    """The actions, targets, amounts and budget that a task may use."""

    allow: RulesTable = {}
    ask: RulesTable = {}
    deny: RulesTable = {}
    budget: BudgetTable = field(default_factory=BudgetTable)
    sandbox: SandboxTable = field(default_factory=SandboxTable)
    delegate: Annotated[int, Meta(ge=0, le=16)] = 1
    tripwire: Annotated[int, Meta(ge=1, le=MAX_INTEGER)] | None = None
    holders: list[str] | None = None


class LayerTable(Table, frozen=True):
    files: Text | list[Text]
    governs: list[Action] | None = None


class ReachTable(Table, frozen=True):
    """Where a class may go without its owner's word."""

    model: bool | None = None
    servers: list[str] = []
    actions: list[Action] = []
    email: Written | None = None
    url: Written | None = None
    path: Written | None = None
    id: Written | None = None
    account: Written | None = None


class ClassTable(Table, frozen=True):
    """A sort of confidential data."""

    owner: str = OPERATOR
    may_reach: ReachTable = field(default_factory=ReachTable)


class PersonTable(Table, frozen=True):
    """What one person may approve."""

    roles: list[str] = []
    endorses: list[str] = []
    may: RulesTable = {}


class RecordsTable(Table, frozen=True):
    """A source of facts: one of `file`, `url`, or `database` with `query`."""

    file: Text = ""
    url: str = ""
    headers: dict[str, str | Secret] = {}
    database: Text | Secret = ""
    query: str = ""
    key: str = "id"
    version: str = "version"


class VerifierTable(Table, frozen=True):
    """A service whose signed word a call needs."""

    url: str
    key: dict[str, Any] = {}
    headers: dict[str, str | Secret] = {}
    required_for: list[str] = []


class AttestorTable(Table, frozen=True):
    """One of `uid`, `issuer` with `subject`, or `spiffe`."""

    uid: Annotated[int, Meta(ge=0, le=2**32 - 2)] | None = None
    issuer: str = ""
    subject: str = ""
    spiffe: str = ""


class AgentTable(Table, frozen=True):
    """An agent that may ask for tasks. `client` stands for every stock MCP client."""

    owner: str
    grants: list[str]
    tier: AgentTier = "high"
    key: Thumbprint | dict[str, Any] | None = None
    attestors: list[AttestorTable] = []
    client_id: Word = ""
    unattended: bool = False


class ProviderTable(Table, frozen=True):
    """The OpenID provider that people sign in with."""

    issuer: str
    client_id: Word
    client_secret: Secret | None = None
    scopes: tuple[Word, ...] = ("openid", "email", "profile")
    name_claim: Word = "sub"
    roles_claim: Word = ""


class KeysTable(Table, frozen=True):
    """Public keys: a key set at `url`, or JWKs in `keys`."""

    url: str = ""
    keys: list[dict[str, Any]] = []


class IdentityTable(Table, frozen=True):
    trust_domain: Domain = ""
    provider: ProviderTable | None = None
    issuers: dict[str, KeysTable] = {}
    federation: dict[Domain, KeysTable] = {}


class ApprovalsTable(Table, frozen=True):
    wait_seconds: Pause = 45
    expire_seconds: Seconds = 900
    max_pending: Annotated[int, Meta(ge=1, le=10**6)] = 20
    desktop: bool = True
    webhook: str = ""
    webhook_secret: str | Secret | None = None


class TimingTable(Table, frozen=True):
    """These bound how long a revocation can take."""

    token_seconds: Seconds = 300
    lease_seconds: Seconds = 60
    grace_seconds: Pause = 30
    skew_seconds: Pause = 5


class Config(Table, frozen=True):
    """narrows.toml"""

    model: ModelTable | None = None
    network: NetworkTable = field(default_factory=NetworkTable)
    servers: dict[Name, ServerTable] = {}
    grants: dict[Name, GrantTable] = {}
    policies: dict[LayerName, Text | list[Text] | LayerTable] = {}
    classes: dict[Name, ClassTable] = {}
    people: dict[str, PersonTable] = {}
    agents: dict[AgentName, AgentTable] = {}
    identity: IdentityTable = field(default_factory=IdentityTable)
    records: dict[Name, RecordsTable] = {}
    verifiers: dict[Name, VerifierTable] = {}
    tiers: dict[Risk, Tier] = {}
    approvals: ApprovalsTable = field(default_factory=ApprovalsTable)
    alerts: Alerts = field(default_factory=Alerts)
    telemetry: Telemetry = field(default_factory=Telemetry)
    screening: Screening = field(default_factory=Screening)
    timing: TimingTable = field(default_factory=TimingTable)


def json_schema() -> bytes:
    """For editors. `python -m narrows.config.schema` prints it."""
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.format(json.encode(draft | json.schema(Config)), indent=1) + b"\n"


if __name__ == "__main__":
    print(json_schema().decode(), end="")
