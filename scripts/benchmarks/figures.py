"""Measured figures, how they are judged, and how they are printed."""

import itertools
import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

TUNED_PEERS = ("HAProxy", "nginx")
WHOLE_MACHINE = "Whole machine"
STEADY_SHARE = 0.1  # rounds that differ by less than this share of the median print as one number


@dataclass
class Figure:
    """One sample for each round, and the requests that failed meanwhile."""

    samples: list[float]
    errors: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def __add__(self, other: "Figure") -> "Figure":
        return Figure(self.samples + other.samples, self.errors + other.errors)

    def __str__(self) -> str:
        low, high = min(self.samples), max(self.samples)
        is_steady = high - low <= STEADY_SHARE * abs(self.median)
        spread = "" if is_steady else f" ({number(low)}–{number(high)})"
        return number(self.median) + spread + (f", {self.errors:,} errors" if self.errors else "")


@dataclass
class Verdict:
    result: str
    target: str
    met: bool

    def for_reference(self) -> "Verdict":
        """The result, with no target to meet."""
        return Verdict(self.result, "", True)


@dataclass
class Row:
    table: str
    label: str
    cells: Mapping[str, Figure | str] = field(default_factory=dict)
    verdict: Verdict | None = None


def number(value: float) -> str:
    """About three significant digits, and no exponent."""
    if value == int(value) or abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.{min(3, 2 - math.floor(math.log10(abs(value))))}f}"


def at_most(figure: Figure, limit: float, unit: str = "") -> Verdict:
    return Verdict(f"{number(figure.median)} {unit}".strip(), f"≤ {number(limit)} {unit}".strip(),
                   figure.median <= limit and not figure.errors)


def ratio_at_most(figure: Figure, base: Figure, limit: float, of: str = "") -> Verdict:
    ratio = figure.median / base.median
    return Verdict(f"{ratio:.2f}× {of}".strip(), f"≤ {limit:.2f}×",
                   ratio <= limit and not figure.errors)


def against_better_peer(figures: Mapping[str, Figure], limit: float) -> Verdict | None:
    peers = [name for name in TUNED_PEERS if name in figures]
    if not peers or "keepwarm" not in figures:
        return None
    better = min(peers, key=lambda name: figures[name].median)
    return ratio_at_most(figures["keepwarm"], figures[better], limit, better)


def own_limit(figures: Mapping[str, Figure], limit: float, unit: str = "") -> Verdict | None:
    return at_most(figures["keepwarm"], limit, unit) if "keepwarm" in figures else None


def markdown(rows: Iterable[Row], targets: bool) -> str:
    """One table for each run of rows that name the same one."""
    tables = itertools.groupby(rows, key=lambda row: row.table)
    return "\n".join(_table(title, list(group), targets) for title, group in tables)


def _table(title: str, rows: list[Row], targets: bool) -> str:
    cells = [{name: str(cell) for name, cell in row.cells.items()} for row in rows]
    names = list(dict.fromkeys(name for each in cells for name in each))
    for row, each in zip(rows, cells):
        if row.verdict and (targets or "×" in row.verdict.result):
            each["Result"] = row.verdict.result
        if row.verdict and row.verdict.target and targets:
            each["Target"] = f"{row.verdict.target}: {'met' if row.verdict.met else '**missed**'}"
    last = ["Result", WHOLE_MACHINE, "Target"]
    columns = [name for name in [*(name for name in names if name not in last), *last]
               if any(each.get(name) for each in cells)]
    lines = [[title, *columns]]
    lines += [[row.label, *(each.get(name, "") for name in columns)]
              for row, each in zip(rows, cells)]
    head, *body = (f"| {' | '.join(line)} |\n" for line in lines)
    return head + "|---" * len(lines[0]) + "|\n" + "".join(body)
