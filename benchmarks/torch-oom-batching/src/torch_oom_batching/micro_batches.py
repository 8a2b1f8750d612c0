"""The usual ways to cut a batch of texts for gradient accumulation."""

from __future__ import annotations

from functools import partial
from typing import Callable, Dict, List

import torch
from torch.nn.utils.rnn import pad_sequence

from torch_oom_batching.corpus import PAD

FIXED, SORTED = "fixed micro-batches", "sorted micro-batches"
FLATTENED, HALVING = "flattened pieces", "halving"
SIZES = (1, 2, 4, 8)
TOKENS = (128, 192, 256, 384, 512, 1024)
IGNORED = -100

Texts = List[List[int]]
Inputs = Dict[str, torch.Tensor]
Cut = Callable[[Texts], List[Inputs]]


def peers(batch_size: int) -> dict[str, dict[str, Cut]]:
    """Each with its settings, from the smallest up."""
    sizes = [size for size in SIZES if size <= batch_size]
    halves = sorted(batch_size >> times for times in range(batch_size.bit_length()))
    return {
        FIXED: {f"size {size}": partial(fixed, size=size) for size in sizes[:3]},
        SORTED: {f"size {size}": partial(by_length, size=size) for size in sizes[1:]},
        FLATTENED: {f"{most} tokens": partial(flattened, most=most) for most in TOKENS},
        HALVING: {f"size {size}": partial(sliced, size=size) for size in halves},
    }


def padded(texts: Texts) -> Inputs:
    tokens = pad_sequence([torch.tensor(text) for text in texts], True, PAD)
    real = tokens != PAD
    return {
        "input_ids": tokens,
        "attention_mask": real.long(),
        "labels": tokens.where(real, IGNORED),
    }


def fixed(texts: Texts, size: int) -> list[Inputs]:
    """A smaller batch size with accumulation: each micro-batch is padded to its own longest."""
    return [padded(texts[first : first + size]) for first in range(0, len(texts), size)]


def by_length(texts: Texts, size: int) -> list[Inputs]:
    return fixed(sorted(texts, key=len, reverse=True), size)


def sliced(texts: Texts, size: int) -> list[Inputs]:
    """Slices of the padded batch, which is what halving after each OOM arrives at."""
    batch = padded(texts)
    return [dict(zip(batch, parts)) for parts in zip(*(v.split(size) for v in batch.values()))]


def flattened(texts: Texts, most: int) -> list[Inputs]:
    """Rows of up to `most` tokens with no padding, packed first fit, the longest text first."""
    rows: list[Texts] = []
    for text in sorted(texts, key=len, reverse=True):
        row = next((row for row in rows if sum(map(len, row)) + len(text) <= most), None)
        if row is None:
            rows.append([text])
        else:
            row.append(text)
    return [_as_one_row(row) for row in rows]


def _as_one_row(texts: Texts) -> Inputs:
    """The positions tell the model where a text begins, and it attends to no earlier one."""
    tokens = torch.tensor([[token for text in texts for token in text]])
    positions = torch.cat([torch.arange(len(text)) for text in texts])[None]
    return {
        "input_ids": tokens,
        "position_ids": positions,
        "labels": tokens.where(positions > 0, IGNORED),
    }
