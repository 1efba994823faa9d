"""From a caller's arguments to the ones that are judged, hashed and forwarded."""

from functools import cached_property

from msgspec import Struct, structs

from narrows.contract.canonical import Json, Object, select
from narrows.contract.kinds import Place, Value, read, read_money
from narrows.contract.manifest import UNDECLARED, Argument, Tool
from narrows.contract.refusal import Refused

MAX_TARGETS = 10_000


class Prepared(Struct, frozen=True, dict=True):
    arguments: Object
    targets: tuple[Value, ...]
    content: frozenset[str]  # the other arguments that were given

    def values(self, argument: str) -> list[Value]:
        if argument in self.content:
            return [read("content", raw, Place()) for raw in select(self.arguments, argument)]
        return self._targets_by_argument.get(argument, [])

    @cached_property
    def _targets_by_argument(self) -> dict[str, list[Value]]:
        found: dict[str, list[Value]] = {}
        for target in self.targets:
            found.setdefault(target.argument, []).append(target)
        return found


def prepare(tool: Tool, arguments: Object, place: Place) -> Prepared:
    """Every value ends up either as a target or under a name declared to be content."""
    walk = _Walk(tool, place)
    normalised = walk.object("", arguments)
    return Prepared(normalised, tuple(walk.targets), frozenset(walk.content))


def target(name: str, declared: Argument, raw: Json, place: Place) -> Value:
    try:
        if declared.currency and type(raw) in (int, float, str):
            return structs.replace(read_money(str(raw), declared.currency), argument=name)
        value = read(declared.kind, raw, place)
        if declared.positional and value.text.lstrip().startswith("-"):
            raise ValueError("starts with `-`, so a program would take it for an option")
        return structs.replace(value, argument=name)
    except ValueError as error:
        raise Refused("request.target", f"The value of `{name:.80}` {error}.") from None


class _Walk:
    def __init__(self, tool: Tool, place: Place) -> None:
        self._declared, self._place = tool.arguments, place
        self.targets: list[Value] = []
        self.content: set[str] = set()

    def object(self, prefix: str, given: Object) -> Object:
        given = dict(given)
        for name, declared in self._declared.items():
            key = name.removeprefix(prefix)
            here = name.startswith(prefix) and "." not in key
            if here and declared.default is not None and given.get(key) is None:
                given[key] = declared.default
        return {key: self._field(prefix, key, raw, given) for key, raw in given.items()}

    def _field(self, prefix: str, key: str, raw: Json, siblings: Object) -> Json:
        name = prefix + key
        declared = self._declared.get(name, UNDECLARED)
        if "." in key and declared is not UNDECLARED:
            return self._value(repr(name), UNDECLARED, raw, self._place)  # "a.b" is not b of a
        if declared.lookup:
            raise Refused("request.target", f"The kernel finds `{name}` itself.", "Leave it out.")
        if declared.kind == "content":
            if raw is not None:
                self.content.add(name)
            return raw
        place = self._place
        if declared.base:
            base = target(declared.base, Argument("path"), siblings.get(declared.base), place)
            place = structs.replace(place, folder=base.text)
        return self._value(name, declared, raw, place)

    def _value(self, name: str, declared: Argument, raw: Json, place: Place) -> Json:
        # I3: even with no value, an undeclared name carries data, or tells a server to clear it.
        hollow = declared is UNDECLARED and raw in (None, []) and not self._has_fields(name)
        if not hollow and (raw is None or (raw == "" and declared.kind == "email")):
            return raw
        if not hollow and isinstance(raw, list):
            return [self._value(name, declared, item, place) for item in raw]
        if isinstance(raw, dict) and self._has_fields(name):
            return self.object(f"{name}.", raw)
        if len(self.targets) == MAX_TARGETS:
            raise Refused("request.too_large", f"The call has over {MAX_TARGETS} targets.")
        self.targets.append(value := target(name, declared, raw, place))
        # An id keeps its JSON type, and a bare amount stays a number.
        if not isinstance(raw, str):
            return raw
        return value.text.partition(" ")[0] if declared.currency else value.text

    def _has_fields(self, name: str) -> bool:
        return any(each.startswith(f"{name}.") for each in self._declared)
