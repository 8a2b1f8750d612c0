"""A step's time over the plain loop's. They take turns, since a machine's speed drifts."""

from __future__ import annotations

import random
import statistics
import time

from oomkit import trial
from oomkit.trial import Settings
from torch_memory.job import Job, Losses, start
from torch_memory.remedies import loops_for


def checkpointing(settings: Settings) -> None:
    start(settings)
    loops = loops_for(settings.workload)
    running = {n: loops[n](Job(settings, settings.workload)) for n in ("plain", "checkpointing")}
    with trial.phase("warmup"):
        for losses in running.values():
            next(losses)
    ratios = race(running, settings.rounds[settings.workload])
    trial.row("times", ratio=statistics.median(ratios["checkpointing"]))


def race(running: dict[str, Losses], rounds: int) -> dict[str, list[float]]:
    """A ratio for each round: a step over the mean of the plain loop's steps around it."""
    others = [name for name in running if name != "plain"]
    order = [name for n in range(rounds) for name in random.Random(n).sample(others, len(others))]
    ratios: dict[str, list[float]] = {name: [] for name in others}
    with trial.phase("train"):
        before = _seconds(running["plain"])
        for first in range(0, len(order), 2):
            times = [(name, _seconds(running[name])) for name in order[first : first + 2]]
            after = _seconds(running["plain"])
            for name, seconds in times:
                ratios[name].append(2 * seconds / (before + after))
            before = after
    return {"plain": [1.0] * rounds, **ratios}


def _seconds(losses: Losses) -> float:
    """A step ends by reading its loss, which waits for the device."""
    started = time.perf_counter()
    next(losses)
    return time.perf_counter() - started
