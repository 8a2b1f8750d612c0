"""Means, medians and ratios with 95% intervals, from the few repeats that a run can afford."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import total_ordering

from oombench.analysis import units
from oombench.text import number

CONFIDENCE = 0.95
_MOST_REPEATS_ADVISED = 200

Bounds = tuple[float, float]


class Undecided(Exception):
    """The records exist, but can't answer the question. The message says why."""


@total_ordering
@dataclass(frozen=True, eq=False)
class Estimate:
    """A figure with its interval, where the repeats give one. It compares as its value."""

    value: float
    bounds: Bounds | None = None
    unit: str = "count"
    repeats: int = 0  # behind the interval; of two cases, the fewer
    freedom_a_repeat: float = 1.0  # Student's degrees; up to 2 where two cases are compared
    is_on_logarithms: bool = False

    @property
    def low(self) -> float:
        return self._required_bounds()[0]

    @property
    def high(self) -> float:
        return self._required_bounds()[1]

    def excludes(self, value: float) -> bool:
        return self.bounds is not None and not self.low <= value <= self.high

    def is_above(self, threshold: float, least: float | None = None) -> bool:
        """Undecided unless the whole interval is on one side, or it rules out exceeding `least`."""
        if least is not None and self.high <= least:
            return False
        if self.low <= threshold < self.high:
            write = units.WRITERS[self.unit]
            ends = [threshold] if least is None or self.value >= least else [threshold, least]
            raise Undecided(
                f"the interval reaches across {write(threshold)}; {self.what_decides(*ends)}"
            )
        return self.low > threshold

    def what_decides(self, *ends: float) -> str:
        """The repeats at which the interval would miss one of `ends`, if the value stayed."""
        scale = math.log if self.is_on_logarithms and min(self.low, *ends) > 0 else float
        low, high = scale(self.low), scale(self.high)
        # A median and its interval's middle may differ, and both must stay clear.
        lower, upper = sorted([scale(self.value), (low + high) / 2])
        gap = max(max(lower - scale(end), scale(end) - upper) for end in ends)
        share = 2 * gap / (high - low)
        repeats = max(self.repeats, 2)

        def width(count: int) -> float:
            return _t_quantile(self.freedom_a_repeat * (count - 1)) / math.sqrt(count)

        for more in range(repeats + 1, _MOST_REPEATS_ADVISED + 1):
            if width(more) < share * width(repeats):
                return f"if the value stays, about {more} repeats would decide it"
        return f"if the value stays, over {_MOST_REPEATS_ADVISED} repeats would be needed"

    def in_unit(self, unit: str) -> "Estimate":
        return replace(self, unit=unit)

    def with_interval(self) -> str:
        """The numbers, whatever they show."""
        write = units.WRITERS[self.unit]
        if self.bounds is None or self.low == self.high:
            return write(self.value)
        end: Callable[[float], str] = number if self.unit == "ratio" else write
        return f"{write(self.value)} ({end(self.low)} to {end(self.high)})"

    def __str__(self) -> str:
        if self.unit == "ratio" and self.bounds is not None and not self.excludes(1):
            return f"{self.with_interval()}: no measurable difference"
        return self.with_interval()

    def __float__(self) -> float:
        return float(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int | float | Estimate) and self.value == float(other)

    def __lt__(self, other: "float | Estimate") -> bool:
        return self.value < float(other)

    def _required_bounds(self) -> Bounds:
        if self.bounds is None:
            raise Undecided("an interval needs at least 2 repeats")
        return self.bounds


def mean(values: Sequence[float]) -> Estimate:
    """The mean with Student's t interval."""
    centre = statistics.fmean(values)
    if len(values) < 2:
        return Estimate(centre)
    margin = _t_quantile(len(values) - 1) * math.sqrt(_variance_of_mean(values))
    return Estimate(centre, (centre - margin, centre + margin), repeats=len(values))


def median(values: Sequence[float]) -> Estimate:
    """The median. Times and sizes scatter by a factor, so the interval is taken on logarithms."""
    centre = statistics.median(values)
    if min(values) <= 0:
        return _around(centre, mean(values))
    return _around(centre, _exponential(mean(_logs(values))))


def difference(a: Sequence[float], b: Sequence[float]) -> Estimate:
    """The mean of `a` less the mean of `b`, with Welch's interval."""
    centre = statistics.fmean(a) - statistics.fmean(b)
    if min(len(a), len(b)) < 2:
        return Estimate(centre)
    of_a, of_b = _variance_of_mean(a), _variance_of_mean(b)
    if of_a + of_b == 0:
        return Estimate(centre, (centre, centre))
    share = of_a / (of_a + of_b)
    freedom = 1 / (share**2 / (len(a) - 1) + (1 - share) ** 2 / (len(b) - 1))
    margin = _t_quantile(freedom) * math.sqrt(of_a + of_b)
    bounds, repeats = (centre - margin, centre + margin), min(len(a), len(b))
    return Estimate(centre, bounds, repeats=repeats, freedom_a_repeat=freedom / (repeats - 1))


def ratio(a: Sequence[float], b: Sequence[float]) -> Estimate:
    """The median of `a` over that of `b`, with Welch's interval on logarithms."""
    if statistics.median(b) == 0:
        raise Undecided("a ratio's denominator is zero")
    centre = statistics.median(a) / statistics.median(b)
    if min(*a, *b) <= 0:
        return Estimate(centre, None, "ratio")
    return _around(centre, _exponential(difference(_logs(a), _logs(b)))).in_unit("ratio")


def is_lower(a: Sequence[float], b: Sequence[float], by: float = 1.0) -> bool:
    """Whether b / a > by. Undecided where the interval allows both answers."""
    if min(*a, *b) > 0:
        return ratio(b, a).is_above(by)
    return difference(b, [by * value for value in a]).is_above(0)


def _t_quantile(freedom: float) -> float:
    # Imported late, and not from scipy.stats: checking a definition must stay fast.
    try:
        from scipy.special import stdtrit
    except ModuleNotFoundError:  # in the bundle, or in an image
        raise Undecided("an interval needs SciPy, so `oombench report` will decide") from None
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2))


def _variance_of_mean(values: Sequence[float]) -> float:
    return statistics.variance(values) / len(values)


def _logs(values: Sequence[float]) -> list[float]:
    return [math.log(value) for value in values]


def _exponential(of_logs: Estimate) -> Estimate:
    # Two repeats that lie far apart would overflow.
    ends = of_logs.bounds
    bounds = ends and (math.exp(max(ends[0], -700)), math.exp(min(ends[1], 700)))
    return replace(of_logs, bounds=bounds, is_on_logarithms=True)


def _around(value: float, of_mean: Estimate) -> Estimate:
    """The interval is centred on a mean, so with many skewed repeats it can miss the median."""
    ends = of_mean.bounds
    return replace(of_mean, value=value, bounds=ends and (min(ends[0], value), max(ends[1], value)))
