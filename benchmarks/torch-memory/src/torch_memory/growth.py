"""Host memory that grows though the program keeps next to nothing."""

from __future__ import annotations

import ctypes
import random
from itertools import product
from typing import Callable, Sequence

import torch
from transformers import ResNetConfig, ResNetModel

from oomkit import trial
from oomkit.trial import Settings
from torch_memory.job import IMAGES, SHORT, Job, start

SIDES = range(96, 225)  # of an image, in pixels


def new_shapes(settings: Settings) -> None:
    embed(settings, random.Random(0).sample(list(product(SIDES, SIDES)), settings.shapes))


def one_shape(settings: Settings) -> None:
    embed(settings, [(SIDES[-1], SIDES[-1])] * settings.shapes)


@torch.no_grad()
def embed(settings: Settings, sizes: Sequence[tuple[int, int]]) -> None:
    start(settings)
    job = Job(settings, IMAGES)
    resnet18 = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    model = ResNetModel(resnet18).to(job.device).eval()
    for number, size in enumerate(sizes):
        model(job.images(number, size)["pixel_values"]).pooler_output.cpu()
        trial.step()


def fragments(settings: Settings) -> None:
    evaluate(settings)


def trimmed(settings: Settings) -> None:
    evaluate(settings, after_each_batch=lambda: ctypes.CDLL(None).malloc_trim(0))


def with_jemalloc(settings: Settings) -> None:
    if not hasattr(ctypes.CDLL(None), "mallctl"):
        raise trial.Skipped("there is no libjemalloc.so.2 to preload")
    evaluate(settings)


@torch.no_grad()
def evaluate(settings: Settings, after_each_batch: Callable[[], object] = lambda: None) -> None:
    """A kept loss is four bytes, but it can land in the room that the logits have left."""
    start(settings)
    job = Job(settings, SHORT)
    batches = [job.text(n, settings.tokens[SHORT]) for n in range(settings.evaluated_batches)]
    model, losses = job.model().eval(), []
    for batch in batches:
        losses.append(model(**batch).loss.cpu())
        after_each_batch()
        trial.step()
    trial.metric(kept_bytes=sum(loss.untyped_storage().nbytes() for loss in losses))
