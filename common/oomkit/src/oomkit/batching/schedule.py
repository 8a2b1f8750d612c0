"""Every epoch's steps, for all ranks, as a function of a few values that can be saved."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Mapping

import numpy as np

from oomkit.batching import speed
from oomkit.batching.cost import MemoryModel
from oomkit.batching.plan import Plan, Planner

if TYPE_CHECKING:
    from oomkit.batching.cost import Array

_ATTEMPTS = 6  # at packing an epoch into the first epoch's number of steps
_DEARER_STEPS = 1.2  # in each further attempt
_ROUNDS_IF_UNSAVED = 200


@dataclass(frozen=True)
class Recipe:
    """With the lengths and the number of ranks, this decides every batch."""

    planner: Planner
    seed: int
    skipped: list[int]
    step_overhead: float | None  # None: fill every batch
    is_first_release: bool = False  # saved by 0.1.0, whose plans never took in other ranks
    rounds: int = speed.ROUNDS  # of regrouping
    quick_limit: float | None = None  # batches of several stay below it, whatever the budget

    def to_state(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "once": list(self.planner.memory.once),
            "each": list(self.planner.memory.each),
            "limit": self.planner.limit,
            "max_samples": self.planner.max_samples,
            "skipped": list(self.skipped),
            "step_overhead": self.step_overhead,
            "is_first_release": self.is_first_release,
            "rounds": self.rounds,
            "quick_limit": self.quick_limit,
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Recipe:
        memory = MemoryModel(tuple(state["once"]), tuple(state["each"]))
        planner = Planner(memory, state["limit"], state["max_samples"])
        overhead, is_old = state.get("step_overhead"), state.get("is_first_release", True)
        regrouping = state.get("rounds", _ROUNDS_IF_UNSAVED), state.get("quick_limit")
        return cls(planner, state["seed"], list(state["skipped"]), overhead, is_old, *regrouping)


class Schedule:
    """The first epoch is planned at once, and fixes the number of steps."""

    def __init__(self, lengths: Array, recipe: Recipe, world_size: int) -> None:
        self.recipe = recipe
        self._lengths, self._world_size = lengths, world_size
        self._samples = np.delete(np.arange(lengths.shape[1]), recipe.skipped)
        plan = self._pack(0, 0)
        # Packing is random, so leave later epochs a few batches to spare.
        spare = int(math.sqrt(len(plan)) / 8)
        most = len(self._samples) // world_size
        self.steps = min(most, math.ceil((len(plan) + spare) / world_size))
        if self.steps * world_size < len(plan):
            raise ValueError(
                f"{len(self._samples)} samples in {len(plan)} batches can't give each of "
                f"{world_size} ranks the same number of steps without repeating or dropping "
                "one. Use fewer ranks, or a budget that holds more samples a batch."
            )
        self.first = plan.split_into(self.steps * world_size)

    def epoch(self, epoch: int) -> tuple[Plan, Array]:
        """The batches, and their numbers: a row for each step, and a column for each rank."""
        plan = self._plan(epoch)
        order = np.random.default_rng([self.recipe.seed, epoch]).permutation(len(plan))
        steps = order.reshape(self.steps, self._world_size)
        if self._world_size == 1 or self.recipe.step_overhead is None:
            return plan, steps
        # Ranks wait for the slowest, so a step takes batches of like times.
        times = speed.step_times(plan, self._lengths, self.recipe.planner.memory, 0)
        by_time = order[np.argsort(times[order], kind="stable")].reshape(steps.shape)
        return plan, by_time[np.argsort(steps[:, 0])]

    def _plan(self, epoch: int) -> Plan:
        for attempt in range(_ATTEMPTS if epoch else 0):
            plan = self._pack(epoch, attempt)
            if len(plan) <= len(self.first):
                return plan.split_into(len(self.first))
        return self.first

    def _pack(self, epoch: int, attempt: int) -> Plan:
        planner, overhead = self.recipe.planner, self.recipe.step_overhead
        rng = np.random.default_rng([self.recipe.seed, epoch, 1 + attempt])
        if overhead is None:
            return planner.plan(self._lengths, self._samples, rng)
        limit = min(planner.limit, self.recipe.quick_limit or planner.limit)
        smaller = replace(planner, limit=limit)
        plan = smaller.plan(self._lengths, self._samples, rng)
        dearer = overhead * _DEARER_STEPS**attempt
        quick = speed.quickened(plan, self._lengths, smaller, dearer, rng, self.recipe.rounds)
        # Nearly one batch a sample can't be shared out evenly, where full batches can.
        if len(quick) <= len(self._samples) - self._world_size:
            return quick
        return plan if limit == planner.limit else planner.plan(self._lengths, self._samples, rng)
