"""I3: targets that the kernel finds out for itself, by calls that the bundle fixes."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

from msgspec import structs

from narrows.contract.canonical import Json, Object, digest, select
from narrows.contract.kinds import Place
from narrows.contract.manifest import UNDECLARED, Errand
from narrows.contract.prepare import Prepared, target
from narrows.contract.refusal import Refused
from narrows.point.tenancy import View
from narrows.wire.roles import How
from narrows.wire.upstream import Reply

Run: TypeAlias = Callable[[str, Object, How], Awaitable[Reply]]


async def look_up(
    run: Run, view: View, action: str, call: Prepared, place: Place
) -> tuple[Prepared, dict[str, str]]:
    """Adds implicit targets, and marks those that the grant's lookups yield."""
    declared = view.bundle.tools[action].arguments
    targets, relied_on = list(call.targets), {}

    for name, argument in declared.items():
        if argument.lookup:
            values = await _values(run, argument.lookup, call.arguments)
            targets += [target(name, argument, raw, place) for raw in values if raw != ""]
            relied_on[f"${name}"] = digest("lookup", values)  # I4: an approval binds to them too

    yielded: dict[str, list[Json]] = {}
    for name, source in view.authority.grant.sources(action):
        kind, _, lookup = source.partition(":")
        if kind != "lookup" or not any(each.argument == name for each in targets):
            continue
        if lookup not in yielded:
            yielded[lookup] = await _values(run, view.bundle.lookups[lookup], None)
        found = set()
        for raw in yielded[lookup]:
            with suppress(Refused):  # what is no target of this kind endorses nothing
                found.add(target(name, declared.get(name, UNDECLARED), raw, place).parts)
        targets = [
            structs.replace(each, sources=each.sources | {source})
            if each.argument == name and each.parts in found
            else each
            for each in targets
        ]
    return Prepared(call.arguments, tuple(targets), call.content), relied_on


async def _values(run: Run, errand: Errand, arguments: Object | None) -> list[Json]:
    filled = errand.arguments if arguments is None else errand.filled(args=arguments)
    reply = await run(errand.action, filled, "fixed" if filled == errand.arguments else "free")
    unclear = reply.data is None or not _has(reply.data, errand.field)
    if reply.failed or unclear or (arguments is not None and _blank(reply.data, errand.field)):
        raise Refused("lookup.failed", f"The kernel's own call to {errand.action} failed.")
    return list(select(reply.data, errand.field))


def _blank(value: Json, field: str, listed: bool = False) -> bool:
    """Whether an item of a list, such as one reader, has null or no text for its `field`."""
    step, _, rest = field.partition(".")
    if isinstance(value, list):
        return any(_blank(item, field, True) for item in value)
    if field and isinstance(value, dict):
        return _blank(list(value.values()) if step == "*" else value.get(step), rest, listed)
    return listed and value in (None, "")


def _has(value: Json, field: str) -> bool:
    """A result of another shape is not an empty list: a reader with no address still reads."""
    step, _, rest = field.partition(".")
    return not field or all(
        isinstance(item, dict) and step in ("*", *item) and _has([*select(item, step)], rest)
        for item in select(value, "")
    )
