"""All that is enforced for one tenant, as one value that control signs."""

from typing import Literal

from msgspec import Struct, field

from narrows.contract.assurance import Alerts, Screening, Telemetry
from narrows.contract.canonical import Object
from narrows.contract.constraint import Constraint
from narrows.contract.grant import Grant, Rules
from narrows.contract.identity import Identity
from narrows.contract.lease import Timing
from narrows.contract.manifest import Errand, Secret, Server, Stated, Tier, Tool
from narrows.contract.request import Risk

OPERATOR = "operator"  # the person at this machine, unless a task is started for another

LayerName = Literal["platform", "regulatory", "tenant", "owner", "consent"]


class Layer(Stated, frozen=True):
    files: dict[str, str]  # Cedar text, by file name
    governs: frozenset[str] | None = None  # the actions that need its permit; None is all


class DataClass(Stated, frozen=True):
    """A sort of confidential data, and where it may go without its owner's word."""

    owner: str
    servers: frozenset[str] = frozenset()  # its own sources among them; the model is "model"
    targets: dict[str, Constraint] = {}  # outside targets, by kind
    actions: frozenset[str] = frozenset()  # the outside targets that the grant names for these


class Person(Stated, frozen=True):
    roles: frozenset[str] = frozenset()
    endorses: frozenset[str] = frozenset()
    may: Rules = {}
    sole: bool = False  # the only person of a tenant that names none: holds every label and action


class Sandbox(Stated, frozen=True):
    """What an agent gets under `narrows run`."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    network: tuple[str, ...] = ()
    env: dict[str, str] = {}
    reveal: tuple[str, ...] = ()  # secret files in the project that it may see after all
    classes: frozenset[str] = frozenset()  # of what it mounts


class Records(Stated, frozen=True):
    """One of `file`, `url`, or `database` with `query`."""

    file: str = ""
    url: str = ""
    headers: dict[str, str | Secret] = {}
    database: str | Secret = ""
    query: str = ""
    key: str = "id"
    version: str = "version"


class Verifier(Stated, frozen=True):
    url: str
    key: Object = {}  # its public JWK, pinned
    headers: dict[str, str | Secret] = {}
    required_for: frozenset[str] = frozenset()  # labels


class Approvals(Stated, frozen=True):
    wait_seconds: float = 45
    expire_seconds: float = 900
    max_pending: int = 20  # for a task with its descendants
    desktop: bool = True
    webhook: str = ""
    webhook_secret: Secret | None = None


class Credential(Stated, frozen=True):
    """Headers that the egress proxy adds, so that no sandbox holds them."""

    url: Constraint
    headers: dict[str, str | Secret]
    grants: frozenset[str] = frozenset()  # for the agents of these
    servers: frozenset[str] = frozenset()


class Network(Stated, frozen=True):
    private: tuple[str, ...] = ()  # the ranges, beside public ones, that the dialer may reach
    credentials: tuple[Credential, ...] = ()


class Price(Stated, frozen=True):
    """In millionths of a minor unit, for a million tokens."""

    currency: str
    input: int
    output: int
    cache_read: int
    cache_write: int


class Model(Stated, frozen=True):
    """The provider's address is that of the server "model"."""

    secret: str = ""
    max_tokens: int = 128_000  # of one answer
    default_tokens: int = 16_384  # where a request states no maximum
    context_tokens: int = 200_000  # reserved for input whose size a request does not show
    prices: dict[str, Price] = {}  # by model, or "*"
    extract: str = ""  # the model behind `narrows.extract`
    api: Literal["openai", "anthropic"] = "openai"  # and the API that it is asked in


class Bundle(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Literal[1] = 1
    tenant: str
    version: int = 0  # control sets this and the next three when it signs
    key: str = ""
    not_before: int = 0
    not_after: int = 0
    folder: str = ""  # the project, which relative paths start from
    inputs: dict[str, str] = {}  # each file that it was made from, and its SHA-256
    servers: dict[str, Server] = {}
    tools: dict[str, Tool] = {}  # by action: "SERVER.TOOL"
    grants: dict[str, Grant] = {}
    sandboxes: dict[str, Sandbox] = {}  # by grant
    lookups: dict[str, Errand] = {}
    layers: dict[LayerName, Layer] = {}
    classes: dict[str, DataClass] = {}
    people: dict[str, Person] = {}
    records: dict[str, Records] = {}
    verifiers: dict[str, Verifier] = {}
    tiers: dict[Risk, Tier] = {}  # the least confinement for a local server's calls
    identity: Identity = field(default_factory=Identity)
    network: Network = field(default_factory=Network)
    model: Model = field(default_factory=Model)
    approvals: Approvals = field(default_factory=Approvals)
    alerts: Alerts = field(default_factory=Alerts)
    telemetry: Telemetry = field(default_factory=Telemetry)
    screening: Screening = field(default_factory=Screening)
    timing: Timing = field(default_factory=Timing)

    @property
    def revocable(self) -> tuple[str, str]:
        """I5: revoking either of these stops all that rests on the bundle."""
        return f"policy:{self.version}", f"key:{self.key}"
