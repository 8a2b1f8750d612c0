"""What a worker pays in memory to read random lines of a long index file."""

from __future__ import annotations

import json
import linecache
import random
from functools import partial
from typing import Callable

from oomkit import trial
from oomkit.reader import LineIndex, prefetch
from oomkit.trial import Settings
from paddle_reader.footprint import private_bytes

LINES_A_TASK = 2_000
TASKS_A_WORKER = 10


def with_linecache(settings: Settings) -> None:
    read_in_workers(partial(linecache.getline, long_index(settings)), settings)


def with_line_index(settings: Settings) -> None:
    read_in_workers(LineIndex(long_index(settings)).getline, settings)


def long_index(settings: Settings) -> str:
    if not settings.index_lines:
        raise trial.Skipped("No long index was prepared. Use --set index_lines=1000000.")
    return str(settings.prepared / "long.jsonl")


def read_in_workers(getline: Callable[[int], str], settings: Settings) -> None:
    def read_lines(_: int) -> int:
        for _ in range(LINES_A_TASK):
            json.loads(getline(random.randint(1, settings.index_lines)))
        return private_bytes()

    workers = max(1, settings.workers)
    tasks = range(workers * TASKS_A_WORKER)
    largest = 0
    for size in prefetch(read_lines, tasks, workers=workers, processes=True, seed=settings.seed):
        largest = max(largest, size)
        trial.step()
    trial.metric(
        worker_bytes=largest, index_bytes=(settings.prepared / "long.jsonl").stat().st_size
    )
