"""I3, confidentiality: where a call sends data, and which classes are not cleared to go there."""

from collections.abc import Iterator

from narrows.contract.bundle import Bundle, DataClass
from narrows.contract.constraint import admits
from narrows.contract.grant import Permit
from narrows.contract.kinds import Value
from narrows.contract.manifest import UNDECLARED, Argument, Tool
from narrows.contract.needs import Need
from narrows.contract.prepare import Prepared

UNKNOWN = "?"  # stands for any class that another task may leave in a store
_NOWHERE = DataClass(owner="")


def uncleared(
    classes: frozenset[str], bundle: Bundle, action: str, permit: Permit, call: Prepared
) -> Iterator[Need]:
    if not classes:
        return
    tool = bundle.tools[action]
    to_server = bundle.servers[tool.server].outside and not _fixed(tool, permit, call, kept=True)
    outside = [t for t in call.targets if leaves(tool.arguments.get(t.argument, UNDECLARED))]
    if outside and _fixed(tool, permit, call, kept=False):
        outside = []
    for name in classes:
        cleared = bundle.classes.get(name, _NOWHERE)
        if to_server and tool.server not in cleared.servers:
            yield Need("declassify", name, f"server:{tool.server}")
        for target in outside:
            named = action in cleared.actions and permit.names(target)
            if not (named or admits(cleared.targets.get(target.kind, ()), target)):
                yield Need("declassify", name, destination(target))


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


def _fixed(tool: Tool, permit: Permit, call: Prepared, *, kept: bool) -> bool:
    """The grant spells out all that is sent, so the model can put no data in it.

    With `kept`, that includes the arguments that go no further than the server.
    """
    for name in call.content | {target.argument for target in call.targets}:
        declared = tool.arguments.get(name, UNDECLARED)
        if declared.lookup or not (kept or declared.sent):
            continue
        options = permit.limits.get(name, ()) + permit.targets.get(name, ())
        spelled = tuple(option for option in options if option.exact)
        values = call.values(name)
        # A list of exact values could still spell out a message by its order and repeats.
        if len(values) != 1 or not admits(spelled, values[0]):
            return False
    return True
