"""The leak verdict, with its rate and with what grows along with the memory."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from operator import attrgetter
from typing import Any, NamedTuple

from oombench.formats.record import Growth, Slope
from oombench.formats.timeline import COMPANIONS, Sample
from oombench.leak import rule
from oombench.leak.floor import Floor, floor_of
from oombench.leak.stretch import Stretch, working_stretch
from oomkit.sizes import format_size

# The least rise of a count that is a finding: a job opens a log or starts a helper now and then.
_LEAST_RISE = {"threads": 2, "processes": 2, "open_files": 3}
_LATE_LEAK_S = 60.0  # longer than a checkpoint or an evaluation takes to allocate


class Rate(NamedTuple):
    per_s: float | None
    per_step: float | None = None


class Assessment(NamedTuple):
    leak: bool | None
    reason: str
    patterns: list[str]
    bytes_per_s: float | None
    bytes_per_step: float | None
    companions: dict[str, Rate]

    @property
    def growth(self) -> Growth:
        companions = {name: Slope(*rate) for name, rate in self.companions.items()}
        return Growth(self.reason, self.patterns, self.bytes_per_s, self.bytes_per_step, companions)

    def to_json(self) -> dict[str, Any]:
        return asdict(self.growth)


def assess(samples: Sequence[Sample], *, died: bool, limit: int | None = None) -> Assessment:
    """`died` says that the job ran out of memory at its end, and `limit` how much it had."""
    stretch = working_stretch(samples, died=died, limit=limit)
    if len(stretch.points) < 2:
        reason = _sentence(None, "no work was seen after start-up", stretch)
        return Assessment(None, reason, ["spike"] if died and stretch.surge else [], None, None, {})
    whole = _assess(stretch, died=died)
    if whole.leak:
        return whole
    parts = (_assess(part, died=died) for part in _parts(stretch, is_open=whole.leak is None))
    return next((part for part in parts if part.leak), whole)


def _parts(stretch: Stretch, *, is_open: bool) -> Iterator[Stretch]:
    """Those in which a leak counts for the whole."""
    sizes = [point.host_bytes for point in stretch.points]
    # One that began late in a long run is a rise to new heights at its end.
    for share in (1 / 4, 1 / 16):
        first = int(len(sizes) * (1 - share))
        end = stretch.part(first, None)
        if end.seconds >= _LATE_LEAK_S and sizes[-1] > max(sizes[:first]):
            yield end
    # Of a few steps, the last ones may keep less by chance, as long as most of the rise stays.
    is_kept = sizes[-1] - sizes[0] >= 0.75 * (max(sizes) - sizes[0])
    if is_open and is_kept and stretch.by_step and 6 <= len(sizes) < rule.MANY:
        yield stretch.part(0, -(len(sizes) // 4))


def _assess(stretch: Stretch, *, died: bool) -> Assessment:
    floors = dict(_floors(stretch))
    growing = {c for c in COMPANIONS if c in floors and _keeps_rising(c, floors[c])}
    host = rule.find(floors["host_bytes"], stretch, died=died, files_grow="open_files" in growing)
    what, found = "memory", host
    if not host.leak and "device_bytes" in floors:
        device = rule.find(floors["device_bytes"], stretch, died=died)
        if device.leak or (device.leak is None and host.leak is False):
            what, found = "device memory", device
            growing |= {"device_bytes"} if device.leak else set()
    if not found.leak and len(stretch.points) < 5:
        growing.clear()  # workers that come and go can rise a few times in a row
    companions = [COMPANIONS[column] for column in COMPANIONS if column in growing]

    share = 1 - len(found.part.levels) / len(floors["host_bytes"].levels)
    slopes = {column: floor.since(max(share, 0)).slope() for column, floor in floors.items()}
    rates = {c: _rate(slope, stretch, found.part.positions[0]) for c, slope in slopes.items()}
    patterns = (_owners(slopes) if host.leak else []) + [pattern for pattern, _ in companions]
    if found.leak and (stretch.by_step or not rule.is_steady(found.part)):
        patterns.append("steps")
    if died and not found.leak and (found.leak is False or stretch.surge):
        patterns.append("spike")
    seen = f"{what} {found.seen}"
    if found.leak is False and companions:
        seen += f"; but {' and '.join(name for _, name in companions)} kept growing"
    reason = _sentence(found.leak, seen, stretch, found.times)
    along = {column: rates[column] for column in COMPANIONS if column in rates}
    return Assessment(found.leak, reason, patterns, *rates["host_bytes"], along)


def _floors(stretch: Stretch) -> Iterator[tuple[str, Floor]]:
    for column in ("host_bytes", "main_bytes", *COMPANIONS):
        points = zip(stretch.positions, map(attrgetter(column), stretch.points), strict=True)
        if len(known := [point for point in points if point[1] is not None]) > 1:
            positions, values = zip(*known, strict=True)
            yield column, floor_of(positions, values, _LEAST_RISE.get(column, rule.LEAST_BYTES))


def _keeps_rising(column: str, floor: Floor) -> bool:
    # Interpolation can leave a whole count a hair short.
    least = max(0.99 * _LEAST_RISE.get(column, rule.LEAST_BYTES), floor.luck)
    parts = (floor.since(share) for share in (0, 0.25, 0.5))
    return any(part.rise_throughout(3) >= least and not part.has_stopped() for part in parts)


def _sentence(leak: bool | None, seen: str, stretch: Stretch, times: float = 1.0) -> str:
    if stretch.surge:
        first, last = stretch.surge[0], stretch.surge[-1]
        size, seconds = format_size(last.host_bytes - first.host_bytes), last.time_s - first.time_s
        seen += f"; then it took {size} in {rule.duration(seconds)}, as one large allocation does"
    elif stretch.idle_s:
        held = format_size(stretch.points[-1].host_bytes if stretch.points else 0)
        seen += f"; then the job idled for {rule.duration(stretch.idle_s)}, holding {held}"
    if leak is None:
        return f"too short to tell: {seen}. Let it work for {rule.how_much_longer(stretch, times)}"
    return seen


def _owners(slopes: dict[str, float]) -> list[str]:
    total, main = slopes["host_bytes"], slopes["main_bytes"]
    shares = {"main-process": main, "worker": total - main - slopes["shm_bytes"]}
    return [owner for owner, slope in shares.items() if slope >= 0.3 * total]


def _rate(slope: float, stretch: Stretch, since: float) -> Rate:
    if not stretch.by_step:
        return Rate(per_s=round(slope, 3))
    first = min(bisect_left(stretch.positions, since), len(stretch.positions) - 2)
    seconds = stretch.points[-1].time_s - stretch.points[first].time_s
    steps = stretch.positions[-1] - stretch.positions[first]
    return Rate(round(slope * steps / seconds, 3) if seconds > 0 else None, round(slope, 3))
