"""The one way to time arms, and to state what was found."""

import random
import time
from collections.abc import Callable, Mapping
from statistics import median, quantiles

from msgspec import Struct

Arm = Callable[[], float]  # takes one turn, and returns what it measured: seconds, as a rule


class Figure(Struct, frozen=True):
    what: str
    ours: float
    against: str
    theirs: float
    target: float | None = None  # for ours / theirs: the most, or the least for a rate
    unit: str = "s"

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    @property
    def is_rate(self) -> bool:
        return self.unit.endswith("/s")

    @property
    def share(self) -> float:
        """How much of the target's allowance it takes. Over 1 is a miss."""
        return self.target / self.ratio if self.is_rate else self.ratio / self.target

    def cells(self) -> list[str]:
        target = verdict = ""
        if self.target:
            target = f"{'≥' if self.is_rate else '≤'} {self.target:g}"
            verdict = "met" if 0 < self.share <= 1 else "**missed**"
        ours, theirs = (_written(value, self.unit) for value in (self.ours, self.theirs))
        return [self.what, ours, self.against, theirs, _digits(self.ratio), target, verdict]


class Turns(dict[str, list[float]]):
    """By arm, what each turn measured. With `over`, what the arm adds to that other arm."""

    def p50(self, arm: str, over: str = "") -> float:
        return median(self[arm]) - (self.p50(over) if over else 0)

    def p99(self, arm: str, over: str = "") -> float:
        return quantiles(self[arm], n=100, method="inclusive")[98] - (self.p99(over) if over else 0)


def in_turns(arms: Mapping[str, Arm], seconds: float, *, warm: int = 20, least: int = 3) -> Turns:
    """Each round shuffles the arms, so that neither a busy machine nor a neighbour favours one."""
    order, shuffler, turns = list(arms), random.Random(0), Turns({name: [] for name in arms})
    for name in order * warm:
        arms[name]()
    until = time.monotonic() + seconds
    while time.monotonic() < until or len(turns[order[0]]) < least:
        shuffler.shuffle(order)
        for name in order:
            turns[name].append(arms[name]())
    return turns


def timed(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def fresh(size: int = 64) -> str:
    """A text that no call has had before, with the line ends that JSON has to escape."""
    digits = random.randbytes(size // 2).hex()
    return "\n".join(digits[at : at + 79] for at in range(0, size, 80))


def _written(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = (value * 1e6, "µs") if value < 1e-3 else (value * 1e3, "ms")
    return f"{_digits(value)} {unit}"


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
