"""Runs whose curve misleads: they stalled, idled, hardly worked, or were recorded only in part."""

import math
import random
from dataclasses import replace

import pytest

from oombench.analysis import measures
from oombench.cli.tables import show_outcomes
from oombench.formats.record import Growth, Record, Thrashed
from oombench.leak import Course, assess
from oombench.report.tables import cell
from oomkit.sizes import MIB
from timelines import every, timeline


def thrashing(since_s, until_s):
    return Course(Thrashed(since_s, until_s, 295 * MIB, 300 * MIB, 200 * MIB))


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("seconds", [12, 40, 300])
def test_a_leak_that_thrashing_slows_to_a_halt(marked, seconds):
    def steps(t):
        return int(30 * min(t, 3) + 50 * (1 - math.exp(-max(0, t - 3) / 1.7)))

    samples = timeline(seconds, lambda t: 15 + 2 * steps(t), step=steps if marked else lambda t: 0)
    assert assess(samples, died=False, course=thrashing(3, seconds)).leak is True


def test_a_job_that_loads_and_then_thrashes_gets_no_verdict():
    samples = timeline(30, lambda t: 15 + 140 * min(t, 2))
    found = assess(samples, died=False, course=thrashing(2, 30))
    assert (found.leak, "stalled at its limit" in found.growth.reason) == (None, True)


def test_an_unmarked_leak_that_stalls_for_minutes_before_the_kill():
    samples = timeline(120, lambda t: 50 + 25 * min(t, 9.9))
    assert assess(samples, died=True, limit=300 * MIB).leak is True


@pytest.mark.parametrize(("fill_s", "wakeups_a_second"), [(2, 20), (2, 0), (4, 0), (9, 2)])
def test_a_cache_that_fills_before_light_steps(fill_s, wakeups_a_second):
    samples = timeline(
        4 * fill_s,
        lambda t: 17 + 180 * min(t / fill_s, 1),
        cpu_s=lambda t: min(t, fill_s) / 10,
        wakeups=lambda t: int(wakeups_a_second * t),
    )
    found = assess(samples, died=False)
    assert (found.leak, "idled" in found.growth.reason) == (None, True)


@pytest.mark.parametrize("step_s", [None, 0.025, 0.2, 0.3, 9])
def test_a_long_load_and_a_moment_of_work(step_s):
    marks = {"step": every(step_s, 8)} if step_s else {}
    samples = timeline(8.55, lambda t: 10 + 40 * min(t, 8), **marks)
    assert assess(samples, died=False, course=Course(has_marks=bool(step_s))).leak is None


def test_growth_after_the_last_mark_is_not_passed_over():
    samples = timeline(14, lambda t: 90 + 30 * max(0, t - 5), step=lambda t: every(0.2)(min(t, 5)))
    found = assess(samples, died=False)
    assert (found.leak, "after the last step mark" in found.growth.reason) == (None, True)


@pytest.mark.parametrize(
    ("levels", "leak"),
    [
        ([570, 660, 692], None),
        ([570, 670, 770], True),
        ([959, 1500, 1500], None),
        ([457, 457, 463, 470, 478, 484, 490, 499, 506, 506, 506], None),
        ([457, 480, 506, 506, 506, 506, 506, 506, 506, 506, 506], False),
    ],
)
def test_a_few_steps(levels, leak):
    samples = timeline(len(levels) + 1.5, lambda t: [0, *levels, 300][int(t)], step=every(1))
    assert assess(samples, died=False).leak is leak


@pytest.mark.parametrize("died", [True, False])
@pytest.mark.parametrize(("last_step", "leak"), [(200, True), (60, False)])
def test_steps_that_slow_down_at_the_end_are_no_plateau(last_step, leak, died):
    steps = [0, 20, 45, 70, 95, 120, 145, 170, 172, 174, 175, 176]
    samples = timeline(
        12, lambda t: 300 + min(steps[int(t)], last_step), 1, step=lambda t: steps[int(t)]
    )
    assert assess(samples, died=died).leak is leak


@pytest.mark.parametrize(("gain", "leak"), [(250, None), (0, False)])
def test_an_allocators_long_wait_for_room_does_not_clear_the_steps_before_it(gain, leak):
    samples = timeline(
        19,
        lambda t: 400 + gain * min(t, 4) + 2 * (t > 17.5),
        step=lambda t: min(int(t), 3) or None,
        cpu_s=lambda t: min(t, 4) + max(0, t - 17),  # it wakes to report its error
    )
    assert assess(samples, died=True).leak is leak


@pytest.mark.parametrize("seed", range(10))
def test_a_leak_under_noise_twice_its_total_is_not_denied(seed):
    generator = random.Random(seed)
    samples = timeline(20, lambda t: 300 + 5 * t + generator.uniform(0, 200))
    assert assess(samples, died=False).leak is not False


@pytest.mark.parametrize(("rate", "least", "most"), [(0, 0, 0), (5, 15, 25)])
def test_such_a_leak_is_mostly_found_and_the_noise_alone_never_is(rate, least, most):
    def verdict(generator):
        samples = timeline(20, lambda t: 300 + rate * t + generator.uniform(0, 200))
        return assess(samples, died=False).leak

    assert least <= sum(bool(verdict(random.Random(seed))) for seed in range(25)) <= most


@pytest.mark.parametrize("brevity", [3, 10])
@pytest.mark.parametrize(("rate", "least", "most"), [(0, 0, 0), (5, 15, 25)])
def test_its_crests_show_a_leak_whose_troughs_are_too_brief_to_sample(brevity, rate, least, most):
    def verdict(draw):
        samples = timeline(20, lambda t: 300 + rate * t + 200 * min(1, brevity * draw.random()))
        return assess(samples, died=False).leak

    assert least <= sum(bool(verdict(random.Random(seed))) for seed in range(25)) <= most


@pytest.mark.parametrize("slowness", [1, 3])
def test_a_job_that_sleeps_between_uneven_jumps_leaks_on_a_busy_machine_too(slowness):
    def curve(t):
        return 80 + 60 * sum(t / slowness > at for at in (0.9, 2.8, 3.4, 5.9, 7.4, 8.2, 9.6))

    def running(t):
        return int(round(10 * t) % slowness > 0)

    columns = {"cpu_s": lambda t: t / slowness / 9, "running": running}
    assert assess(timeline(10 * slowness, curve, **columns), died=False).leak is True


def on_a_machine(seconds, curve, shares):
    """A job that never sleeps gets each of these shares of a core for an equal part of its work."""
    ends, part_s = [0], seconds / len(shares)
    for share in shares:
        ends.append(ends[-1] + part_s / share)

    def worked_s(t):
        parts = zip(ends, shares, strict=False)
        return sum(min(max(0, t - start) * share, part_s) for start, share in parts)

    return timeline(ends[-1], lambda t: curve(worked_s(t)), cpu_s=worked_s, running=lambda t: 1)


@pytest.mark.parametrize("shares", [[1], [0.2], [1, 0.5, 0.1], [0.1, 0.5, 1], [1, 0.1, 1, 0.1]])
@pytest.mark.parametrize(
    ("curve", "leak"),
    [
        (lambda t: 100 + 20 * t, True),
        (lambda t: 10 + 50 * min(t, 7), False),
        (lambda t: 10 + 500 * (1 - math.exp(-t / 2.5)), False),
    ],
)
def test_the_verdict_is_the_same_however_busy_the_machine_gets(curve, leak, shares):
    found = assess(on_a_machine(12, curve, shares), died=False)
    assert found.leak is leak, found.growth.reason


def test_a_starved_job_that_waits_for_its_own_threads_is_not_cleared():
    columns = {"cpu_s": lambda t: t / 8, "running": lambda t: int(t < 3 or round(10 * t) % 4 == 0)}
    samples = timeline(20, lambda t: 180 + 18 * min(t / 12, 1), **columns)
    assert assess(samples, died=False).leak is None


@pytest.mark.parametrize(("filled_at_s", "is_a_leak"), [(40, True), (30, False)])
def test_a_job_that_waits_for_its_threads_on_a_machine_that_gets_busier(filled_at_s, is_a_leak):
    def worked_s(t):
        return min(t, 50) / 2 + max(t - 50, 0) / 6

    def curve(t):
        return 110 + 4 * min(worked_s(t), filled_at_s)

    samples = timeline(140, curve, cpu_s=worked_s, running=lambda t: int(t < 50 or t % 0.5 < 0.2))
    assert bool(assess(samples, died=False).leak) == is_a_leak


def test_the_rate_is_by_the_wall_clock():
    found = assess(on_a_machine(12, lambda t: 100 + 20 * t, [0.25]), died=False)
    assert found.growth.bytes_per_s == pytest.approx(5 * MIB, rel=0.02)


@pytest.mark.parametrize(
    ("exit_s", "handles_sigint", "leak"),
    [
        (3, lambda t: int(t < 24), True),
        (12, lambda t: int(t < 24), True),
        (3, lambda t: None, True),  # it ignores the signal
        (12, lambda t: None, False),
        (12, lambda t: 1, False),  # it is still at work
    ],
)
def test_a_long_exit_is_left_out(exit_s, handles_sigint, leak):
    samples = timeline(24 + exit_s, lambda t: 20 + 4 * min(t, 24), handles_sigint=handles_sigint)
    assert assess(samples, died=False).leak is leak


def test_a_job_that_gives_up_sigint_early_is_not_exiting():
    samples = timeline(30, lambda t: 20 + 40 * min(t, 8), handles_sigint=lambda t: int(t < 8))
    assert assess(samples, died=False).leak is False


def test_a_job_that_keeps_compiling_is_past_its_start_up():
    def code(t):
        return int(250 * min(t, 1)) * MIB + int(t / 0.4) * 40_000

    assert assess(timeline(22, lambda t: 150 + 8 * t, library_bytes=code), died=False).leak is True


@pytest.mark.parametrize(("rate", "leak"), [(0, None), (20, True)])
def test_a_timeline_that_ends_before_its_job(rate, leak):
    found = assess(timeline(9, lambda t: 90 + rate * t), died=False, course=Course(unseen_s=60))
    assert found.leak is leak
    assert leak or found.growth.reason.startswith(
        "can't tell, as the job's last 60 s were not sampled"
    )


def stored(leak, steps, mib_a_step, outcome="ok"):
    growth = Growth(bytes_per_step=mib_a_step * MIB)
    return Record(
        "b", "c", "e", "process", "cpu", 0, outcome, leak=leak, steps=steps, growth=growth
    )


@pytest.mark.parametrize(
    ("records", "shown"),
    [
        ([stored(False, 12, 6.1)], "can't tell"),
        ([stored(True, 25, 6.3)], "yes"),
        ([stored(True, 4, 61)], "can't tell"),
        ([stored(True, 4, 594, "oom")], "yes"),
        ([stored(False, 6, 0)], "no"),
        ([replace(stored(True, None, 0), growth=Growth(bytes_per_s=MIB))], "grew"),
        ([stored(False, 25, 0), stored(None, 25, 1)], "no, can't tell"),
    ],
)
def test_the_leaks_column_of_stored_trials(records, shown):
    assert cell(records, "leak") == shown


@pytest.mark.parametrize(("outcome", "shown"), [("ok", True), ("skipped", False)])
def test_a_skipped_trial_shows_no_verdict_in_the_terminal(capsys, outcome, shown):
    show_outcomes([stored(True, 25, 6.3, outcome)])
    assert ("yes" in capsys.readouterr().out) == shown


@pytest.mark.parametrize("steps", [12, 25])
def test_a_rise_is_never_called_flat(steps):
    assert "flat" not in measures.summary([stored(False, steps, 6.1)])
