"""The sweep's plots, drawn with pyplot from each point's thread or process, and never closed."""

from __future__ import annotations

import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import matplotlib.pyplot as plt

from oomkit import trial
from tf_distill_sweep.children import run_to_end
from tf_distill_sweep.data import Data
from tf_distill_sweep.point import arrays, grid, train_point


def from_threads(settings: trial.Settings) -> None:
    data = arrays(settings)
    for number, point in enumerate(grid(settings)):
        with ThreadPoolExecutor(max_workers=1) as fresh_thread:
            fresh_thread.submit(train_and_plot, settings, data, number, **point).result()
        gc.collect()  # so that what stays is not the copies that `fit` makes
        _count(settings)


def from_processes(settings: trial.Settings) -> None:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    data = arrays(settings)
    for number, point in enumerate(grid(settings)):
        arguments = (settings, data, number)
        run_to_end(context.Process(target=train_and_plot, args=arguments, kwargs=point))
        _count(settings)


def train_and_plot(settings: trial.Settings, data: Data, number: int, **point: float) -> None:
    accuracies = train_point(settings, data, point["alpha"], point["temperature"])
    plt.figure()
    plt.bar(list(accuracies), list(accuracies.values()))
    plt.savefig(settings.scratch / f"point-{number}.png")


def _count(settings: trial.Settings) -> None:
    saved = len(list(settings.scratch.glob("point-*.png")))
    trial.metric(saved_plots=saved, open_figures=len(plt.get_fignums()), backend=plt.get_backend())
    trial.step()
