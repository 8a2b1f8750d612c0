"""A teacher that the parent has loaded, as an argument of each point's spawned `Process`."""

from __future__ import annotations

import multiprocessing
from typing import Any

import numpy as np
from tensorflow import keras

from oomkit import trial
from tf_distill_sweep.children import deadlocks
from tf_distill_sweep.cohort import logits_of
from tf_distill_sweep.data import Data
from tf_distill_sweep.distiller import Distiller
from tf_distill_sweep.models import SWEPT_STUDENT, initial_weights, load_teacher, network
from tf_distill_sweep.point import arrays, configure, fit_options, grid


def as_argument(settings: trial.Settings) -> None:
    configure(settings)
    data, teacher = arrays(settings), load_teacher(settings.prepared)
    logits = logits_of(teacher, data.validation.images)
    for point in grid(settings):
        # Spawn pickles the teacher. A fork would not, and is the case `fork`.
        child = multiprocessing.get_context("spawn").Process(
            target=distil, args=(settings, data, teacher, logits), kwargs=point
        )
        try:
            child.start()
        except Exception as error:  # Whatever pickling raises is this case's result.
            trial.metric(worked=False, ending=f"start() raised {type(error).__name__}")
            return
        ending = "a child hung" if deadlocks(child) else f"exit status {child.exitcode}"
        trial.metric(worked=child.exitcode == 0, ending=ending)
        if child.exitcode != 0:
            return
        trial.step()


def distil(
    settings: trial.Settings, data: Data, teacher: keras.Model, logits: Any, **point: float
) -> None:
    # No `configure`: unpickling the teacher has already started TensorFlow, with its defaults.
    np.testing.assert_allclose(logits_of(teacher, data.validation.images), logits, atol=0.01)
    student = network(initial_weights(SWEPT_STUDENT, data.classes, settings.seed))
    model = Distiller(student, teacher, **point)
    model.compile(optimizer="adam")
    model.fit(*data.train, **fit_options(settings, data))
