"""Charts of figures from the records or from a trial's tables: bars, scatter, lines, heat map.

Each draws one panel from a frame with a row for each repeat. `whole` is the frame of all the
chart's panels, which share their scales so that they can be compared by eye.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from oombench.analysis import statistics, units
from oombench.analysis.statistics import Estimate
from oombench.formats.definition import Chart
from oombench.report.charts import style
from oombench.text import number

MOST_SERIES = 30
PREDICTED = " predicted"  # the column of predictions for `y`, by a name that no metric has
_ENDINGS = {"oom": "OOM", "timeout": "timed out", "error": "error"}
_PREDICTION: dict[str, Any] = {"marker": "D", "ms": 5, "mfc": "white", "mec": style.INK, "ls": ""}


@dataclass(frozen=True)
class Panel:
    chart: Chart
    title: str
    frame: pd.DataFrame
    whole: pd.DataFrame
    looks: dict[Any, style.Look]  # by the value of the hue
    is_small: bool = False  # for the front page

    @property
    def hue(self) -> str:
        return self.chart.hue or "case"

    def scale(self, column: str) -> style.Scale:
        return style.scale_for(column, values(self.whole, column))

    def axis(self, column: str) -> str:
        return self.scale(column).title(column, self.chart.labels)


def named(chart: Chart, column: str, value: Any) -> str:
    """A value of a column; with the column's label where it would be a bare number."""
    if isinstance(value, str):
        return value
    return f"{units.label(column, chart.labels.get(column))} {units.write(column, value)}"


def values(frame: pd.DataFrame, column: str) -> list[float]:
    return [value for value in frame[column] if units.is_number(value)]


def groups(frame: pd.DataFrame, columns: Sequence[str]) -> Iterator[tuple[Any, pd.DataFrame]]:
    """The rows for each combination of values, in the order of first appearance."""
    found: dict[tuple[Any, ...], list[int]] = {}
    for index, key in enumerate(zip(*(frame[column] for column in columns), strict=True)):
        found.setdefault(key, []).append(index)
    return ((key, frame.iloc[indexes]) for key, indexes in found.items())


def bars(panel: Panel) -> bytes:
    y = panel.chart.y or "peak_host_bytes"
    columns = list(dict.fromkeys([panel.chart.x or "case", panel.hue]))
    rows = list(groups(panel.frame, columns))[:MOST_SERIES]
    size = panel.scale(y).size
    axes = style.canvas(panel.title, 1.0 + 0.3 * len(rows), panel.is_small)
    everywhere = [0.0, *values(panel.whole, y)]
    predicted = [] if panel.is_small else filter(None, panel.whole[PREDICTED])
    everywhere += [prediction.value for prediction in predicted]
    legend: dict[str, Artist] = {}
    # Where the labels name the hues, their colours would say nothing more.
    is_plain = len(columns) == 1 and panel.hue != "case"
    for place, (key, part) in enumerate(rows):
        ending, found = _ending(part), values(part, y)
        end, words = 0.0, ending or "not reported"
        if found:
            estimate = statistics.median(found)
            colour = (style.look(0) if is_plain else panel.looks[key[-1]]).colour
            axes.barh(place, estimate.value / size, 0.66, color=colour, hatch="///" * bool(ending))
            end, words = estimate.value, f"{units.write(y, estimate.value)} {ending}"
            if estimate.bounds:
                # Two unlike repeats give an interval many times the bar: it is cut at the edge.
                low, end = (
                    max(estimate.low, min(everywhere)),
                    min(estimate.high, max(everywhere) * 1.2),
                )
                axes.plot([low / size, end / size], [place, place], color=style.INK, lw=1.2)
        if (prediction := part[PREDICTED].iloc[0]) and not panel.is_small:
            (legend[prediction.label],) = axes.plot(prediction.value / size, place, **_PREDICTION)
            end = max(end, prediction.value + 0.02 * max(everywhere))
            words = f"measured {words}" if found else words
        axes.annotate(
            words,
            (max(end, 0) / size, place),
            (4, 0),
            textcoords="offset points",
            va="center",
            size=9,
        )
    names = [", ".join(map(partial(named, panel.chart), columns, key)) for key, _ in rows]
    axes.set_yticks(
        range(len(rows)), [style.tidy(name, 16 if panel.is_small else 28) for name in names]
    )
    axes.set_ylim(len(rows) - 0.4, -0.6)
    span = (max(everywhere) - min(everywhere)) / size or 1
    axes.set_xlim(
        min(everywhere) / size,
        max(everywhere) / size + (0.9 if panel.is_small or legend else 0.5) * span,
    )
    axes.xaxis.set_major_locator(MaxNLocator(3 if panel.is_small else 5))
    axes.grid(False, axis="y")
    axes.set_xlabel(panel.axis(y))
    return style.finish(axes, [(mark, label) for label, mark in legend.items()])


def scatter(panel: Panel) -> bytes:
    x, y = panel.chart.x or "wall_s", panel.chart.y or "peak_host_bytes"
    across, up = panel.scale(x).size, panel.scale(y).size
    axes = style.canvas(panel.title)
    legend: list[tuple[Artist, str]] = []
    for (hue,), series in list(groups(panel.frame, [panel.hue]))[:MOST_SERIES]:
        if panel.chart.table:
            pairs = zip(series[x], series[y], strict=True)
            points = [(a, b) for a, b in pairs if units.is_number(a) and units.is_number(b)]
        else:
            points = [
                (statistics.median(values(part, x)).value, statistics.median(values(part, y)).value)
                for _, part in groups(series, ["case"])
                if values(part, x) and values(part, y)
            ]
        look, ending = panel.looks[hue], _ending(series)
        marker = "X" if ending else look.marker
        xs, ys = [a / across for a, _ in points], [b / up for _, b in points]
        size = 80 if len(points) < 10 else 18
        sns.scatterplot(x=xs, y=ys, ax=axes, color=look.colour, marker=marker, s=size)
        remark = ending or ("" if points else "not reported")
        handle = Line2D([], [], color=look.colour, marker=marker if points else "", ls="")
        legend.append(
            (handle, named(panel.chart, panel.hue, hue) + (f": {remark}" if remark else ""))
        )
    axes.margins(0.1)
    if units.unit_of(x) == "bytes" and axes.dataLim.x0 > 0:  # Or a few MiB would look like much.
        axes.set_xlim(0, 1.1 * axes.dataLim.x1)
    axes.set(xlabel=panel.axis(x), ylabel=panel.axis(y))
    return style.finish(axes, legend)


def lines(panel: Panel) -> bytes:
    x, y = panel.chart.x or "", panel.chart.y or ""
    places = _ordered(panel.frame, x)
    numeric = all(map(units.is_number, places))
    across, up = panel.scale(x).size, panel.scale(y).size
    position = {key: key / across if numeric else index for index, key in enumerate(places)}
    axes = style.canvas(panel.title)
    legend: list[tuple[Artist, str]] = []
    for (hue,), series in list(groups(panel.frame, [panel.hue]))[:MOST_SERIES]:
        means = _means(series, [x], y)
        points = sorted((position[key], mean) for (key,), mean in means.items() if key in position)
        if not points:
            continue
        look, xs = panel.looks[hue], [place for place, _ in points]
        line = style.line(axes, [(place, mean.value / up) for place, mean in points], look)
        legend.append((line, named(panel.chart, panel.hue, hue)))
        low, high = zip(*(m.bounds or (m.value, m.value) for _, m in points), strict=True)
        if low != high:
            band = [end / up for end in low], [end / up for end in high]
            axes.fill_between(xs, *band, color=look.colour, alpha=0.15, lw=0)
    _tick(axes, position, numeric)
    _share_range(axes, [value / up for value in values(panel.whole, y)])
    axes.set(xlabel=panel.axis(x), ylabel=panel.axis(y))
    return style.finish(axes, legend)


def heatmap(panel: Panel) -> bytes:
    x, y, value = panel.chart.x or "", panel.chart.y or "", panel.chart.value or ""
    size = panel.scale(value).size
    columns, index = (_ordered(panel.frame, name)[:MOST_SERIES] for name in (x, y))
    means = _means(panel.frame, [x, y], value)
    cells = [[means.get((column, row)) for column in columns] for row in index]
    everywhere = [each / size for each in values(panel.whole, value)]
    reach = max(map(abs, everywhere)) or 1
    signed = min(everywhere) < 0
    axes = style.canvas(panel.title, height=min(6.0, 1.5 + 0.5 * len(index)))
    sns.heatmap(
        pd.DataFrame(
            [[cell.value / size if cell else float("nan") for cell in row] for row in cells],
            index=[style.tidy(units.write(y, key), 20) for key in index],
            columns=[style.tidy(units.write(x, key), 20) for key in columns],
        ),
        ax=axes,
        annot=pd.DataFrame([[_cell(cell, size, signed) for cell in row] for row in cells])
        if len(columns) <= 6 and len(index) <= 9
        else False,
        fmt="",
        cmap="RdBu" if signed else "Blues",
        vmin=-reach if signed else min(everywhere),
        vmax=reach,
        linewidths=1,
        annot_kws={"size": 9},
        cbar_kws={"label": panel.axis(value)},
    )
    axes.grid(False)
    axes.tick_params(axis="y", rotation=0)
    names = panel.chart.labels
    axes.set(**{f"{a}label": style.Scale(1, "").title(n, names) for a, n in (("x", x), ("y", y))})
    return style.finish(axes)


PLOTS: dict[str, Callable[[Panel], bytes]] = {
    "bars": bars,
    "scatter": scatter,
    "lines": lines,
    "heatmap": heatmap,
}


def _ending(frame: pd.DataFrame) -> str:
    """How the trials behind these rows ended, unless they finished."""
    return next((word for name, word in _ENDINGS.items() if name in set(frame["outcome"])), "")


def _ordered(frame: pd.DataFrame, column: str) -> list[Any]:
    found = [value for value in dict.fromkeys(frame[column]) if value is not None]
    return sorted(found) if all(map(units.is_number, found)) else found


def _means(frame: pd.DataFrame, keys: Sequence[str], column: str) -> dict[Any, Estimate]:
    found: dict[Any, list[float]] = {}
    for *key, value in zip(*(frame[name] for name in (*keys, column)), strict=True):
        if units.is_number(value):
            found.setdefault(tuple(key), []).append(value)
    return {key: statistics.mean(numbers) for key, numbers in found.items()}


def _cell(cell: Estimate | None, size: float, signed: bool) -> str:
    if cell is None:
        return ""
    centre = ("+" if signed and cell.value > 0 else "") + number(cell.value / size)
    if cell.bounds is None:
        return centre
    return f"{centre}\n± {number(float(f'{(cell.high - cell.value) / size:.2g}'))}"


def _tick(axes: Axes, position: dict[Any, float], numeric: bool) -> None:
    places = list(position.values())
    if not numeric:
        names = [style.tidy(key, 18) for key in position]
        crowded = max(map(len, names)) * len(names) > 50
        axes.set_xticks(places, names, rotation=35 * crowded, ha="right" if crowded else "center")
    elif 3 < len(places) <= 9 and 0 < places[len(places) // 2] < places[-1] / 4 and places[0] > 0:
        axes.set_xscale("log")  # Values that double would pile up on the left.
        axes.set_xticks(places, [number(place) for place in places])
        axes.minorticks_off()
    elif all(place == int(place) for place in places):
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))


def _share_range(axes: Axes, everywhere: Sequence[float]) -> None:
    if margin := 0.1 * (max(everywhere) - min(everywhere)):
        axes.set_ylim(min(everywhere) - margin, max(everywhere) + margin)
