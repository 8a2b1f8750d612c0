"""Break out of a reader a thousand times, with no model, and count what is left."""

from __future__ import annotations

import time
from typing import Any, Iterable

from oomkit import trial
from oomkit.reader import Reader
from oomkit.trial import Settings
from paddle_reader.footprint import footprint
from paddle_reader.samples import Samples

BATCH_SIZE = 2
WORKERS = 2
BREAKS_A_STEP = 10
SETTLING_S = 0.1  # The kernel lists a thread for a moment after it has been joined.


def stock(settings: Settings) -> None:
    import paddle  # Only here: oomkit.reader needs no framework.

    samples = Samples(settings, "eval")
    count(paddle.io.DataLoader(samples, batch_size=BATCH_SIZE, num_workers=WORKERS), settings)


def oomkit(settings: Settings) -> None:
    samples = Samples(settings, "eval")
    options: dict[str, Any] = {} if settings.processes else {"processes": False}
    count(Reader(samples, BATCH_SIZE, workers=WORKERS, **options), settings)


def count(loader: Iterable[Any], settings: Settings) -> None:
    Samples(settings, "eval")[0]  # What is imported on first use is not growth.
    before = footprint()
    for number in range(1, settings.breaks + 1):
        for _ in loader:
            break
        if number == settings.breaks:
            time.sleep(SETTLING_S)
        if number % BREAKS_A_STEP == 0 or number == settings.breaks:
            # Reported as it goes, since the stock loader is killed on the way.
            left = {f"left_{name}": now - before[name] for name, now in footprint().items()}
            trial.metric(breaks=number, **left)
            trial.step(number)
