"""The two remedies that take more than a line."""

from __future__ import annotations

from typing import Any, Callable, List

import torch
from torch.nn import functional
from torch.optim import Optimizer
from torch.utils.checkpoint import checkpoint

from torch_memory.job import Batch

MakeOptimizer = Callable[[List[torch.Tensor]], Optimizer]


def loss_in_chunks(model: Any, batch: Batch, chunks: int) -> torch.Tensor:
    """A decoder's loss, with only one chunk's logits alive at a time, forward and backward."""
    head = model.get_output_embeddings()

    def summed(hidden: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(head(hidden).float(), labels, reduction="sum")

    hidden = model.get_decoder()(batch["input_ids"]).last_hidden_state[:, :-1].flatten(0, 1)
    labels = batch["labels"][:, 1:].flatten()
    parts = zip(hidden.chunk(chunks), labels.chunk(chunks))
    return sum(checkpoint(summed, *part, use_reentrant=False) for part in parts) / len(labels)


def step_each_weight_in_backward(model: Any, make_optimizer: MakeOptimizer) -> None:
    """Each gradient is used and freed as soon as it is complete."""
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizers = {weight: make_optimizer([weight]) for weight in trained}

    def step(weight: torch.Tensor) -> None:
        optimizers[weight].step()
        optimizers[weight].zero_grad()

    for weight in trained:
        weight.register_post_accumulate_grad_hook(step)
