"""What one argument may be: any of several options."""

from collections.abc import Iterator
from itertools import product
from math import inf, nextafter
from typing import TypeAlias

from msgspec import Struct

from narrows.contract.canonical import MAX_INTEGER
from narrows.contract.kinds import Value
from narrows.contract.pattern import Pattern


class Range(Struct, frozen=True):
    low: int | float = -MAX_INTEGER
    high: int | float = MAX_INTEGER
    unit: str = ""  # a currency, whose amounts are whole minor units


class Option(Struct, frozen=True, omit_defaults=True):
    """All that it states must hold. One that states nothing admits any value."""

    pattern: Pattern | None = None
    range: Range | None = None
    sources: frozenset[str] = frozenset()  # "records:NAME", "lookup:NAME" or "matches"
    beneath: bool = False  # only in `ask` and `deny`: also all that lies under a match

    @property
    def exact(self) -> bool:
        """It admits one value, so the model's choice of it carries no data."""
        if self.range:
            return self.range.low == self.range.high
        return self.pattern is not None and self.pattern.exact


Constraint: TypeAlias = tuple[Option, ...]

ANYTHING: Constraint = (Option(),)


def admits(constraint: Constraint, value: Value) -> bool:
    """For rules that let a call through: a doubtful value is outside."""
    return any(
        option.sources <= value.sources
        and (option.pattern is None or option.pattern.matches(value.kind, value.parts))
        and (option.range is None or _in_range(option.range, value) is True)
        for option in constraint
    )


def touches(constraint: Constraint, value: Value, *, tree: bool = False) -> bool:
    """For rules that hold a call back: a doubtful value is inside.

    A `tree` is a path whose contents are affected too, as when a folder is moved.
    """
    return any(
        option.sources <= value.sources
        and (option.pattern is None or _near(option.pattern, value, option.beneath, tree))
        and (option.range is None or _in_range(option.range, value) is not False)
        for option in constraint
    )


def within(inner: Constraint, outer: Constraint) -> bool:
    return all(admits(outer, value) for option in inner for value in _examples(option, outer))


def intersect(ours: Constraint, theirs: Constraint) -> Constraint:
    if ours == theirs:
        return ours
    options = (
        Option(pattern, span, one.sources | other.sources)
        for one, other in product(ours, theirs)
        for pattern in _patterns(one.pattern, other.pattern)
        for span in _ranges(one.range, other.range)
    )
    return tuple(dict.fromkeys(options))


def _in_range(span: Range, value: Value) -> bool | None:
    if value.amount is None or value.unit != span.unit:
        return None
    return span.low <= value.amount <= span.high


def _near(pattern: Pattern, value: Value, beneath: bool, tree: bool) -> bool:
    kind, parts = value.kind, value.parts
    if kind == "url":  # many servers read //admin as /admin, and ignore a query they don't know
        path = tuple(filter(None, parts[4:]))
        spellings = [(*parts[:3], query, *path) for query in (parts[3], "")]
        spellings += [parts, *((*each, "") for each in spellings)]
    else:
        spellings = [parts]
    if beneath:
        spellings = [each[:end] for each in spellings for end in range(len(each) + 1)]
    if tree and any(each.matches(kind, parts, dots=True) for each in _folders(pattern)):
        return True
    return any(pattern.matches(kind, each, dots=True) for each in spellings)


def _folders(pattern: Pattern) -> Iterator[Pattern]:
    """Those that it spells out on its way down. Renaming one takes a match out from under it."""
    head, tail = pattern.head, pattern.tail or ()
    yield from (Pattern(pattern.kind, head[:end]) for end in range(len(head) + 1))
    yield from (Pattern(pattern.kind, head, tail[:end]) for end in range(1, len(tail)))


def _patterns(one: Pattern | None, other: Pattern | None) -> list[Pattern | None]:
    return [*one.intersect(other)] if one and other else [one or other]


def _ranges(one: Range | None, other: Range | None) -> list[Range | None]:
    if not (one and other):
        return [one or other]
    both = Range(max(one.low, other.low), min(one.high, other.high), one.unit)
    return [both] if one.unit == other.unit and both.low <= both.high else []


def _examples(option: Option, outer: Constraint) -> Iterator[Value]:
    """If `outer` misses any value that `option` admits, it misses one of these."""
    pattern, span = option.pattern, option.range
    longest = max((each.pattern.size for each in outer if each.pattern), default=0)
    amounts: list[int | float | None] = [None]
    if span:
        edges = [each.range.high for each in outer if each.range]
        above = [edge + 1 if span.unit else nextafter(edge, inf) for edge in edges]
        amounts = [each for each in (span.low, *above) if span.low <= each <= span.high]
    for parts, amount in product(pattern.examples(longest) if pattern else [()], amounts):
        kind, unit = pattern.kind if pattern else "", span.unit if span else ""
        yield Value(kind, "", parts, amount, unit, sources=option.sources)
