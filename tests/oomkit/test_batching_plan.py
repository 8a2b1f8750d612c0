"""Packing and learning the peak, against made-up peak functions: no framework needed."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomkit.batching import cost, probes, speed
from oomkit.batching.halving import halve
from oomkit.batching.learning import PeakLearner
from oomkit.batching.plan import Planner
from oomkit.batching.schedule import Recipe, Schedule


def heavy_tailed(count, axes=2, longest=400):
    drawn = np.random.default_rng(0).lognormal(4, 0.7, (axes, count))
    return np.minimum(drawn, longest).astype(np.int64) + 1


def linear(axes):
    return cost.MemoryModel(
        once=(0.0,) * (1 + axes), each=(0.0,) + (1.0,) * axes + (0.0,) * (axes * (axes + 1) // 2)
    )


def pack(planner, lengths, seed=0):
    return planner.plan(lengths, np.arange(lengths.shape[1]), np.random.default_rng(seed))


@settings(max_examples=60)
@given(
    st.integers(1, 3).flatmap(
        lambda axes: st.lists(st.tuples(*[st.integers(0, 300)] * axes), min_size=1, max_size=150)
    ),
    st.integers(1, 3000),
    st.integers(1, 200),
    st.floats(0, 1),
)
def test_any_lengths_are_packed_once_each_within_the_limit(samples, limit, most, extra):
    lengths = np.array(samples).T
    planner = Planner(linear(len(lengths)), limit, most)
    plan = pack(planner, lengths)
    overhead = extra * limit
    quick = speed.quickened(plan, lengths, planner, overhead, np.random.default_rng(0))
    times = [speed.step_times(p, lengths, planner.memory, overhead).sum() for p in (quick, plan)]
    assert times[0] <= times[1] * (1 + 1e-9)
    count = len(plan) + int(extra * (len(samples) - len(plan)))
    split = plan.split_into(count)
    assert len(split) == count
    for packed in (plan, split, quick):
        batches = [packed.batch(number) for number in range(len(packed))]
        assert sorted(np.concatenate(batches)) == list(range(len(samples)))
        for batch in batches:
            assert 1 <= len(batch) <= most
            assert len(batch) == 1 or len(batch) * lengths[:, batch].max(axis=1).sum() <= limit


@pytest.mark.parametrize("world_size", [1, 2])
def test_a_roomy_budget_gives_batches_no_larger_than_is_quick(world_size):
    lengths, planner = heavy_tailed(3000, 2), Planner(linear(2), 10**7, 3000)
    recipe = Recipe(planner, 0, [], step_overhead=100, quick_limit=5000)
    saved = Recipe.from_state(json.loads(json.dumps(recipe.to_state())))
    plans = [Schedule(lengths, each, world_size).epoch(1)[0] for each in (recipe, saved)]
    assert np.array_equal(plans[0].order, plans[1].order)
    peaks = planner.memory.peak(plans[0].sizes, plans[0].padded_lengths(lengths))
    assert 2500 < peaks[plans[0].sizes > 1].max() <= 5000


def test_samples_too_large_to_pair_quickly_are_still_shared_out_evenly():
    recipe = Recipe(Planner(linear(1), 1000, 7), 0, [], step_overhead=1, quick_limit=150)
    plan, steps = Schedule(np.full((1, 7), 100), recipe, 2).epoch(0)
    assert sorted(plan.order) == list(range(7)) and steps.shape == (1, 2)


@pytest.mark.parametrize(("axes", "most_padding"), [(1, 0.02), (2, 0.06), (3, 0.15)])
def test_batches_are_full_and_pad_little_on_every_axis(axes, most_padding):
    lengths = heavy_tailed(20_000, axes)
    limit = 1000 * axes
    plan = pack(Planner(linear(axes), limit, 10**6), lengths)
    padded = plan.sizes * plan.padded_lengths(lengths).sum(axis=0)
    assert 1 - lengths.sum() / padded.sum() < most_padding
    assert padded.mean() > 0.9 * limit


def test_batches_shrink_where_that_saves_more_padding_than_the_steps_cost():
    lengths = heavy_tailed(3000)
    planner = Planner(linear(2), 6000, 10**6)

    def plan(overhead):
        return Schedule(lengths, Recipe(planner, 0, [], overhead), 1).first

    def padding(plan):
        return 1 - lengths.sum() / (plan.sizes * plan.padded_lengths(lengths)).sum()

    filled, dear_steps, cheap_steps = plan(None), plan(10**6), plan(60)
    assert len(dear_steps) <= len(filled) < 0.7 * len(cheap_steps)
    assert padding(cheap_steps) < 0.6 * padding(filled)


def test_the_ranks_of_a_step_get_batches_of_like_times():
    lengths = heavy_tailed(3000)
    plan, steps = Schedule(lengths, Recipe(Planner(linear(2), 6000, 10**6), 0, [], 60), 2).epoch(1)
    times = speed.step_times(plan, lengths, linear(2), 60)[steps]
    assert sorted(steps.flat) == list(range(len(plan)))
    assert times.max(axis=1).sum() < 1.02 * times.mean(axis=1).sum()
    assert abs(np.corrcoef(times[:, 0], np.arange(len(steps)))[0, 1]) < 0.3


def two_regimes(size, source, target):
    """The encoder's backward pass is the peak when targets are short, else the loss."""
    encoder = 7900 * source + 25 * source**2 + 300 * target
    loss = 6300 * source + 19000 * target + 24 * (source**2 + source * target + target**2)
    return np.maximum(4.3e6, 3.2e6 + size * np.maximum(encoder, loss))


def learn(monkeypatch, lengths, step, budget):
    monkeypatch.setattr(probes, "measure_peak", lambda work, model, optimizer: int(work()))
    prober = probes.Prober(lengths, step, None, None, lambda value: [value])
    offers = []

    def adopt(planner, too_large):
        offers.append((planner, too_large))
        kept = np.delete(np.arange(lengths.shape[1]), too_large)
        return planner.plan(lengths, kept, np.random.default_rng(0))

    PeakLearner(prober, int(budget), 0.04, lengths.shape[1]).run(adopt)
    return *offers[-1], prober.probes


@pytest.mark.parametrize("budget", [50e6, 90e6, 400e6])
def test_epochs_that_were_not_probed_stay_within_the_budget(monkeypatch, budget):
    lengths = heavy_tailed(10_000)

    def step(batch):
        return two_regimes(len(batch), *lengths[:, batch].max(axis=1))

    planner, too_large, probed = learn(monkeypatch, lengths, step, budget)
    assert not len(too_large)
    assert len(probed) < 50
    for seed in (1, 2, 3):
        plan = pack(planner, lengths, seed)
        peaks = two_regimes(plan.sizes, *plan.padded_lengths(lengths))
        assert peaks.max() <= budget
        assert peaks.mean() > 0.85 * budget


def test_an_allocator_that_refuses_below_the_budget_gets_smaller_batches(monkeypatch):
    lengths = heavy_tailed(3000)

    def step(batch):
        peak = two_regimes(len(batch), *lengths[:, batch].max(axis=1))
        if peak > 60e6:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 MiB")
        return peak

    planner, _, _ = learn(monkeypatch, lengths, step, 100e6)
    plan = pack(planner, lengths, 1)
    assert 40e6 < two_regimes(plan.sizes, *plan.padded_lengths(lengths)).max() <= 60e6


def test_exactly_the_samples_over_the_budget_are_named_and_a_giant_is_never_run(monkeypatch):
    lengths = heavy_tailed(2000, longest=700)
    lengths[:, 7] = 50_000, 10

    def step(batch):
        assert 7 not in batch
        return two_regimes(len(batch), *lengths[:, batch].max(axis=1))

    _, too_large, _ = learn(monkeypatch, lengths, step, 16e6)
    over = np.flatnonzero(two_regimes(1, *lengths) > 16e6)
    assert len(over) > 2
    assert too_large.tolist() == over.tolist()


def test_halving_cuts_arrays_and_per_sample_lists_inside_any_nest():
    batch = {"x": (np.arange(3), np.ones((3, 5))), "names": ["a", "b", "c"], "task": "sum"}
    first, second = halve(batch)
    assert (first["x"][0].tolist(), second["x"][0].tolist()) == ([0], [1, 2])
    assert second["x"][1].shape == (2, 5)
    assert (first["names"], second["names"], second["task"]) == (["a"], ["b", "c"], "sum")
    assert halve(["a", "b", "c"]) == [["a"], ["b", "c"]]
    assert len(halve(first)) == 1
    with pytest.raises(ValueError, match=r"first dimensions \[3, 4\].*split"):
        halve((np.ones(3), np.ones(4)))
