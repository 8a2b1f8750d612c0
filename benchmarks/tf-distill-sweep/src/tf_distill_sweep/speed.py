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
from tf_distill_sweep.distiller import CachedDistiller, Distiller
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
    data = arrays(settings)
    trial.metric(epoch_cpu_s=_fit_each(settings, data, Distiller, data.train.labels))


def in_turn_cached(settings: trial.Settings) -> None:
    """The same on the teacher's cached logits, so that only the one graph sets `fast` apart."""
    configure(settings)
    data = arrays(settings)
    teacher_logits, teacher_cpu_s = _timed_logits(settings, data)
    epoch_cpu_s = _fit_each(settings, data, CachedDistiller, (data.train.labels, teacher_logits))
    trial.metric(epoch_cpu_s=epoch_cpu_s + teacher_cpu_s / settings.epochs)


def fast(settings: trial.Settings) -> None:
    configure(settings)
    data, points, clock = arrays(settings), grid(settings), EpochClock(settings.epochs)
    teacher_logits, teacher_cpu_s = _timed_logits(settings, data)
    # Neither alpha nor temperature reaches the twin, so one twin serves all points.
    weights = initial_weights(SWEPT_STUDENT, data.classes, settings.seed)
    students = Cohort(weights, [*points, FROM_SCRATCH])
    random = np.random.default_rng(settings.seed)
    with trial.phase("train"):
        for epoch in range(settings.epochs):
            clock.on_epoch_begin(epoch)
            order = random.permutation(len(teacher_logits))
            if settings.steps_per_epoch:
                order = order[: settings.steps_per_epoch * settings.batch_size]
            students.train_epoch(data.train, teacher_logits, order, settings.batch_size)
            *distilled, scratch = students.accuracies(data.validation)
            clock.on_epoch_end(epoch)
            trial.step()
    for point, share in zip(points, distilled):
        trial.row("points", **point, distilled_share=share, scratch_share=scratch)
    trial.metric(
        epoch_cpu_s=clock.epoch_cpu_s + teacher_cpu_s / settings.epochs,
        grouped_convolution=groups_work(),
    )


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


def _fit_each(settings: trial.Settings, data: Data, kind: type[Distiller], targets: Any) -> float:
    """Train the twin and each point's student, and give the CPU seconds of an epoch of them all."""
    clock = EpochClock(settings.epochs)
    options = {"callbacks": [clock], "validation_batch_size": INFERENCE_BATCH}
    options.update(fit_options(settings, data))
    with trial.phase("train"):
        start = initial_weights(SWEPT_STUDENT, data.classes, settings.seed)
        classifier(start).fit(*data.train, **options)
        for point in grid(settings):
            gc.collect()
            distiller(settings, data, kind=kind, **point).fit(data.train.images, targets, **options)
            trial.step()
    return clock.epoch_cpu_s


def _timed_logits(settings: trial.Settings, data: Data) -> tuple[Any, float]:
    teacher = load_teacher(settings.prepared)
    logits_of(teacher, data.train.images[:INFERENCE_BATCH])  # TensorFlow's start-up isn't timed
    started = time.process_time()
    return logits_of(teacher, data.train.images), time.process_time() - started


def _timed_point(settings: trial.Settings, data: Data, point: dict[str, Any]) -> float:
    clock = EpochClock(settings.epochs)
    train_point(settings, data, callbacks=[clock], **point)
    return clock.epoch_cpu_s
