"""What device-placement logging costs on a terminal, and whether the log level silences it."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Callable, Iterator, Optional

from oomkit import devices, trial
from tf_distill_sweep.point import arrays, distiller, grid

STREAMS = {"stdout": 1, "stderr": 2}
FURTHER_STEPS = 8  # by which two fits differ, to tell a step's lines from those of its fit
MARK = b"-- a fit begins --"

Fit = Callable[[Optional[int]], float]  # from a number of steps, or None for an epoch, to seconds


def placement(settings: trial.Settings) -> None:
    """Two processes take turns, since logging can't be switched off once TensorFlow has started."""
    slowdowns = []
    with _fitting(settings, "logged") as logged, _fitting(settings, "quiet") as quiet:
        for fit in (logged, quiet) * 2:  # The first logs where each node of the graph goes.
            fit(None)
        for round_number in range(settings.rounds):
            order = (logged, quiet) if round_number % 2 else (quiet, logged)
            seconds = {fit: fit(None) for fit in order}
            slowdowns.append(seconds[logged] / seconds[quiet])
            trial.row("rounds", slowdown=slowdowns[-1])
            trial.step()
        for steps in (1, 1, 1 + FURTHER_STEPS):  # The first may trace again.
            logged(steps)

    outputs = _outputs(settings, "logged")
    trial.metric(**{f"{name}_lines": _placements(output) for name, output in outputs.items()})
    trial.metric(quiet_lines=sum(map(_placements, _outputs(settings, "quiet").values())))
    fits = [output.split(MARK) for output in outputs.values()]
    short, long = (sum(_placements(stream[place]) for stream in fits) for place in (-2, -1))
    trial.metric(lines_a_fit=short, lines_a_step=(long - short) / FURTHER_STEPS)
    if slowdowns:  # The median, as a single fit may take twice its time for other reasons.
        trial.metric(slowdown=median(slowdowns))


@contextmanager
def _fitting(settings: trial.Settings, role: str) -> Iterator[Fit]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=_fit_on_request, args=(settings, role, theirs))
    child.start()
    theirs.close()

    def fit(steps: int | None) -> float:
        ours.send(steps)
        return ours.recv()

    try:
        yield fit
    finally:
        ours.close()
        child.join()


def _fit_on_request(settings: trial.Settings, role: str, requests: Connection) -> None:
    config = devices.DeviceConfig(
        settings.device, seed=settings.seed, growth=True, log_placement=role == "logged"
    )
    device, data = devices.configure("tensorflow", config), arrays(settings)
    with ExitStack() as terminals, suppress(EOFError):
        for name, descriptor in STREAMS.items():
            terminals.enter_context(_on_a_terminal(descriptor, settings.scratch / f"{role}-{name}"))
        student = distiller(settings, data, **grid(settings)[0])
        while True:
            steps = requests.recv()
            _flush()
            for descriptor in STREAMS.values():
                os.write(descriptor, MARK + b"\n")
            started = time.perf_counter()
            student.fit(*data.train, settings.batch_size, steps_per_epoch=steps, verbose=0)
            device.synchronize()
            requests.send(time.perf_counter() - started)


def _outputs(settings: trial.Settings, role: str) -> dict[str, bytes]:
    return {name: (settings.scratch / f"{role}-{name}").read_bytes() for name in STREAMS}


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
