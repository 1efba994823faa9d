"""From TOML to typed tables. Each mistake is told by its file, its key and its fix."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, inspect

from narrows.contract.canonical import canonical
from narrows.contract.refusal import Refused

T = TypeVar("T")


class Key(Struct, frozen=True):
    """A place in a file: `Key("narrows.toml") / "servers" / "mail"`."""

    file: str
    steps: tuple[str | int, ...] = ()

    def __truediv__(self, step: str | int) -> "Key":
        return Key(self.file, (*self.steps, step))

    def __str__(self) -> str:
        path = "".join(f"[{s}]" if isinstance(s, int) else f".{_spelled(s)}" for s in self.steps)
        return f"{self.file}: {path[1:]}" if path else self.file

    def wrong(self, fault: str, fix: str) -> Refused:
        return Refused("config.invalid", f"{self} {fault}.", fix)

    def warning(self, fault: str, fix: str = "") -> str:
        return f"{self} {fault}. {fix}".strip()


def nearest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """The remedy for a name that is not among those `known`."""
    known = sorted(known)
    folded = {each.casefold(): each for each in known}
    if close := get_close_matches(word[:200].casefold(), folded, n=1):
        return f"Did you mean `{folded[close[0]]}`?"
    if not known:
        return otherwise or "Remove it."
    return f"Use one of: {', '.join(known[:24])}{', ...' * (len(known) > 24)}."


def several(written: object, key: Key) -> Iterator[tuple[Any, Key]]:
    """One value may stand where a list does."""
    if isinstance(written, list):
        yield from ((each, key / n) for n, each in enumerate(written))
    else:
        yield written, key


def read_toml(text: str, shape: type[T], file: str) -> T:
    text = text.removeprefix("\ufeff")
    try:
        data = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        fault = f"is not valid TOML: {error!s:.200}"
        raise Key(file).wrong(fault, _syntax_remedy(text, str(error))) from None
    return typed(data, shape, Key(file))


def _syntax_remedy(text: str, error: str) -> str:
    """A curly quote or a no-break space, pasted from a page, looks like what TOML wants."""
    if at := re.search(r"at line (\d+), column (\d+)", error):
        letter = text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :][:1]
        if not letter.isascii():
            return f"Retype the {unicodedata.name(letter, 'character').lower()} there in ASCII."
    return "Mend that line."


def typed(data: object, shape: type[T], key: Key) -> T:
    _check(_shape_of(shape), data, key)  # msgspec's own errors leave out the names of tables
    return msgspec.convert(data, shape)


_shape_of: Callable[[type], inspect.Type] = cache(inspect.type_info)

_FORMS: dict[type[inspect.Type], tuple[tuple[type, ...], str]] = {
    inspect.StrType: ((str,), "text in quotes"),
    inspect.LiteralType: ((str,), ""),
    inspect.BoolType: ((bool,), "true or false"),
    inspect.IntType: ((int,), "a whole number"),
    inspect.FloatType: ((int, float), "a number"),
    inspect.ListType: ((list,), "a list in [brackets]"),
    inspect.VarTupleType: ((list,), "a list in [brackets]"),
    inspect.FrozenSetType: ((list,), "a list in [brackets]"),
    inspect.DictType: ((dict,), "a table"),
    inspect.StructType: ((dict,), "a table"),
}


def _check(shape: inspect.Type, value: Any, key: Key, fix: str = "") -> None:
    match shape:
        case inspect.Metadata():
            _check(shape.type, value, key, (shape.extra_json_schema or {}).get("description", ""))
        case inspect.AnyType():
            _require_json(value, key)
        case inspect.UnionType():
            _check(_choose(shape.types, value, key), value, key)
        case _:
            _check_content(_choose([shape], value, key), value, key, fix)


def _check_content(shape: inspect.Type, value: Any, key: Key, fix: str) -> None:
    match shape:
        case inspect.StructType():
            fields = {field.encode_name: field for field in shape.fields}
            for name, item in value.items():
                if name not in fields:
                    raise (key / name).wrong("is not a known key", nearest(name, fields))
                _check(fields[name].type, item, key / name)
            for name, field in fields.items():
                if field.required and name not in value:
                    raise (key / name).wrong("is missing", "Add it.")
        case inspect.DictType():
            for name, item in value.items():
                _check(shape.key_type, name, key / name)
                _check(shape.value_type, item, key / name)
        case inspect.CollectionType():
            for item, at in several(value, key):
                _check(shape.item_type, item, at)
        case inspect.LiteralType() if value not in shape.values:
            raise key.wrong(f"cannot be {value!r:.80}", nearest(value, map(str, shape.values)))
        case inspect.StrType() if shape.pattern and not re.search(shape.pattern, value):
            raise key.wrong(f"cannot be {value!r:.80}", fix)
        case inspect.IntType() | inspect.FloatType():
            _require_json(value, key)
            if shape.gt is not None and value <= shape.gt:
                raise key.wrong(f"cannot be {value}", f"Use more than {shape.gt}.")
            if shape.ge is not None and value < shape.ge:
                raise key.wrong(f"cannot be {value}", f"Use {shape.ge} or more.")
            if shape.le is not None and value > shape.le:
                raise key.wrong(f"cannot be {value}", f"Use {shape.le} or less.")


def _choose(shapes: Iterable[inspect.Type], value: object, key: Key) -> inspect.Type:
    wanted: list[str] = []
    for shape in shapes:
        bare = shape.type if isinstance(shape, inspect.Metadata) else shape
        types, words = _FORMS.get(type(bare), ((), ""))
        if type(value) in types:
            return shape
        wanted += map(json.dumps, bare.values) if isinstance(bare, inspect.LiteralType) else [words]
    # Text is not repeated, as it may be a password that was put in the wrong place.
    found = next((w for types, w in _FORMS.values() if type(value) in types), f"{value}")
    raise key.wrong(f"cannot be {found}", f"Write {', or '.join(filter(None, wanted))}.")


def _require_json(value: object, key: Key) -> None:
    try:
        canonical(value)
    except Refused:
        fix = "Put dates and numbers beyond 2^53 in quotes."
        raise key.wrong("has no exact form in JSON", fix) from None


def _spelled(step: str) -> str:
    step = step[:120]
    return step if re.fullmatch(r"[\w-]+", step, re.ASCII) else json.dumps(step, ensure_ascii=False)
