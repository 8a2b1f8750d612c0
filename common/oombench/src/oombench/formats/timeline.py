"""timeline.csv: a trial's memory, and what else moved, sample by sample."""

import csv
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

# The columns that a leak can grow along with memory -> their pattern in a record, and their name.
COMPANIONS = {
    "threads": ("threads", "threads"),
    "processes": ("processes", "processes"),
    "open_files": ("open-files", "open files"),
    "shm_bytes": ("shm", "/dev/shm"),
    "device_bytes": ("device", "device memory"),
}
_FRACTIONAL = {"time_s", "cpu_s", "gpu_share"}


class Sample(NamedTuple):
    """One row of timeline.csv, for the whole process tree. What is unknown stays empty."""

    time_s: float  # since the start
    # host memory now: shared pages count once, /dev/shm counts, the file cache doesn't
    host_bytes: int
    peak_host_bytes: int  # the highest since the row before, short spikes included
    shm_bytes: int  # the part in /dev/shm
    processes: int  # how many there are
    threads: int  # of all of them
    open_files: int  # of all of them
    cpu_s: float  # since the start
    main_bytes: int  # resident anonymous and shared memory of the first process
    step: int | None = None  # the last step that had ended; empty before the first
    device_bytes: int | None = None  # GPU memory of this tree's processes, by NVML
    card_bytes: int | None = None  # memory in use on its cards, by any program
    gpu_share: float | None = None  # GPU utilisation, 0 to 1
    library_bytes: int | None = None  # the most shared-library code in a process: imports grow it
    running: int | None = None  # processes whose main thread is not asleep
    wakeups: int | None = None  # how often those threads have slept and gone on
    # 1 while the largest process catches SIGINT, which Python does until it begins to exit; empty
    # while it ignores it
    handles_sigint: int | None = None


def as_csv(rows: list[Sample]) -> str:
    lines = (",".join("" if cell is None else str(cell) for cell in row) for row in rows)
    return "\n".join([",".join(Sample._fields), *lines, ""])


def thinned(rows: list[Sample], most: int) -> list[Sample]:
    """About `most` rows spread over time, and as many that follow a step. No peak is lost."""
    after_steps = [n for n in range(1, len(rows)) if rows[n].step != rows[n - 1].step]
    kept = {len(rows) - 1, *after_steps[-1:]}
    for places in (range(len(rows)), after_steps):
        kept.update(places[:: len(places) // most + 1])
    return [
        rows[n]._replace(peak_host_bytes=max(r.peak_host_bytes for r in rows[before + 1 : n + 1]))
        for before, n in pairwise([-1, *sorted(kept)])
    ]


def from_csv(lines: Iterable[str]) -> list[Sample]:
    def cell(row: dict[str, str], name: str) -> Any:
        return (float if name in _FRACTIONAL else int)(row[name]) if row.get(name) else None

    return [Sample(*(cell(row, name) for name in Sample._fields)) for row in csv.DictReader(lines)]
