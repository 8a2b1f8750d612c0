"""What the evaluation cases share: the model, its two readers and the training steps."""

from __future__ import annotations

import itertools
import multiprocessing
import time
from typing import Any, Iterable, Iterator

import paddle

from oomkit import devices, trial
from oomkit.trial import Settings
from paddle_reader.readers import OpenReader
from paddle_reader.samples import ArraySamples, Samples, count_classes

if paddle.__version__.startswith("1."):
    from paddle_reader.model_fluid import Model
else:
    from paddle_reader.model import Model  # type: ignore[assignment]


def build(
    settings: Settings, open_reader: OpenReader
) -> tuple[Model, Iterable[Any], Iterable[Any]]:
    """The model, its training reader and its evaluation reader."""
    if not (settings.use_pil or settings.decoded_images):
        raise trial.Skipped("No images were decoded. Use --set decoded_images=192.")
    try:
        devices.configure("paddle", devices.DeviceConfig(settings.device, seed=settings.seed))
    except devices.NoKernels as error:
        raise trial.Skipped(str(error)) from None
    model = Model(settings, count_classes(settings.prepared))
    samples = Samples if settings.use_pil else ArraySamples
    train, held_out = (samples(settings, split) for split in ("train", "eval"))
    return (
        model,
        open_reader(train, settings.batch_size, model, settings),
        open_reader(held_out, settings.eval_batch_size, model, settings),
    )


def training_rounds(model: Model, loader: Iterable[Any], settings: Settings) -> Iterator[None]:
    """Train for a round, hand over for the evaluation, and report the round as one step."""
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for _ in range(settings.rounds):
        losses = [model.train(batch) for batch in itertools.islice(batches, settings.round_steps)]
        yield
        trial.step(loss=sum(losses) / len(losses))
    trial.metric(evaluated_batches=model.evaluated_batches)
    time.sleep(0.3)  # The last round is to be sampled before anything is cleaned up.
    # Python would wait at exit, for ever, for the processes that multiprocess_reader left.
    for process in multiprocessing.active_children():
        if not process.daemon:
            process.kill()
