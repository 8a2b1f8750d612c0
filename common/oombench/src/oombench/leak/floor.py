"""The floor of a series: at each moment, the lowest value that is still to come.

Whatever is given back later (a batch, a spike, a tooth of a sawtooth) is not in the floor, so the
floor holds only what the job keeps.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, combinations, pairwise
from statistics import correlation, fmean, linear_regression, median
from typing import NamedTuple

_WINDOWS = 24  # enough to tell a slope from a few jumps; each is read by its lowest value
_FEWEST_TEETH = 10
_PAUSE = 0.3  # of the usual gain: less than this is a pause in the growth

Series = Sequence[float]


class Floor(NamedTuple):
    positions: Series  # of the windows, in seconds or steps
    levels: Series
    means: Series  # of the windows: noise moves them less than it moves the lows
    luck: float  # how far the floor may rise only because samples miss the troughs
    leans: bool  # whether a series that swings goes up beyond chance
    tops_out: bool  # whether its last third stays under an earlier crest
    climb: "Floor | None"  # the floor before the fall, if there was just one, and late
    swing: float  # its deepest fall
    teeth: Sequence[Series]  # of the whole series; its windows, where they are few or many

    @property
    def rise(self) -> float:
        return self.levels[-1] - self.levels[0]

    def since(self, share: float) -> "Floor":
        """Without the first `share` (0 to 1) of it."""
        rest = slice(int(share * (len(self.levels) - 1)), None)
        return Floor(self.positions[rest], self.levels[rest], self.means[rest], *self[3:])

    def gain(self, start: float, end: float) -> float:
        """The rise between two shares of the way."""
        return self._level(min(end, 1)) - self._level(start)

    def _level(self, share: float) -> float:
        index = share * (len(self.levels) - 1)
        low, high = self.levels[int(index)], self.levels[math.ceil(index)]
        return low + (high - low) * (index % 1)

    def slope(self) -> float:
        """Theil and Sen's median slope, which one jump does not move."""
        pairs = combinations(zip(self.positions, self.levels, strict=True), 2)
        return median([(y1 - y0) / (x1 - x0) for (x0, y0), (x1, y1) in pairs] or [0.0])

    def rise_throughout(self, parts: int) -> float:
        """How much it rose, if it did so wherever one looks at 1/`parts` of it; otherwise 0."""
        starts = (index / _WINDOWS * (1 - 1 / parts) for index in range(_WINDOWS + 1))
        gains = [self.gain(start, start + 1 / parts) for start in starts]
        usual = median(gains)
        return min(parts * usual, self.rise) if min(gains) >= _PAUSE * usual else 0.0

    def has_stopped(self) -> bool:
        """Whether it ends on a pause that is clearly longer than any before it."""
        least = _PAUSE * self.rise / len(self.levels)
        rises = [i for i, (low, high) in enumerate(pairwise(self.levels)) if high - low > least]
        *earlier, last = (b - a - 1 for a, b in pairwise([-1, *rises, len(self.levels) - 1]))
        return last > 1.5 * max([1, *earlier])

    def fades(self, ratio: float) -> bool:
        """Whether each third gained under `ratio` of the one before, as a filling cache does."""
        first, second, third = (self.gain(index / 3, (index + 1) / 3) for index in range(3))
        return second < ratio * first and third < ratio * second and first - third > self.luck / 2


def floor_of(positions: Series, values: Series, least_swing: float) -> Floor:
    """Falls of less than `least_swing` are not taken for the teeth of a saw."""
    swing = max(high - value for high, value in zip(accumulate(values, max), values, strict=True))
    troughs = _troughs(values, swing / 2) if swing >= least_swing else []
    luck, climb = 0.0, None
    if troughs:
        # A sample misses a trough by one move, unless its neighbour agrees; the best of many, less.
        moves = [abs(later - earlier) for earlier, later in pairwise(values)]
        miss = min(median(moves), median(min(moves[i - 1 : i + 1]) for i in troughs))
        luck = 2 * miss / math.sqrt(max(1, len(troughs) / _WINDOWS))
        if len(troughs) == 1 and (end := values.index(max(values)) + 1) > len(values) / 2:
            climb = floor_of(positions[:end], values[:end], math.inf)
        # The last rise may be one more tooth, until it is twice as tall or as long as any other.
        *teeth, last = (positions[b] - positions[a] for a, b in pairwise([0, *troughs, -1]))
        if last < 2 * max(teeth) and values[-1] - values[troughs[-1]] < 2 * swing:
            positions, values = positions[: troughs[-1] + 1], values[: troughs[-1] + 1]
    starts = _window_starts(positions)
    windows = [values[start:end] for start, end in pairwise([*starts, len(values)])]
    levels = list(accumulate(map(min, reversed(windows)), min))[::-1]
    means = [fmean(window) for window in windows]
    leans = bool(troughs) and (_leans([values[index] for index in troughs]) or _leans(means))
    tops_out = bool(troughs) and values.index(max(values)) < starts[len(starts) * 2 // 3] - 1
    if _FEWEST_TEETH <= len(troughs) < 2 * _WINDOWS:  # a window would hold only a part of one
        windows = [values[start + 1 : end + 1] for start, end in pairwise(troughs)]
    places = [positions[index] for index in starts]
    return Floor(places, levels, means, luck, leans, tops_out, climb, swing, windows)


def _window_starts(positions: Series) -> list[int]:
    """Evenly spread: where a job's steps slow down, its crowded points would read as a pause."""
    span = positions[-1] - positions[0]
    if len(positions) > _WINDOWS:
        width = span / _WINDOWS
        return sorted({bisect_left(positions, positions[0] + width * i) for i in range(_WINDOWS)})
    starts = [0]
    for index in range(1, len(positions)):
        if positions[index] - positions[starts[-1]] >= span / (len(positions) - 1) / 2:
            starts.append(index)
    return starts


def straightness(values: Series) -> float:
    """Their correlation with a rising line."""
    varies = len(values) > 2 and min(values) < max(values)
    return correlation(range(len(values)), values) if varies else 0.0


def rise_of_line(values: Series) -> float:
    """Of the line that fits them best, from the first to the last."""
    places = range(len(values))
    return linear_regression(places, values).slope * places[-1] if len(values) > 1 else 0.0


def _leans(values: Series) -> bool:
    """Whether their slope is 3 standard errors up after the first quarter, and 1 near the end."""
    parts = ((values[len(values) // 4 :], 3), (values[-max(3, len(values) // 3) :], 1))
    return all(trends_up(part, errors) for part, errors in parts)


def trends_up(values: Series, errors: float) -> bool:
    """Whether their slope is that many standard errors up: Student's t, as a correlation."""
    return straightness(values) * math.sqrt(max(0, errors**2 + len(values) - 2)) > errors


def _troughs(values: Series, depth: float) -> list[int]:
    """The last low point after each fall of at least `depth`."""
    troughs: list[int] = []
    high = low = values[0]
    fallen = False
    for index, value in enumerate(values):
        if not fallen:
            high = max(high, value)
            if high - value >= depth:
                fallen, low = True, value
                troughs.append(index)
        elif value - low >= depth:
            fallen, high = False, value
        elif value <= low + depth / 20:
            low, troughs[-1] = min(low, value), index
    return troughs
