"""The whole sweep in four ways, and one student for the GPU's clock."""

from __future__ import annotations

import gc
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from tensorflow import keras

from oomkit import trial
from tf_distill_sweep.cohort import FROM_SCRATCH, INFERENCE_BATCH, Cohort, groups_work, logits_of
from tf_distill_sweep.data import Data
from tf_distill_sweep.models import SWEPT_STUDENT, classifier, initial_weights, load_teacher
from tf_distill_sweep.point import arrays, configure, distiller, fit_options, grid, train_point

WARMUP_STEPS = 10


def recipe(settings: trial.Settings) -> None:
    data, epoch_cpu_s = arrays(settings), 0.0
    with trial.phase("train"):
        for point in grid(settings):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
                epoch_cpu_s += fresh_process.submit(_timed_point, settings, data, point).result()
            trial.step()
    trial.metric(epoch_cpu_s=epoch_cpu_s)


def in_turn(settings: trial.Settings) -> None:
    """The students of `fast`, with its one twin and in one process, each by Keras's `fit`."""
    configure(settings)
    data, clock = arrays(settings), EpochClock(settings.epochs)
    options = {"callbacks": [clock], "validation_batch_size": INFERENCE_BATCH}
    options.update(fit_options(settings, data))
    with trial.phase("train"):
        start = initial_weights(SWEPT_STUDENT, data.classes, settings.seed)
        classifier(start).fit(*data.train, **options)
        for point in grid(settings):
            gc.collect()
            distiller(settings, data, **point).fit(*data.train, **options)
            trial.step()
    trial.metric(epoch_cpu_s=clock.epoch_cpu_s)


def graph_each(settings: trial.Settings) -> None:
    """The code of `fast` with a graph for each student, so that nothing else sets them apart."""
    _train_cohorts(settings, [[point] for point in (*grid(settings), FROM_SCRATCH)])


def fast(settings: trial.Settings) -> None:
    # Neither alpha nor temperature reaches the twin, so one twin serves all points.
    _train_cohorts(settings, [[*grid(settings), FROM_SCRATCH]])


def one_student(settings: trial.Settings) -> None:
    device = configure(settings)
    data = arrays(settings)
    student = distiller(settings, data, **grid(settings)[0])
    options = {"batch_size": settings.batch_size, "verbose": 0}
    with trial.phase("warmup"):
        student.fit(*data.train, steps_per_epoch=WARMUP_STEPS, **options)
        device.synchronize()
    with trial.phase("train"):
        student.fit(*data.train, epochs=settings.epochs, **options)
        device.synchronize()


class EpochClock(keras.callbacks.Callback):
    """CPU seconds an epoch, with its validation, summed over models.

    The first epoch also traces the graphs, so it counts only where there is no other.
    """

    def __init__(self, epochs: int) -> None:
        super().__init__()
        self._counted = range(min(1, epochs - 1), epochs)
        self._started = 0.0
        self.epoch_cpu_s = 0.0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._started = time.process_time()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if epoch in self._counted:
            self.epoch_cpu_s += (time.process_time() - self._started) / len(self._counted)


def _train_cohorts(settings: trial.Settings, cohorts: list[list[dict[str, Any]]]) -> None:
    """Train one cohort after another. The last student of all is the twin."""
    configure(settings)
    data, clock, accuracies = arrays(settings), EpochClock(settings.epochs), []
    teacher_logits, teacher_cpu_s = _timed_logits(settings, data)
    weights = initial_weights(SWEPT_STUDENT, data.classes, settings.seed)
    with trial.phase("train"):
        for points in cohorts:
            students = Cohort([weights] * len(points), points)
            random = np.random.default_rng(settings.seed)
            for epoch in range(settings.epochs):
                clock.on_epoch_begin(epoch)
                order = random.permutation(len(teacher_logits))
                if settings.steps_per_epoch:
                    order = order[: settings.steps_per_epoch * settings.batch_size]
                students.train_epoch(data.train, teacher_logits, order, settings.batch_size)
                shares = students.accuracies(data.validation)
                clock.on_epoch_end(epoch)
                trial.step()
            accuracies.extend(shares)
    for point, share in zip(grid(settings), accuracies):
        trial.row("points", **point, distilled_share=share, scratch_share=accuracies[-1])
    trial.metric(
        epoch_cpu_s=clock.epoch_cpu_s + teacher_cpu_s / settings.epochs,
        grouped_convolution=groups_work(),
    )


def _timed_logits(settings: trial.Settings, data: Data) -> tuple[Any, float]:
    teacher = load_teacher(settings.prepared)
    logits_of(teacher, data.train.images[:INFERENCE_BATCH])  # TensorFlow's start-up isn't timed
    started = time.process_time()
    return logits_of(teacher, data.train.images), time.process_time() - started


def _timed_point(settings: trial.Settings, data: Data, point: dict[str, Any]) -> float:
    clock = EpochClock(settings.epochs)
    train_point(settings, data, callbacks=[clock], **point)
    return clock.epoch_cpu_s
