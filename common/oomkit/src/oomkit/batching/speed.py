"""Regrouping a plan's batches so that an epoch takes less time.

A step's time is taken to be a fixed part, plus a part that follows its activations' bytes. So
padding costs time, and so does each further step: where lengths are sparse a half-full batch with
little padding beats a full one. Each round pairs neighbouring batches, sorts a pair's samples in
one random way, and cuts them again where that is cheapest: into two batches, or into one.

No clock is read. A plan must come out the same in every run, or no trainer could resume it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from oomkit.batching.ordering import descending, tiled
from oomkit.batching.plan import Plan, Planner
from oomkit.sizes import MIB

if TYPE_CHECKING:
    from oomkit.batching.cost import Array, MemoryModel

# Starting a step's operators takes as long as computing this many bytes of activations.
_DISPATCH_BYTES = 4 * MIB
_UPDATE_SHARE = 1 / 16  # likewise for the optimiser, as a share of the weights and its state
# Larger steps were slower in torch-oom-batching's race on long pairs. The cause was not measured.
_LARGEST_STEP_BYTES = 128 * MIB
_OVERHEADS_A_STEP = 10  # but a large model's step is never cut so far that its fixed part rules
ROUNDS = 30  # more cost each epoch about as much planning as they save
_SAMPLES_SORTED = 2_000_000  # over all rounds; a large data set has little padding to begin with
_FEWEST_ROUNDS = 10  # that are worth starting
_ALONE = 0.1  # the share of batches that a round leaves unpaired, so that they can split
_LEAST_GAIN = 0.001  # with none, all epochs would settle on the same batches


def step_overhead(memory: MemoryModel) -> float:
    """The fixed part of a step's time on the CPU, in bytes of activations."""
    return _DISPATCH_BYTES + _UPDATE_SHARE * memory.once[0]


def quick_limit(memory: MemoryModel) -> float:
    """The peak above which a larger batch is taken to be no faster on the CPU."""
    return memory.once[0] + max(_LARGEST_STEP_BYTES, _OVERHEADS_A_STEP * step_overhead(memory))


def step_times(plan: Plan, lengths: Array, memory: MemoryModel, overhead: float) -> Array:
    """Each batch's predicted time, in bytes of activations."""
    return overhead + plan.sizes * memory.per_sample(plan.padded_lengths(lengths))


def quickened(
    plan: Plan,
    lengths: Array,
    planner: Planner,
    overhead: float,
    rng: np.random.Generator,
    rounds: int = ROUNDS,
) -> Plan:
    """The same samples, within the same limit, in batches that are predicted to take less time."""
    rounds = min(rounds, _SAMPLES_SORTED // len(plan.order))
    for _ in range(rounds if rounds >= _FEWEST_ROUNDS else 0):
        plan = _neighbours_together(plan, lengths, rng)
        plan = _cut_again(plan, lengths, planner, overhead, rng)
    return plan


def _neighbours_together(plan: Plan, lengths: Array, rng: np.random.Generator) -> Plan:
    corners = plan.padded_lengths(lengths)
    corners = corners * rng.uniform(0.97, 1.03, corners.shape)
    axes = rng.permutation(len(lengths)).tolist()
    numbers = tiled(corners, axes, len(plan) * rng.uniform(0.2, 1.5))
    sizes = plan.sizes[numbers]
    edges = np.concatenate([[0], np.cumsum(sizes)])
    shifts = np.repeat(plan.edges[numbers] - edges[:-1], sizes)
    return Plan(plan.order[np.arange(edges[-1]) + shifts], edges)


def _cut_again(
    plan: Plan, lengths: Array, planner: Planner, overhead: float, rng: np.random.Generator
) -> Plan:
    firsts = np.concatenate([[0], np.cumsum(1 + (rng.random(len(plan)) > _ALONE))])
    firsts = firsts[firsts < len(plan)]  # each group's first batch
    groups = Plan(plan.order, np.append(plan.edges[firsts], plan.edges[-1]))
    starts = groups.edges[:-1]
    group_of = np.repeat(np.arange(len(groups)), groups.sizes)
    order = plan.order[_sorted_within(groups, group_of, lengths, rng)]
    points = lengths.take(order, axis=1)

    # For a cut after each sample: the size and the padded lengths on either side of it.
    before = np.arange(1, len(order) + 1) - starts[group_of]
    after = groups.sizes[group_of] - before
    lift = group_of * (points.max() + 1)  # so that a running maximum starts anew in each group
    head = np.maximum.accumulate(points + lift, axis=1) - lift
    tail = np.maximum.accumulate((points - lift)[:, ::-1], axis=1)[:, ::-1] + lift
    times = _time(before, head, planner, overhead)
    times += _time(after, np.roll(tail, -1, axis=1), planner, overhead)

    best = np.minimum.reduceat(times, starts)
    now = np.add.reduceat(step_times(plan, lengths, planner.memory, overhead), firsts)
    better = best < now * (1 - _LEAST_GAIN)
    places = np.where(times == best[group_of], before, 0)
    cuts = (starts + np.maximum.reduceat(places, starts))[better]
    kept = plan.edges[:-1][~better[group_of[plan.edges[:-1]]]]
    edges = np.unique(np.concatenate([groups.edges, cuts, kept]))
    return Plan(np.where(better[group_of], order, plan.order), edges)


def _sorted_within(
    groups: Plan, group_of: Array, lengths: Array, rng: np.random.Generator
) -> Array:
    """An order in which each group's first samples fill a box that grows through a random point."""
    points = lengths.take(groups.order, axis=1)
    lows = np.minimum.reduceat(points, groups.edges[:-1], axis=1)
    spans = groups.padded_lengths(lengths) - lows
    through = lows + spans * rng.uniform(0, 1.5, spans.shape)
    order = descending((points - through[:, group_of]).max(axis=0) + spans.max() * 2)
    return order[np.argsort(group_of[order], kind="stable")]


def _time(sizes: Array, padded: Array, planner: Planner, overhead: float) -> Array:
    """Of batches of these shapes. It is endless for one that doesn't fit."""
    times = (sizes > 0) * overhead + sizes * planner.memory.per_sample(padded)
    return np.where(sizes <= planner.capacity(padded), times, np.inf)
