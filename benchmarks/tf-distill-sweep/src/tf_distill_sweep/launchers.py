"""What it costs to give a point its own process: oomkit.sweep beside the usual ways.

Each point gets the training array, starts TensorFlow's runtime and trains nothing. Only the
fork imports TensorFlow here, so no launcher pays for more than the point's own import.
"""

from __future__ import annotations

import importlib
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, Callable

import joblib

from oomkit import devices, sweep, trial
from tf_distill_sweep.data import load_split

Done = Callable[[int], None]  # is told the id of the process that ran a point
PRELOAD = ["tensorflow", __name__]  # the same for each server, and what the plain fork inherits


def touch(images: Any, device: str) -> int:
    devices.configure("tensorflow", devices.DeviceConfig(device))
    import tensorflow as tf

    tf.reduce_sum(images[-1]).numpy()
    return os.getpid()


def with_sweep(arguments: dict[str, Any], count: int, done: Done) -> None:
    sweep.run(
        touch,
        [{}] * count,
        shared=arguments,
        preload=PRELOAD,
        on_result=lambda result: done(result.unwrap()),
    )


def with_spawn(arguments: dict[str, Any], count: int, done: Done, method: str = "spawn") -> None:
    context: Any = multiprocessing.get_context(method)
    for _ in range(count):
        child = context.Process(target=touch, kwargs=arguments)
        child.start()
        child.join()
        if child.exitcode != 0 or child.pid is None:
            raise ChildProcessError(f"A point's process ended with status {child.exitcode}.")
        done(child.pid)


def with_fork(arguments: dict[str, Any], count: int, done: Done) -> None:
    """Safe only as long as this process never starts TensorFlow's runtime."""
    importlib.import_module("tensorflow")
    with_spawn(arguments, count, done, "fork")


def with_pool(arguments: dict[str, Any], count: int, done: Done, method: str = "spawn") -> None:
    context = multiprocessing.get_context(method)
    context.set_forkserver_preload(PRELOAD)
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for _ in range(count):
            done(pool.submit(touch, **arguments).result())


def with_preloaded_pool(arguments: dict[str, Any], count: int, done: Done) -> None:
    with_pool(arguments, count, done, "forkserver")


def with_joblib(arguments: dict[str, Any], count: int, done: Done) -> None:
    with joblib.Parallel(n_jobs=2) as parallel:  # With one job it would start no process.
        for _ in range(count):
            done(*parallel([joblib.delayed(touch)(**arguments)]))


def launchers(settings: trial.Settings) -> None:
    if sys.version_info < (3, 11):
        raise trial.Skipped("max_tasks_per_child needs Python 3.11")
    train = load_split(settings.prepared, "train", settings.images, settings.repeat_images)
    arguments = {"images": train.images, "device": settings.device}
    few, some = settings.spawned_points, settings.peer_points
    typical_s = {}
    for name, title, launch, count in (
        ("sweep", "oomkit.sweep", with_sweep, settings.sweep_points),
        ("spawn", "multiprocessing, spawn", with_spawn, few),
        ("pool", "ProcessPoolExecutor(max_tasks_per_child=1)", with_pool, few),
        ("preloaded_pool", "the same, on a preloaded forkserver", with_preloaded_pool, some),
        ("fork", "a plain fork, from a parent that only imports TensorFlow", with_fork, some),
        ("joblib", "joblib, which reuses its workers", with_joblib, some),
    ):
        log = _Log()
        launch(arguments, count, log.done)
        point_s, growth = median(log.seconds), log.resident[-1] - log.resident[0]
        typical_s[name] = point_s
        trial.metric(**{f"{name}_point_s": point_s, f"{name}_parent_growth_bytes": growth})
        trial.row(
            "launchers",
            launcher=title,
            points=count,
            processes=len(log.pids),
            first_point_s=log.seconds[0],
            point_s=point_s,
            parent_growth_bytes=growth,
        )
    # Only these give each point a process of its own.
    isolated_s = min(typical_s[name] for name in ("spawn", "pool", "preloaded_pool"))
    trial.metric(
        of_best_peer_share=typical_s["sweep"] / min(isolated_s, typical_s["fork"]),
        of_best_isolated_share=typical_s["sweep"] / isolated_s,
    )


class _Log:
    def __init__(self) -> None:
        self.seconds: list[float] = []
        self.resident: list[int] = []
        self.pids: set[int] = set()
        self._last = time.perf_counter()

    def done(self, pid: int) -> None:
        now = time.perf_counter()
        self.seconds.append(now - self._last)
        self._last = now
        self.pids.add(pid)
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        self.resident.append(pages * os.sysconf("SC_PAGE_SIZE"))
