import math
import random
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from oombench.analysis import statistics, units

samples = st.lists(st.floats(1e-6, 1e12), min_size=2, max_size=8)


def test_intervals_agree_with_scipys_own_tests():
    a, b = [3.1, 2.7, 3.6, 3.3], [1.2, 1.9, 1.4]
    expected = stats.ttest_1samp(a, 0).confidence_interval()
    assert statistics.mean(a).bounds == pytest.approx(tuple(expected))
    logs = ([math.log(value) for value in side] for side in (a, b))
    welch = stats.ttest_ind(*logs, equal_var=False).confidence_interval()
    assert statistics.ratio(a, b).bounds == pytest.approx(tuple(map(math.exp, welch)))
    assert statistics.ratio(a, b).value == pytest.approx(3.2 / 1.4)


def test_three_repeats_of_equal_cases_rarely_show_a_difference():
    chance = random.Random(0)
    draws = [[chance.lognormvariate(0, 0.1) for _ in range(3)] for _ in range(2000)]
    false = sum(
        statistics.ratio(a, b).excludes(1) for a, b in zip(draws[::2], draws[1::2], strict=True)
    )
    assert 10 < false <= 50


@settings(derandomize=True, deadline=None)
@given(samples, samples)
def test_an_interval_holds_its_value(a, b):
    for estimate in (statistics.ratio(a, b), statistics.median(a)):
        assert estimate.low <= estimate.value <= estimate.high


def test_a_ratio_in_words():
    assert str(statistics.ratio([2.0, 2.1, 2.2], [1.0, 1.0, 1.0])) == "2.1× (1.86 to 2.36)"
    level = statistics.ratio([1.0, 1.3, 0.8], [1.1, 0.9, 1.0])
    assert str(level) == "1× (0.605 to 1.71): no measurable difference"
    assert str(statistics.ratio([3.0], [2.0])) == "1.5×"


def test_lower_works_where_there_is_no_logarithm():
    assert statistics.is_lower([0.0, 0.0, 0.01], [0.5, 0.52, 0.49], by=10)
    assert not statistics.is_lower([0.0, 0.7, 0.7, 0.7, 0.7, 0.7], [0.1, 0.12, 0.09])
    with pytest.raises(statistics.Undecided):
        statistics.is_lower([0.0, 0.3, 0.6], [0.5, 0.52, 0.49])


def test_noise_seldom_makes_a_myth_of_a_real_gain():
    rng, fails = random.Random(0), 0
    for _ in range(200):
        quick, slow = ([mean * rng.lognormvariate(0, 0.15) for _ in range(3)] for mean in (1, 1.2))
        with suppress(statistics.Undecided):
            fails += not statistics.is_lower(quick, slow, by=1.1)
    assert fails <= 5


def test_the_repeats_that_are_said_to_decide_do_so():
    values = [9.0, 10.0, 11.0, 12.0, 13.0]
    said = statistics.mean(values).what_decides(10)
    assert said == "if the value stays, about 13 repeats would decide it"
    assert statistics.mean(values * 3).is_above(10)


def test_the_repeats_that_are_said_to_decide_a_ratio_do_so():
    a, b = [2.0, 4.0, 6.0, 12.0, 20.0], [1.0, 1.5, 2.0, 4.0, 9.0]
    said = statistics.ratio(a, b).what_decides(1.5)
    needed = int(said.partition("about ")[2].split()[0])
    # Copies scatter less than new repeats would, by 4 to 5.
    assert statistics.ratio(a * (needed // 4), b * (needed // 4)).is_above(1.5)
    assert statistics.ratio(a * (needed // 8), b * (needed // 8)).low < 1.5


def test_a_value_near_the_threshold_is_decided_by_the_least_that_matters():
    values = [-2.0, -1.0, 0.0, 1.0, 2.0]
    with pytest.raises(statistics.Undecided, match="about 13 repeats"):
        statistics.mean(values).is_above(0, least=1)
    with pytest.raises(statistics.Undecided, match="over 200 repeats"):
        statistics.mean(values).is_above(0)
    assert not statistics.mean(values * 3).is_above(0, least=1)


@pytest.mark.parametrize(
    ("name", "value", "written"),
    [
        ("peak_host_bytes", 3 * 2**29, "1.50 GiB"),
        ("growth_bytes_per_step", 2**28, "+256 MiB"),
        ("wall_s", 0.0123, "12.3 ms"),
        ("tokens_per_s", 7845.2, "7,845"),
        ("wait_share", 0.5, "50%"),
        ("wait_share", 0, "0%"),
        ("wait_share", 1, "100%"),
        ("leak", False, "no"),
        ("peak_device_bytes", None, "–"),
    ],
)
def test_a_name_gives_the_unit(name, value, written):
    assert units.write(name, value) == written
