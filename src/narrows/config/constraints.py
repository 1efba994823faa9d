"""What is written for one argument, as a `Constraint`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from narrows.config.keys import Key, nearest, several
from narrows.config.patterns import read_pattern
from narrows.config.schema import CallTable, OptionTable, Scalar, Written
from narrows.contract.canonical import MAX_INTEGER
from narrows.contract.constraint import Constraint, Option, Range
from narrows.contract.kinds import Kind, Place, Value, read
from narrows.contract.manifest import Argument
from narrows.contract.pattern import Pattern

_EXAMPLES: dict[Kind, str] = {
    "content": '"draft-*", or { exactly = "a*b*c" }',
    "id": '"draft-*", or { exactly = "a*b*c" }',
    "account": '"DE89 3704 0044 0532 0130 00"',
    "path": '"./src/**/*.py"',
    "url": '"https://*.example.com/docs/**"',
    "uri": '"notes://team/**"',
    "email": '"*@example.com"',
    "money": '{ max = "100 USD" }',
}


@dataclass(frozen=True)
class Constraints:
    records: Collection[str]
    name_lookup: Callable[[CallTable, Key], str]

    def read(
        self, written: Written, argument: Argument, place: Place, key: Key, holds_back: bool = False
    ) -> Constraint:
        if holds_back and written == []:
            raise key.wrong("is empty, so the rule can never match", "Remove the rule.")
        options = []
        for each, at in several(written, key):
            try:
                options.append(self._option(each, argument, place, at, holds_back))
            except ValueError as error:
                fix = f"Write something like {_EXAMPLES[argument.kind]}, or {{ any = true }}."
                raise at.wrong(str(error), fix) from None
        return tuple(dict.fromkeys(options))

    def _option(
        self, written: Scalar | OptionTable, argument: Argument, place: Place, key: Key, holds: bool
    ) -> Option:
        if isinstance(written, str) and argument.kind != "money":
            return read_pattern(argument.kind, written, place, holds_back=holds)
        if not isinstance(written, OptionTable):
            written = OptionTable(exactly=written)
        if written == OptionTable():
            raise ValueError("is an empty table")

        pattern, span = None, _range(written, argument)
        if written.exactly is not None:
            if span:
                raise ValueError("has both `exactly` and a range")
            value = _value(written.exactly, argument, place)
            if value.amount is None:
                pattern = Pattern(value.kind, value.parts)
            else:
                span = Range(value.amount, value.amount, value.unit)
        return Option(pattern, span, self._sources(written, argument, key))

    def _sources(self, table: OptionTable, argument: Argument, key: Key) -> frozenset[str]:
        sources = set()
        if table.records is not None:
            require_records(table.records, self.records, key / "in")
            sources.add(f"records:{table.records}")
        if table.lookup:
            sources.add(f"lookup:{self.name_lookup(table.lookup, key / 'lookup')}")
        if table.matches:
            if not argument.matches:
                fix = 'Give the argument `matches = "ARGUMENT.FIELD"` in the manifest.'
                raise (key / "matches").wrong("has no record to match", fix)
            sources.add("matches")
        if sources and argument.kind == "content":
            fault = "holds content to records or a lookup, which vouch only for targets"
            raise key.wrong(fault, 'Give the argument a kind, such as "id", in the manifest.')
        return frozenset(sources)


def require_records(name: str, known: Collection[str], key: Key) -> None:
    if name not in known:
        fix = nearest(name, known, f"Add [records.{name:.80}].")
        raise key.wrong(f"names the records `{name:.80}`, which do not exist", fix)


def _range(table: OptionTable, argument: Argument) -> Range | None:
    ends = [
        None if end is None else _value(end, argument, Place()) for end in (table.min, table.max)
    ]
    given = [end for end in ends if end]
    if not given:
        return None
    if any(end.amount is None for end in given):
        raise ValueError("has a `min` or `max` that is no number, on an argument that is not money")
    if given[0].unit != given[-1].unit:
        raise ValueError("has two currencies")
    low, high = (end.amount if end else None for end in ends)
    least = 0 if given[0].unit else -MAX_INTEGER
    span = Range(
        least if low is None else low, MAX_INTEGER if high is None else high, given[0].unit
    )
    if span.low > span.high:
        raise ValueError("has a `min` above its `max`")
    return span


def _value(raw: Scalar, argument: Argument, place: Place) -> Value:
    if argument.currency and type(raw) in (int, float):
        raw = f"{raw} {argument.currency}"
    return read(argument.kind, raw, place)
