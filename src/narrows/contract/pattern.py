"""Patterns over the parts of a target, with an exact subset test and an exact intersection.

The language is small so that both stay exact: one `*` in a part, and one `**` in a pattern.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import TypeAlias

from msgspec import Struct

_UNSPELLABLE = "\0"  # no pattern holds it, so only a wildcard can match it


class Star(Struct, frozen=True):
    prefix: str = ""
    suffix: str = ""


Part: TypeAlias = str | Star


class Pattern(Struct, frozen=True, omit_defaults=True):
    """`head`, or with a `tail`: `head`, then any number of parts, then `tail`."""

    kind: str
    head: tuple[Part, ...]
    tail: tuple[Part, ...] | None = None

    @property
    def size(self) -> int:
        return len(self.head) + len(self.tail or ())

    @property
    def exact(self) -> bool:
        return self.tail is None and all(isinstance(part, str) for part in self.head)

    def matches(self, kind: str, parts: Sequence[str], *, dots: bool = False) -> bool:
        """Unless `dots`, no bare wildcard matches a path's root, or a name with a leading dot."""
        shape = self._stretch(len(parts))
        if kind != self.kind or shape is None:
            return False
        dots = dots or kind != "path"
        return all(_fits(want, part, dots) for want, part in zip(shape, parts, strict=True))

    def examples(self, longest: int) -> Iterator[tuple[str, ...]]:
        """Patterns of up to `longest` parts cover this one just if they match all of these."""
        for length in range(self.size, self.size + longest + 2):
            if (shape := self._stretch(length)) is not None:
                yield tuple(
                    part if isinstance(part, str) else part.prefix + _UNSPELLABLE + part.suffix
                    for part in shape
                )

    def within(self, other: "Pattern") -> bool:
        return all(other.matches(self.kind, parts) for parts in self.examples(other.size))

    def intersect(self, other: "Pattern") -> list["Pattern"]:
        """Patterns that together match just what both of these do."""
        if self.within(other):
            return [self]
        if other.within(self):
            return [other]
        head = max(len(self.head), len(other.head))
        longest = head + max(len(self.tail or ()), len(other.tail or ()))
        found = []
        for length in range(longest + 1):
            ours, theirs = self._stretch(length), other._stretch(length)
            if ours is None or theirs is None:
                continue
            endless = length == longest and None not in (self.tail, other.tail)
            for parts in product(*map(_overlaps, ours, theirs)):
                shape = (parts[:head], parts[head:]) if endless else (parts, None)
                found.append(Pattern(self.kind, *shape))
        return [each for each in found if each.within(self) and each.within(other)]

    def _stretch(self, length: int) -> tuple[Part, ...] | None:
        spare = length - self.size
        if spare < 0 or (spare and self.tail is None):
            return None
        return self.head + (Star(),) * spare + (self.tail or ())


def _fits(want: Part, part: str, dots: bool) -> bool:
    if isinstance(want, str):
        return want == part
    return (
        part.startswith(want.prefix)
        and part.endswith(want.suffix, len(want.prefix))
        and (dots or bool(want.prefix) or not part.startswith((".", "/")))
    )


def _overlaps(one: Part, other: Part) -> list[Part]:
    """All that both could match. `intersect` drops the guesses that are wrong."""
    if isinstance(one, str):
        return [one]
    if isinstance(other, str):
        return [other]
    prefix = max(one.prefix, other.prefix, key=len)
    suffix = max(one.suffix, other.suffix, key=len)
    shared = [n for n in range(1, len(suffix) + 1) if prefix.endswith(suffix[:n])]
    return [Star(prefix, suffix), *(prefix + suffix[n:] for n in shared)]
