"""Keeps the results as JSON, and draws the table and the chart of docs/performance.md from them."""

import math
import os
import platform
import re
from html import escape
from pathlib import Path

from msgspec import Struct, json

from benchmarks.bench import REPOSITORY
from benchmarks.measure import Figure

RESULTS = REPOSITORY / "benchmarks/results.json"
PAGE = REPOSITORY / "docs/performance.md"
CHART = REPOSITORY / "docs/images/performance.svg"

_COLUMNS = ["What", "narrows", "Against", "Its figure", "Ratio", "Target", ""]
_LEFT, _DOUBLING, _LINE = 470, 56, 20  # pixels
_LEAST, _MOST = -4, 3  # doublings of the allowance that the chart spans


class Results(Struct, kw_only=True):
    format: int = 1
    machine: str = ""
    rows: dict[str, list[Figure]] = {}


def publish(row: str, figures: list[Figure], order: list[str]) -> None:
    """A row with no figures could not be measured. The page says so, and drops its old ones."""
    rows = json.decode(RESULTS.read_bytes(), type=Results).rows if RESULTS.exists() else {}
    rows[row] = figures
    results = Results(machine=_machine(), rows={name: rows.get(name, []) for name in order})
    RESULTS.write_bytes(json.format(json.encode(results), indent=1) + b"\n")
    CHART.write_text(_chart([f for each in results.rows.values() for f in each if f.target]))
    between = r"(?s)(?<=<!-- results -->\n).*(?=<!-- end of results -->)"
    PAGE.write_text(re.sub(between, lambda _: _table(results), PAGE.read_text()))


def _table(results: Results) -> str:
    lines = [["Row", *_COLUMNS], ["---", "---", "--:", "---", "--:", "--:", "---", "---"]]
    for name, figures in results.rows.items():
        for n, cells in enumerate([f.cells() for f in figures] or [["Not measured", *[""] * 6]]):
            lines.append(["" if n else f"`{name}`", *cells])
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
    return f"Measured on {results.machine}.\n\n{table}"


def _machine() -> str:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else platform.machine()}"
        f" with {memory:.0f} GiB, Linux {platform.release().partition('-')[0]}"
        f" and Python {platform.python_version()}"
    )


def _chart(figures: list[Figure]) -> str:
    def x(doublings: float) -> float:
        return _LEFT + _DOUBLING * (min(max(doublings, _LEAST), _MOST) - _LEAST)

    def text(at: float, y: float, anchor: str, words: str) -> str:
        return f'<text x="{at:.0f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    width, bottom = x(_MOST) + 60, 50 + _LINE * len(figures)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 10}"'
        ' font-family="sans-serif" font-size="12" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(x(0) - 8, 18, "end", "← better than the target"),
        text(x(0) + 8, 18, "start", "worse than the target →"),
    ]
    for n in range(_LEAST, _MOST + 1):
        colour = "#e1e4e8" if n else "#1f2328"
        parts.append(f'<path d="M{x(n)} 46V{bottom}" stroke="{colour}"/>')
        parts.append(text(x(n), 40, "middle", f"{2 ** abs(n)}×" if n else "target"))  # noqa: RUF001
    for n, figure in enumerate(figures):
        y, end = 50 + _LINE * n, x(math.log2(figure.share) if figure.share > 0 else 0)
        colour = "#0969da" if figure.share <= 1 else "#cf4b00"
        parts.append(text(_LEFT - 10, y + 13, "end", figure.what.replace("`", "")))
        parts.append(f'<path d="M{x(0)} {y + 9}H{end:.0f}" stroke="{colour}" stroke-width="12"/>')
    return "\n".join([*parts, "</svg>\n"])
