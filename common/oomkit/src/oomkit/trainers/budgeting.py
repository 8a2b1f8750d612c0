"""From a trainer's own loader to one whose batches fit a budget."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, field
from typing import Any, Callable

from oomkit.batching.meter import device_of
from oomkit.batching.sampler import AUTO, BudgetBatchSampler
from oomkit.batching.snapshot import randomness_preserved
from oomkit.sizes import parse_size
from oomkit.trainers.lengths import collated, measure_lengths

# These take every sample once, so only the order is lost when they are replaced.
_WHOLE_EPOCH_SAMPLERS = {
    "BatchRebalanceSampler",
    "BudgetBatchSampler",
    "DistributedSampler",
    "LengthGroupedSampler",
    "RandomSampler",
    "SeedableRandomSampler",
    "SequentialSampler",
}
_BATCHING_ARGUMENTS = {"batch_size", "shuffle", "sampler", "batch_sampler", "drop_last"}


@dataclass
class Budgeting:
    """What was asked for, and the sampler that came of it."""

    budget: str | int
    lengths: Any = None  # None: read from the data
    seed: int | None = None  # None: the trainer's
    headroom: float | None = None
    max_samples: int | None = None
    skip_too_large: bool = False
    fill: bool | None = None
    sampler: BudgetBatchSampler | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if self.budget != AUTO:
            parse_size(self.budget)

    def make_sampler(
        self, loader: Any, model: Any, optimizer: Any, train: Callable[[Any], None], seed: int
    ) -> BudgetBatchSampler:
        """Probe `train`, which takes a batch as `loader` collates it."""
        _check_replaceable(loader)
        lengths = self.lengths
        if lengths is None:
            with randomness_preserved(device_of(model)):
                lengths = measure_lengths(loader)
        elif len(lengths) != len(loader.dataset):
            raise ValueError(
                f"lengths has {len(lengths)} entries, and the data set {len(loader.dataset)} "
                "samples. Give one for each sample, or leave lengths out."
            )
        self.sampler = BudgetBatchSampler(
            lengths,
            self.budget,
            step=lambda indices: train(collated(loader, indices)),
            model=model,
            optimizer=optimizer,
            seed=seed if self.seed is None else self.seed,
            headroom=self.headroom,
            max_samples=self.max_samples,
            skip_too_large=self.skip_too_large,
            fill=self.fill,
            workers=loader.num_workers,
        )
        return self.sampler


def with_batches(loader: Any, sampler: BudgetBatchSampler) -> Any:
    """A DataLoader with the data, collator and workers of `loader`."""
    from torch.utils.data import DataLoader

    names = set(inspect.signature(DataLoader).parameters) - _BATCHING_ARGUMENTS
    return DataLoader(batch_sampler=sampler, **{name: getattr(loader, name) for name in names})


def update(optimizer: Any, keep_gradients: bool) -> None:
    """A probe's update. Gradients of zero take the same memory, and can't overflow the weights."""
    optimizer.zero_grad(set_to_none=False)
    optimizer.step()
    if not keep_gradients:
        optimizer.zero_grad()


def _check_replaceable(loader: Any) -> None:
    from torch.utils.data import DataLoader, IterableDataset

    if not isinstance(loader, DataLoader):
        raise TypeError(f"the training data is a {type(loader).__name__}. Give one DataLoader.")
    if isinstance(loader.dataset, IterableDataset) or loader.batch_sampler is None:
        raise ValueError(
            "batches are planned from all samples' lengths, so a stream or data that is already "
            "batched can't be used. Give a data set whose single samples have indices."
        )
    sampler = loader.batch_sampler
    while hasattr(sampler, "batch_sampler"):  # accelerate's wrappers
        sampler = sampler.batch_sampler
    sampler = getattr(sampler, "sampler", sampler)
    name = type(sampler).__name__
    draws_some = name.endswith("RandomSampler") and len(sampler) != len(loader.dataset)
    if name not in _WHOLE_EPOCH_SAMPLERS or draws_some or getattr(sampler, "replacement", False):
        raise ValueError(
            f"the loader's {name} would be lost, since a budget's batches take every sample once. "
            "Drop the sampler, and choose or repeat samples with torch.utils.data.Subset."
        )
