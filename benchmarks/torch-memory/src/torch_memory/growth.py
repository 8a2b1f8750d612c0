"""Host memory that grows though the program keeps next to nothing."""

from __future__ import annotations

import ctypes
import mmap
import random
from itertools import product
from pathlib import Path
from typing import Callable, Sequence

import torch
from torch.nn.functional import cross_entropy
from transformers import ResNetConfig, ResNetModel

from oomkit import trial
from oomkit.trial import Settings
from torch_memory.job import IMAGES, SHORT, Job, start

SIDES = range(96, 225)  # of an image, in pixels
SCORED_TOKENS = 8  # in a sequence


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
    score(settings)


def trimmed(settings: Settings) -> None:
    score(settings, after_each_batch=lambda: ctypes.CDLL(None).malloc_trim(0))


def with_jemalloc(settings: Settings) -> None:
    if not hasattr(ctypes.CDLL(None), "mallctl"):
        raise trial.Skipped("there is no libjemalloc.so.2 to preload")
    score(settings)


@torch.no_grad()
def score(settings: Settings, after_each_batch: Callable[[], object] = lambda: None) -> None:
    """Kept scalars land at the edges of the freed logits, whose room is then too small to reuse."""
    start(settings)
    job, scores, resident = Job(settings, SHORT), [], []
    model = job.model(num_hidden_layers=2).eval()  # more would only take longer
    for number in range(settings.scored_batches):
        batch = job.text(number, SCORED_TOKENS)["input_ids"]
        for logits, tokens in zip(model(batch).logits, batch):
            scores.append(cross_entropy(logits[:-1], tokens[1:]).cpu())
        after_each_batch()
        resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE)
        trial.step()
    trial.metric(
        grown_bytes=resident[-1] - resident[0],
        kept_bytes=sum(kept.untyped_storage().nbytes() for kept in scores),
    )
