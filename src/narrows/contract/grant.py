"""Grants, and the only ways to make one from another. None of them widens (I1, I2, I6)."""

from collections.abc import Mapping
from itertools import product
from typing import TypeAlias

from msgspec import Struct, field, structs

from narrows.contract import constraint
from narrows.contract.constraint import ANYTHING, Constraint
from narrows.contract.kinds import Value
from narrows.contract.refusal import Refused

Limits: TypeAlias = dict[str, Constraint]  # by argument; one that is left out is not limited
Rules: TypeAlias = dict[str, tuple[Limits, ...]]  # by action; any one of them may apply


class Permit(Struct, frozen=True, omit_defaults=True):
    targets: dict[str, Constraint] = {}  # I3: a target that is left out is not endorsed
    limits: Limits = {}
    asks: bool = False
    chosen: frozenset[str] = frozenset()  # I3: a parent limited these, so a value can be data

    def names(self, target: Value) -> bool:
        return constraint.admits(self.targets.get(target.argument, ()), target)

    def within(self, other: "Permit") -> bool:
        return (
            self.asks >= other.asks
            and all(constraint.within(c, other.targets.get(a, ())) for a, c in self.targets.items())
            and all(
                name in self.limits and constraint.within(self.limits[name], limit)
                for name, limit in other.limits.items()
            )
        )

    def intersect(self, other: "Permit") -> "Permit":
        targets = {
            name: constraint.intersect(named, other.targets[name])
            for name, named in self.targets.items()
            if name in other.targets
        }
        limits = _both(self.limits, other.limits)
        return Permit(targets, limits, self.asks or other.asks, self.chosen | other.chosen)

    def restrict(self, limits: Limits) -> "Permit":
        targets = {name: limits.get(name, ANYTHING) for name in self.targets}
        others = {name: limit for name, limit in limits.items() if name not in targets}
        return self.intersect(Permit(targets, others, chosen=frozenset(limits)))


class Budget(Struct, frozen=True, kw_only=True):
    calls: int = 1000
    requests: int = 100_000  # through the egress proxy
    tokens: int = 100_000_000
    bytes: int = 10 * 2**30  # through the egress proxy, or kept behind handles
    spend: dict[str, int] | None = None  # minor units by currency; None leaves spend unmetered
    concurrency: int = 32
    seconds: int = 8 * 3600

    def meters(self) -> dict[str, int]:
        """The parts that are used up, and so are carved from a parent's."""
        spend = {f"spend:{currency}": minor for currency, minor in (self.spend or {}).items()}
        return {name: getattr(self, name) for name in _COUNTED} | spend

    def limit(self, meter: str) -> int | None:
        if meter in _COUNTED:
            return int(getattr(self, meter))
        return None if self.spend is None else self.spend.get(meter.removeprefix("spend:"), 0)

    def with_meters(self, meters: Mapping[str, int]) -> "Budget":
        """The reverse of `meters`. Spend stays unmetered only if it was, and none is given."""
        spend = {m.removeprefix("spend:"): n for m, n in meters.items() if m not in _COUNTED}
        counted = {name: meters[name] for name in _COUNTED}
        return structs.replace(self, spend=spend or (None if self.spend is None else {}), **counted)

    def intersect(self, other: "Budget") -> "Budget":
        spend = other.spend if self.spend is None else self.spend
        if self.spend is not None and other.spend is not None:
            spend = {c: min(n, other.spend[c]) for c, n in self.spend.items() if c in other.spend}
        names = (*_COUNTED, "concurrency", "seconds")
        return Budget(spend=spend, **{n: min(getattr(self, n), getattr(other, n)) for n in names})


def busy(most: int) -> Refused:
    reason = f"The task already has {most} calls under way."
    return Refused("budget.concurrency", reason, "Send it again when one has ended.")


_COUNTED = ("calls", "requests", "tokens", "bytes")


class Grant(Struct, frozen=True, kw_only=True, omit_defaults=True):
    permits: dict[str, tuple[Permit, ...]] = {}  # by action, from both `allow` and `ask`
    ask: Rules = {}  # a call that touches one needs approval, whatever permit it has
    deny: Rules = {}
    budget: Budget = field(default_factory=Budget)
    depth: int = 0  # how many more times it may be delegated
    tripwire: int | None = None  # so many refusals suspend the task

    def sources(self, action: str) -> set[tuple[str, str]]:
        """Each argument, with each of the records and lookups that a rule holds it to."""
        rules = [*self.ask.get(action, ()), *self.deny.get(action, ())]
        for permit in self.permits.get(action, ()):
            rules += permit.targets, permit.limits
        return {
            (name, source)
            for rule in rules
            for name, options in rule.items()
            for option in options
            for source in option.sources
        }

    def within(self, other: "Grant") -> bool:
        """Each permit lies inside one of the other's, and every restriction is kept."""
        return (
            all(
                any(permit.within(theirs) for theirs in other.permits.get(action, ()))
                for action, permits in self.permits.items()
                for permit in permits
            )
            and all(
                rule in ours.get(action, ())
                for ours, theirs in ((self.ask, other.ask), (self.deny, other.deny))
                for action in self.permits
                for rule in theirs.get(action, ())
            )
            and self.budget.intersect(other.budget) == self.budget
            and self.depth <= other.depth
            and _least(self.tripwire, other.tripwire) == self.tripwire
        )

    def intersect(self, other: "Grant") -> "Grant":
        return Grant(
            permits={
                action: _common(permits, other.permits[action])
                for action, permits in self.permits.items()
                if other.permits.get(action)
            },
            ask=_either(self.ask, other.ask),
            deny=_either(self.deny, other.deny),
            budget=self.budget.intersect(other.budget),
            depth=min(self.depth, other.depth),
            tripwire=_least(self.tripwire, other.tripwire),
        )


class Asked(Struct, frozen=True, kw_only=True):
    """What a parent wants for its child. It may come from a model: it can only take away."""

    allow: Rules
    budget: Budget
    depth: int = 0


def narrow(parent: Grant, asked: Asked, policy: Grant | None = None) -> Grant:
    """I2: a child inside its parent, what was asked, and the child's own `policy`."""
    if asked.depth < 0 or min(asked.budget.meters().values()) < 0:
        raise Refused("delegation.widens", "A depth or a budget is negative.")
    if asked.depth >= parent.depth:
        raise Refused(
            "delegation.depth",
            "This task may not delegate that far.",
            "Raise `delegate` in its grant and run `narrows apply`.",
        )
    bound = parent.intersect(policy) if policy else parent
    if missing := sorted(asked.allow.keys() - bound.permits.keys()):
        raise Refused("delegation.widens", f"The child may not be given {', '.join(missing):.200}.")
    return structs.replace(
        bound,
        permits={
            action: tuple(p.restrict(rule) for p, rule in product(bound.permits[action], rules))
            for action, rules in asked.allow.items()
            if rules
        },
        budget=bound.budget.intersect(asked.budget),
        depth=min(asked.depth, bound.depth),
    )


def _common(ours: tuple[Permit, ...], theirs: tuple[Permit, ...]) -> tuple[Permit, ...]:
    if ours == theirs:
        return ours
    # One that already lies inside is kept whole, or permits would multiply with each generation.
    return tuple(
        permit
        for one in ours
        for permit in ([one] if any(map(one.within, theirs)) else map(one.intersect, theirs))
    )


def _least(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)


def _both(ours: Limits, theirs: Limits) -> Limits:
    return {
        name: constraint.intersect(ours.get(name, ANYTHING), theirs.get(name, ANYTHING))
        for name in ours | theirs
    }


def _either(ours: Rules, theirs: Mapping[str, tuple[Limits, ...]]) -> Rules:
    merged = dict(ours)
    for action, rules in theirs.items():
        kept = merged.get(action, ())
        merged[action] = kept + tuple(rule for rule in rules if rule not in kept)
    return merged
