"""I3, confidentiality: where a call sends data, and which classes are not cleared to go there."""

from collections.abc import Iterator
from itertools import product

from narrows.contract.bundle import Bundle, DataClass
from narrows.contract.canonical import Json
from narrows.contract.constraint import admits
from narrows.contract.grant import Permit
from narrows.contract.kinds import Value
from narrows.contract.manifest import UNDECLARED, Argument, Tool
from narrows.contract.needs import Need
from narrows.contract.prepare import Prepared

UNKNOWN = "?"  # stands for any class that another task may leave in a store
OWN_CONNECTION = "network.server"  # the action of a confined server's request to a host
_FETCHED = ("http", "https", "ws", "wss", "ftp")  # a `uri` of these is a URL like any other
_NOWHERE = DataClass(owner="")


def uncleared(
    classes: frozenset[str], bundle: Bundle, action: str, permit: Permit, call: Prepared
) -> Iterator[Need]:
    if not classes:
        return
    if action == OWN_CONNECTION:
        for server, url in product(call.values("server"), call.values("url")):
            yield from _from_mounts(classes, bundle, server.text, url)
        return
    tool = bundle.tools[action]
    outside = [
        target
        for target in call.targets
        if leaves(tool.arguments.get(target.argument, UNDECLARED))
        or (target.kind == "url" and target.parts[0] in _FETCHED)
    ]
    to_server = bundle.servers[tool.server].outside
    if not stores(bundle, tool.server)[0]:  # a fixed argument can still name a file full of data
        to_server = to_server and not _fixed(tool, permit, call, kept=True)
        outside = [] if outside and _fixed(tool, permit, call, kept=False) else outside
    for name in classes:
        cleared = bundle.classes.get(name, _NOWHERE)
        if to_server and tool.server not in cleared.servers:
            yield Need("declassify", name, f"server:{tool.server}")
        for target in outside:
            named = action in cleared.actions and permit.names(target)
            if not (named or admits(cleared.targets.get(target.kind, ()), target)):
                yield Need("declassify", name, destination(target))


def within_reach(bundle: Bundle, action: str, call: Prepared) -> tuple[str, ...]:
    """The stores from which the server behind this call can take data to send."""
    if action == OWN_CONNECTION:
        return tuple(s for each in call.values("server") for s in stores(bundle, each.text)[0])
    return stores(bundle, bundle.tools[action].server)[0]


def stores(bundle: Bundle, name: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The places that a server reads and writes where data, and so labels, outlast a task."""
    server = bundle.servers[name]
    memory = (f"{bundle.tenant}:{name}",) if server.memory else ()
    return (*server.read, *server.write, *memory), (*server.write, *memory)


def leaves(argument: Argument) -> bool:
    return argument.outside or argument.kind in ("url", "email")


def destination(target: Value) -> str:
    """An owner who clears a class for a URL clears it for all of that origin."""
    if target.kind != "url":
        return f"{target.kind}:{target.text}"
    scheme, host, port = target.parts[:3]
    return f"url:{scheme}://{host}{port and ':'}{port}"


def _from_mounts(
    classes: frozenset[str], bundle: Bundle, server: str, url: Value
) -> Iterator[Need]:
    """What a server is sent was judged on that call. What it mounts, it can read at any time."""
    for name in classes if stores(bundle, server)[0] else ():
        cleared = bundle.classes.get(name, _NOWHERE)
        if bundle.servers[server].outside:
            if server not in cleared.servers:
                yield Need("declassify", name, f"server:{server}")
        elif not (  # it reaches only the origin of a call in hand
            admits(cleared.targets.get("url", ()), url)
            or any(
                bundle.tools[action].server == server
                for action in cleared.actions & bundle.tools.keys()
            )
        ):
            yield Need("declassify", name, destination(url))


def _fixed(tool: Tool, permit: Permit, call: Prepared, *, kept: bool) -> bool:
    """The grant spells out all that is sent, so the model can put no data in it.

    A plan does not count: a parent could spell out what it has read.
    With `kept`, that includes the arguments that go no further than the server.
    """
    for name in call.content | {target.argument for target in call.targets} | {*call.arguments}:
        declared = tool.arguments.get(name, UNDECLARED)
        if declared.lookup or not (kept or declared.sent):
            continue
        if _padded(call.arguments.get(name)):
            return False
        if not (values := call.values(name)):
            continue
        options = permit.limits.get(name, ()) + permit.targets.get(name, ())
        spelled = tuple(option for option in options if option.exact)
        # A list of exact values could still spell out a message by its order and repeats.
        if name in permit.chosen or len(values) != 1 or not admits(spelled, values[0]):
            return False
    return True


def _padded(raw: Json) -> bool:
    """Nulls and empty lists hold no value, but a row of them can spell a message."""
    if isinstance(raw, list):
        return len(raw) > 1 or any(isinstance(item, list) or _padded(item) for item in raw)
    return isinstance(raw, dict) and any(map(_padded, raw.values()))
