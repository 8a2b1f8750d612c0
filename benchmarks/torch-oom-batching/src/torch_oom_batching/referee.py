"""One data set, model and budget, on which every way of batching is judged alike."""

from __future__ import annotations

import time
from dataclasses import dataclass
from statistics import fmean
from typing import Sequence

import numpy as np
import torch

from oomkit.batching import BudgetBatchSampler, is_oom
from oomkit.trial import Settings
from torch_oom_batching import rules
from torch_oom_batching.cap import (
    budget_as_metered,
    budget_bytes,
    memory_cap,
    start_libraries,
    training_peak,
)
from torch_oom_batching.corpus import Pair
from torch_oom_batching.model import Batch, collate
from torch_oom_batching.rules import Batches
from torch_oom_batching.training import build, train_step

HEAVIEST = 3  # batches of a plan that are always run
TIMED = 3  # full batches, from which the time of any plan is predicted


@dataclass(frozen=True)
class Audit:
    batches_run: int
    ooms: int  # refused by the allocator, or measured above the budget
    budget_share: float | None  # the mean measured peak of those that fit
    padding_share: float  # of the whole epoch
    each_sample_once: bool


class Referee:
    def __init__(
        self,
        settings: Settings,
        device: torch.device,
        pairs: Sequence[Pair],
        budget: str,
        **changes: float,
    ) -> None:
        self.settings = settings
        self.pairs = pairs
        self.lengths = rules.lengths_of(pairs)
        self.budget = budget_bytes(budget)
        self.model, self.optimizer = build(settings, device, **changes)
        self.steps = 0
        # One thread's CPU time is its time on an idle machine, whatever else runs.
        is_one_thread = device.type == "cpu" and torch.get_num_threads() == 1
        self.clock = time.process_time if is_one_thread else time.perf_counter
        start_libraries(device)

    def make_sampler(self, fill: bool | None = None) -> BudgetBatchSampler:
        """Make oomkit's sampler. Its predictions also tell which of any plan's batches to run."""
        self.sampler = BudgetBatchSampler(
            self.lengths,
            budget_as_metered(self.budget, self.model, self.optimizer),
            step=self.step,
            model=self.model,
            optimizer=self.optimizer,
            seed=self.settings.seed,
            fill=fill,
        )
        return self.sampler

    def time_steps(self, plan: Batches) -> None:
        """Measure a step's fixed time, and its time for each byte of predicted peak."""

        def seconds(batch: Sequence[int]) -> float:
            started = self.clock()
            self.step(batch)  # Reading the loss waits for the device.
            return self.clock() - started

        shortest = [int(np.sum(self.lengths, axis=1).argmin())]
        (self.least_peak,) = self.sampler.predict([shortest])
        self._fixed_s = min(seconds(shortest) for _ in range(TIMED))
        batches = evenly_spaced(plan, list(map(len, plan)), TIMED)
        rest_s = sum(max(0, seconds(batch) - self._fixed_s) for batch in batches)
        self._byte_s = rest_s / max(1, self._bytes_above_least(batches))

    def seconds(self, plan: Batches) -> float:
        """A prediction of an epoch's time, by which the peers choose their settings."""
        return self._fixed_s * len(plan) + self._byte_s * self._bytes_above_least(plan)

    def _bytes_above_least(self, plan: Batches) -> int:
        return sum(self.sampler.predict(plan)) - self.least_peak * len(plan)

    def collate(self, batch: Sequence[int]) -> Batch:
        return collate([self.pairs[index] for index in batch])

    def step(self, batch: Sequence[int], optimizer: torch.optim.Optimizer | None = None) -> None:
        """A real step under the cap, with no guard. `optimizer` may be a wrapper of ours."""
        self.steps += 1
        self.optimizer.zero_grad()
        with memory_cap(self.budget, self.model, self.optimizer):
            train_step(self.model, optimizer or self.optimizer, self.collate(batch))

    def peak(self, batch: Sequence[int]) -> int | None:
        """A real step's peak, or None if it doesn't fit."""
        try:
            peak = training_peak(lambda: self.step(batch), self.model, self.optimizer)
        except Exception as error:
            if is_oom(error):
                return None
            raise
        return peak if peak <= self.budget else None

    def heaviest(self, plan: Batches) -> Batches:
        peaks = self.sampler.predict(plan)
        return [plan[number] for number in np.argsort(peaks)[::-1][:HEAVIEST]]

    def is_safe(self, plan: Batches) -> bool:
        return all(self.peak(batch) for batch in self.heaviest(plan))

    def audit(self, plan: Batches, count: int) -> Audit:
        """Run `count` batches from the lightest to the heaviest, and the heaviest; 0 runs all."""
        sample = evenly_spaced(plan, self.sampler.predict(plan), count)
        peaks = [self.peak(batch) for batch in sample]
        heavy = [self.peak(batch) for batch in self.heaviest(plan) if batch not in sample]
        fitted = [peak / self.budget for peak in peaks if peak]
        padded = sum(len(batch) * sum(self.padded_lengths(batch)) for batch in plan)
        return Audit(
            batches_run=len(peaks + heavy),
            ooms=(peaks + heavy).count(None),
            budget_share=fmean(fitted) if fitted else None,
            padding_share=1 - sum(map(self.real_tokens, plan)) / padded,
            each_sample_once=sorted(i for batch in plan for i in batch)
            == [*range(len(self.pairs))],
        )

    def padded_lengths(self, batch: Sequence[int]) -> list[int]:
        return [max(side) for side in zip(*(self.lengths[index] for index in batch))]

    def real_tokens(self, batch: Sequence[int]) -> int:
        return sum(sum(self.lengths[index]) for index in batch)


def evenly_spaced(plan: Batches, keys: Sequence[float], count: int) -> Batches:
    """`count` batches that stand for the epoch: the middles of equal strata of `keys`."""
    if not 0 < count < len(plan):
        return plan
    middles = ((np.arange(count) + 0.5) * len(plan) / count).astype(int)
    return [plan[number] for number in np.argsort(keys, kind="stable")[middles]]
