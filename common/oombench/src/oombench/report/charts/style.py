"""What all charts share: one look for each case, axes with units, and reproducible SVG."""

import io
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oombench.analysis import units
from oombench.formats.definition import Definition
from oombench.text import printable
from oomkit.sizes import GIB, KIB, MIB

INK = "#333333"
WIDTH_INCHES = 5.2
_SMALL = (2.1, 3.5)  # height and width in inches, on the first screen
# Okabe and Ito's colour-blind-safe palette without its pale yellow, then three of Paul Tol's.
_PALETTE = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#999933", "#882255", "#777777"),
)
_CURED, _FAULTY = 0, 1
_DASHES = ("solid", "dashdot", "dotted")
_MARKERS = "osD^vPdh<>"
_LINE_CHARACTERS = 72
_SETTINGS = {
    **sns.axes_style("whitegrid", {"grid.color": "#e8e8e8", "axes.edgecolor": "#bbbbbb"}),
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "oombench",
}


class Look(NamedTuple):
    colour: str
    dashes: Any
    marker: str


class Scale(NamedTuple):
    """How a column is drawn: values are divided by `size`, and the axis says `unit`."""

    size: float
    unit: str

    def title(self, name: str, labels: Mapping[str, str]) -> str:
        words = tidy(units.label(name, labels.get(name)))
        if self.unit and not words.endswith(f"({self.unit})"):
            words += f" ({self.unit})"
        return textwrap.fill(words, 38)


def scale_for(name: str, values: Iterable[float]) -> Scale:
    largest = max((abs(value) for value in values if units.is_number(value)), default=0)
    match units.unit_of(name):
        case "bytes" if largest >= 4 * GIB:
            return Scale(GIB, "GiB")
        case "bytes":
            return Scale(KIB, "KiB") if 0 < largest < MIB else Scale(MIB, "MiB")
        case "seconds" if largest >= 7200:
            return Scale(3600, "h")
        case "seconds":
            return Scale(0.001, "ms") if 0 < largest < 0.1 else Scale(1, "s")
        case "share":
            return Scale(0.01, "%")
    return Scale(1, "")


def look(index: int) -> Look:
    lap, place = divmod(index, len(_PALETTE))
    return Look(_PALETTE[place], _DASHES[lap % len(_DASHES)], _MARKERS[(place + lap) % 10])


def case_looks(definition: Definition) -> dict[str, Look]:
    """One look for each case throughout: faults and cures as on the front page, others by chart.

    Cases that share a chart differ in colour while colours last, and then in their dashes.
    """
    drawn = [
        chart.cases or [*definition.cases] for chart in definition.charts if chart.kind != "table"
    ]
    if not any(chart.kind == "memory" for chart in definition.charts):
        drawn.append([*definition.cases])  # The report then adds one of all cases.
    fixed: dict[str, int] = {}
    for fault, cure in definition.pairs:
        fixed = {fault: _FAULTY, cure: _CURED} | fixed
    others = [place for place in range(len(_PALETTE)) if place not in fixed.values()]
    places: dict[str, int] = {}
    for case in filter(None, dict.fromkeys([*fixed, *definition.cases])):
        beside = {other for cases in drawn if case in cases for other in cases} & places.keys()
        near = Counter(places[other] % len(_PALETTE) for other in beside)
        colour = fixed[case] if case in fixed else min(others, key=lambda place: near[place])
        places[case] = colour + near[colour] * len(_PALETTE)
    return {case: look(place) for case, place in places.items()}


def tidy(value: Any, width: int = _LINE_CHARACTERS) -> str:
    """A name from the records as a label of one line."""
    text = " ".join(printable(str(value)).replace("`", "").split())
    return text if len(text) <= width else f"{text[: width - 1]}…"


@contextmanager
def theme() -> Iterator[None]:
    """The same look whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        # The browser picks the fonts, so a glyph that matplotlib's own lacks is no loss.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def canvas(title: str, height: float = 3.0, is_small: bool = False) -> Axes:
    height, width = _SMALL if is_small else (height, WIDTH_INCHES)
    axes = Figure(figsize=(width, height), layout="constrained").subplots()
    axes.set_title(tidy(title, int(50 * width / WIDTH_INCHES)))
    return axes


def line(
    axes: Axes, points: Sequence[tuple[float, float]], look: Look, most_marks: int = 25
) -> Artist:
    """A series. Only a short one has its points marked."""
    xs, ys = zip(*points, strict=True)
    marker = look.marker if len(points) <= most_marks else None
    return axes.plot(xs, ys, color=look.colour, ls=look.dashes, marker=marker, ms=4.5, mew=0)[0]


def finish(axes: Axes, legend: Sequence[tuple[Artist, str]] = ()) -> bytes:
    """The chart as SVG. The legend goes below it, where it can cover nothing."""
    figure = axes.figure
    assert isinstance(figure, Figure)
    if legend:
        labels = [tidy(label) for _, label in legend]
        columns = max(1, min(4, _LINE_CHARACTERS // (max(map(len, labels)) + 7)))
        handles = [handle for handle, _ in legend]
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1.2)
        figure.set_figheight(figure.get_figheight() + 0.2 * -(-len(labels) // columns))
    buffer = io.BytesIO()
    figure.savefig(
        buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
    )
    # Only tags are touched, since the text between them is the labels'.
    return re.sub(rb"(?:\n *)?(<(?:path|use|text|/?g)\b[^>]*>)", _shortened, buffer.getvalue())


def _shortened(found: re.Match[bytes]) -> bytes:
    """A tag to a hundredth of a point, without what changes nothing in the picture."""
    tag = re.sub(rb'(?<=<g) id="\w+_\d+"| transform="rotate\(-0 [^"]*"|\n', b"", found[1])
    return re.sub(rb' [dxy]="[^"]*"', lambda place: re.sub(rb"(\.\d\d)\d+", rb"\1", place[0]), tag)
