"""What the operator states about a server and its tools. A server's own word counts for nothing."""

from typing import Literal

from msgspec import Struct, field

from narrows.contract.canonical import Json, Object
from narrows.contract.kinds import Kind
from narrows.contract.request import Risk

Tier = Literal["none", "process", "gvisor"]


class Stated(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A kernel that does not know a field must refuse the bundle, not skip the field."""


class Errand(Stated, frozen=True):
    """A call that the kernel makes itself: a lookup or an undo.

    A string "$args.NAME" or "$result.FIELD" in `arguments` is taken from the call in hand.
    """

    action: str
    arguments: Object = {}
    field: str = ""  # where a lookup's values are in the result

    def filled(self, **known: Json) -> Object:
        return {name: fill(template, known) for name, template in self.arguments.items()}

    def undoing(self, args: Object, result: Json) -> "Errand | None":
        """None if the result does not say what to undo: the server would pick for itself."""
        filled = self.filled(args=args, result=result)
        taken = (name for name, each in self.arguments.items() if str(each).startswith("$result"))
        complete = all(filled[name] not in (None, "", [], {}) for name in taken)
        return Errand(self.action, filled) if complete else None


def fill(template: Json, known: Object) -> Json:
    """What "$NAME" or "$NAME.FIELD" stands for. Any other value stands for itself."""
    if not (isinstance(template, str) and template.partition(".")[0] in (f"${k}" for k in known)):
        return template
    found: Json = known
    for step in template.removeprefix("$").split("."):
        found = found.get(step) if isinstance(found, dict) else None
    return found


class Argument(Stated, frozen=True):
    kind: Kind = "id"  # every kind but "content" is a target
    outside: bool = False  # data leaves for it; always so for `url` and `email`
    sent: bool = True  # False if the server keeps it from outside targets
    default: Json = None  # filled in when left out, so that what runs is what was judged
    records: str = ""  # its value is a key of these records
    matches: str = ""  # "ARGUMENT.FIELD": a field of the record that another argument picks
    base: str = ""  # a path is relative to this other argument
    tree: bool = False  # the call affects all that is under a path
    positional: bool = False  # it becomes a word of a command line, where `-` starts an option
    currency: str = ""  # money is given as a bare number of this currency
    spends: bool = True  # money counts against the budget's `spend`
    lookup: Errand | None = None  # an implicit target: the kernel finds it, no caller gives it
    described: bool = True  # False if only the server's schema names it, so its kind is a guess


class Returns(Stated, frozen=True):
    classes: frozenset[str] = frozenset()
    hidden: tuple[str, ...] = ()  # fields that the agent gets as handles
    creates: dict[str, Kind] = {}  # fields that name something that the call made
    expect: Object = {}  # the postcondition: a field, and a value, "$args.NAME" or "$hash"
    usable_as: tuple[str, ...] = ()  # each "TOOL.ARGUMENT" in which the task may name what it made

    @property
    def inspected(self) -> bool:
        return bool(self.hidden or self.creates or self.expect)


class Tool(Stated, frozen=True, kw_only=True):
    server: str
    name: str  # the server's own name for it; with a "/", a method of the protocol
    listed: str = ""  # the name that clients see
    definition: Object = {}  # pinned as the server gave it, with `inputSchema`
    risk: Risk = "R2"
    arguments: dict[str, Argument] = {}  # "a.b" is the field b of a, or of each item of a
    returns: Returns = field(default_factory=Returns)
    readonly: bool = False  # it leaves nothing in the server's stores
    undo: Errand | Literal["manual"] | None = None
    route: str = ""  # "POST /drafts", on an HTTP server
    meter: Literal["calls", "requests"] = "calls"

    def label(self, argument: str) -> str:
        """I3: what a person must hold to endorse this argument."""
        picker, _, column = self.arguments.get(argument, UNDECLARED).matches.rpartition(".")
        if picker:
            return f"{self.arguments[picker].records}.{column}"
        return f"{self.server}.{self.name}.{argument}"


UNDECLARED = Argument()  # a target, which no grant names


class Secret(Stated, frozen=True):
    secret: str  # a name; the broker holds the value
    prefix: str = ""  # such as "Bearer "


class Server(Stated, frozen=True, kw_only=True):
    protocol: Literal["mcp", "http", "a2a", "model", "egress", "kernel"] = "mcp"
    command: tuple[str, ...] = ()
    env: dict[str, str | Secret] = {}
    sandbox: Tier = "process"
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    network: tuple[str, ...] = ()
    url: str = ""
    headers: dict[str, str | Secret] = {}
    login: str = ""  # whose sign-in pinned it; if set, each call needs its own principal's
    audience: str = ""  # if set, it checks artifacts, and each call carries one
    grant: str = ""  # for a peer agent: the most that a caller's task may hand on to it
    timeout_seconds: float = 300
    memory: bool = False  # it keeps what it is sent, so labels stay on it
    code: str = ""  # the digest of its code
    pins: Object = {}  # the pin of all else that it tells a client

    @property
    def streams(self) -> bool:
        """Its calls are exchanges that stay open, and no two are the same call."""
        return self.protocol in ("model", "egress")

    @property
    def outside(self) -> bool:
        """What it is sent can go further, so it is a destination."""
        if self.protocol in ("kernel", "egress"):
            return False
        return not self.command or self.sandbox == "none" or bool(self.network)
