"""What device-placement logging costs on a terminal, and whether the log level silences it."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import geometric_mean
from typing import Iterator

import tensorflow as tf

from oomkit import devices, trial
from tf_distill_sweep.point import arrays, distiller, grid

STREAMS = {"stdout": 1, "stderr": 2}
WARMED_UP = b"-- all is traced --"


def placement(settings: trial.Settings) -> None:
    config = devices.DeviceConfig(settings.device, seed=settings.seed, log_placement=True)
    device = devices.configure("tensorflow", config)
    data = arrays(settings)

    def fit_s(logged: bool) -> float:
        tf.debugging.set_log_device_placement(logged)
        started = time.perf_counter()
        student.fit(*data.train, batch_size=settings.batch_size, verbose=0)
        device.synchronize()
        return time.perf_counter() - started

    slowdowns = []
    with ExitStack() as terminals:
        for name, descriptor in STREAMS.items():
            terminals.enter_context(_on_a_terminal(descriptor, settings.scratch / name))
        student = distiller(settings, data, **grid(settings)[0])
        for logged in (True, False, True):  # The first logs where each node of the graph goes.
            fit_s(logged)
        _flush()
        for descriptor in STREAMS.values():
            os.write(descriptor, WARMED_UP + b"\n")
        for round_number in range(settings.rounds):
            order = (True, False) if round_number % 2 else (False, True)
            seconds = {logged: fit_s(logged) for logged in order}
            slowdowns.append(seconds[True] / seconds[False])
            trial.row("rounds", slowdown=slowdowns[-1])
            trial.step()

    outputs = {name: (settings.scratch / name).read_bytes() for name in STREAMS}
    trial.metric(**{f"{name}_lines": _placements(output) for name, output in outputs.items()})
    if slowdowns:
        later = sum(_placements(output.partition(WARMED_UP)[2]) for output in outputs.values())
        trial.metric(slowdown=geometric_mean(slowdowns), lines_a_fit=later / settings.rounds)


def _placements(output: bytes) -> int:
    return sum(b"/device:" in line for line in output.splitlines())


@contextmanager
def _on_a_terminal(descriptor: int, copy: Path) -> Iterator[None]:
    """By descriptor, because TensorFlow's C++ writes past sys.stdout. Nothing draws the text."""
    screen, terminal = os.openpty()
    with copy.open("wb") as file:
        reader = subprocess.Popen(["cat"], stdin=screen, stdout=file, stderr=subprocess.DEVNULL)
    original = os.dup(descriptor)
    os.dup2(terminal, descriptor)
    try:
        yield
    finally:
        _flush()
        os.dup2(original, descriptor)
        for opened in (original, terminal, screen):
            os.close(opened)
        reader.wait()


def _flush() -> None:
    sys.stdout.flush()
    ctypes.CDLL(None).fflush(None)
