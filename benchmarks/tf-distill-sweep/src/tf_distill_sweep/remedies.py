"""The other remedies that are advised for the sweep of for_loop.py."""

from __future__ import annotations

import gc
import multiprocessing
import time
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf
from tensorflow import keras

from oomkit import trial
from tf_distill_sweep.children import deadlocks, run_to_end
from tf_distill_sweep.models import load_teacher
from tf_distill_sweep.point import arrays, configure, grid, train_point

REST_S = 0.5  # lets the sampler see the parent at rest, before it pickles the arrays again


def plain_process(settings: trial.Settings) -> None:
    context = multiprocessing.get_context(settings.start_method)
    context.set_forkserver_preload([__name__])
    data = arrays(settings)
    for point in grid(settings):
        run_to_end(context.Process(target=train_point, args=(settings, data), kwargs=point))
        trial.step()
        time.sleep(REST_S)


def fork(settings: trial.Settings) -> None:
    context = multiprocessing.get_context("fork")
    configure(settings)
    load_teacher(settings.prepared)  # This starts thread pools, and a fork copies no threads.
    data = arrays(settings)
    for point in grid(settings):
        child = context.Process(target=train_point, args=(settings, data), kwargs=point)
        child.start()
        trial.metric(deadlocked=deadlocks(child), child_exit_code=child.exitcode)
        if child.exitcode != 0:
            return
        trial.step()


def thread(settings: trial.Settings) -> None:
    data = arrays(settings)
    for point in grid(settings):
        with ThreadPoolExecutor(max_workers=1) as fresh_thread:
            fresh_thread.submit(train_point, settings, data, **point).result()
        trial.step()


def clear_session(settings: trial.Settings) -> None:
    data = arrays(settings)
    for point in grid(settings):
        train_point(settings, data, **point)
        keras.backend.clear_session()
        trial.step()


def collect(settings: trial.Settings) -> None:
    data = arrays(settings)
    for point in grid(settings):
        train_point(settings, data, **point)
        gc.collect()
        trial.step()


def dataset(settings: trial.Settings) -> None:
    configure(settings)
    data = arrays(settings)
    pipeline = tf.data.Dataset.from_tensor_slices(tuple(data.train))
    pipeline = pipeline.shuffle(1024).batch(settings.batch_size)
    for point in grid(settings):
        train_point(settings, data, pipeline=pipeline, **point)
        trial.step()
