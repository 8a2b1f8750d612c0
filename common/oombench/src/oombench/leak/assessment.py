"""The leak verdict, with its rate and with what grows along with the memory."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from oombench.formats.record import Growth, Slope
from oombench.formats.timeline import COMPANIONS
from oombench.leak import rule
from oombench.leak.course import Course, cannot_tell
from oombench.leak.floor import Floor, floor_of
from oombench.leak.stretch import Samples, Stretch, on_cpu_clock, stalled_since, working_stretch
from oombench.text import duration
from oomkit.sizes import MIB, format_size

# The least rise of a count that is a finding: a job opens a log or starts a helper now and then.
_LEAST_RISE = {"threads": 2, "processes": 2, "open_files": 3}
_LATE_LEAK_S = 60.0  # longer than a checkpoint or an evaluation takes to allocate
_TOO_SHORT, _LONGER = "too short to tell: ", ". Let it work for "
_UNEVENTFUL = Course()


class Assessment(NamedTuple):
    leak: bool | None
    growth: Growth


def assess(
    samples: Samples, *, died: bool, limit: int | None = None, course: Course = _UNEVENTFUL
) -> Assessment:
    """`died` says that the job ran out of memory at its end, and `limit` how much it had."""
    if course.marks_lost:  # those that are left would stand for the whole run
        samples = _without_marks(samples)
    elif course.has_marks and samples and not any(sample.step for sample in samples):
        samples = samples[-1:]  # all that was sampled came before the first mark
    stalled_s = stalled_since(samples, limit if died else None, course.thrashing)
    stretch = working_stretch(samples, died=died, stalled_s=stalled_s)
    found = _of_stretch(stretch, died=died)
    if not found.leak and stalled_s is not None and not stretch.by_step:
        found = _before_the_stall(samples, stalled_s, found, died=died)
    elif found.leak and not stretch.by_step and stretch.points[0].step:
        # Of so few steps, one may rise as it works, and only to where the first one went.
        if not assess(_without_marks(samples), died=died, limit=limit).leak:
            found = _undecided(found, "the job marked too few steps")
    elif found.leak is False and stretch.by_step and not died:
        found = _after_the_marks(stretch.unmarked, found)
    elif found.leak is False and died and not stretch.by_step:
        found = _up_to_the_last_mark(samples, found)
    if (found.leak is False and course.ends_early) or (found.leak is None and course.cut_off):
        return _undecided(found, course.cut_off or "")
    return found


def _without_marks(samples: Samples) -> Samples:
    return [sample._replace(step=None) for sample in samples]


def _undecided(found: Assessment, why: str) -> Assessment:
    seen = found.growth.reason.removeprefix(_TOO_SHORT).partition(_LONGER)[0]
    return Assessment(None, replace(found.growth, reason=cannot_tell(why, seen)))


def _before_the_stall(
    samples: Samples, stalled_s: float, whole: Assessment, *, died: bool
) -> Assessment:
    """The limit slows a leak and then stops it, which draws the curve of a cache that fills."""
    first = bisect_left(samples, stalled_s, key=attrgetter("time_s"))
    held = [sample.host_bytes for sample in samples]
    # What has loaded doesn't go on to take more, bit by bit, once it is short of room.
    highs = set(accumulate((size // MIB for size in held[first:]), max))
    went_on = len(highs) > 4 and max(held) - held[first] >= rule.NOTABLE_BYTES
    # It may have been short of room from its start, and only slowed down later.
    levels = (held[first] + share * (max(held) - held[first]) for share in (0.5, 0.75))
    later = [next(i for i in range(first, len(held)) if held[i] >= level) for level in levels]
    for end in (first, *later) if went_on else (first,):
        is_fatal = died or went_on
        before = _of_stretch(working_stretch(samples[: end + 1], died=is_fatal), died=is_fatal)
        if before.leak:
            return before
    if before.leak is False and whole.leak is False and not went_on:
        return whole
    return _undecided(whole, "the job stalled at its limit, where a leak can't show")


def _after_the_marks(samples: Samples, marked: Assessment) -> Assessment:
    after = _of_stretch(working_stretch(_without_marks(samples), died=False), died=False)
    return _undecided(after, "memory grew only after the last step mark") if after.leak else marked


def _up_to_the_last_mark(samples: Samples, whole: Assessment) -> Assessment:
    """An allocator that is full may sleep long for room before it gives up, and that is no work."""
    end = samples[-1]
    last = next(sample for sample in samples if sample.step == end.step)
    if end.cpu_s - last.cpu_s > (end.time_s - last.time_s) / 4:
        return whole
    stretch = working_stretch(samples, died=True, stalled_s=last.time_s)
    if stretch.by_step and (marked := _of_stretch(stretch, died=True)).leak:
        return _undecided(marked, "the job died long after its last step mark")
    return whole


def _of_stretch(stretch: Stretch, *, died: bool) -> Assessment:
    if len(stretch.points) < 2:
        reason = _sentence(None, "no work was seen after start-up", stretch)
        return Assessment(None, Growth(reason, ["spike"] if died and stretch.surge else []))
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
    if is_open and (by_work := on_cpu_clock(stretch)):
        own, floor = (dict(_floors(part))["host_bytes"] for part in (stretch, by_work))
        # A start-up that keeps many cores busy fills most of that clock, too.
        if rule.is_steady(floor) and own.gain(0.5, 1) >= own.rise / 5 and not own.tops_out:
            yield by_work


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
    rate = rates["host_bytes"]
    return Assessment(found.leak, Growth(reason, patterns, rate.per_s, rate.per_step, along))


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
        seen += f"; then it took {size} in {duration(seconds)}, as one large allocation does"
    elif stretch.idle_s:
        held = format_size(stretch.points[-1].host_bytes if stretch.points else 0)
        seen += f"; then the job idled for {duration(stretch.idle_s)}, holding {held}"
    if leak is None:
        return f"{_TOO_SHORT}{seen}{_LONGER}{rule.how_much_longer(stretch, times)}"
    return seen


def _owners(slopes: dict[str, float]) -> list[str]:
    total, main = slopes["host_bytes"], slopes["main_bytes"]
    shares = {"main-process": main, "worker": total - main - slopes["shm_bytes"]}
    return [owner for owner, slope in shares.items() if slope >= 0.3 * total]


def _rate(slope: float, stretch: Stretch, since: float) -> Slope:
    if not stretch.by_step:
        return Slope(per_s=round(slope / stretch.slowness, 3))
    first = min(bisect_left(stretch.positions, since), len(stretch.positions) - 2)
    seconds = stretch.points[-1].time_s - stretch.points[first].time_s
    steps = stretch.positions[-1] - stretch.positions[first]
    return Slope(round(slope * steps / seconds, 3) if seconds > 0 else None, round(slope, 3))
