"""Intervals against series with a known mean, and the warnings that samples give."""

import numpy as np
import pytest
import scipy.stats

from haloperf.report.text import verdict
from haloperf.results import statistics
from tests.support import constructed
from tests.support.constructed import costs_with, explained


@pytest.mark.parametrize(("correlation", "steps"), [(0, 20), (0, 200), (0.5, 50), (0.8, 100), (0.9, 400)])
def test_intervals_cover_the_mean_of_correlated_steps(correlation, steps):
    series = np.random.default_rng(0).normal(size=(steps + 100, 1000))
    for step in range(1, len(series)):
        series[step] += correlation * series[step - 1]
    covered = [
        not statistics.estimate(100 + one).minus(statistics.Estimate.around(100, 0)).exceeds() for one in series[100:].T
    ]
    assert 0.92 <= np.mean(covered) <= 0.99


def test_one_step_has_no_interval():
    assert statistics.estimate(np.array([3.0])) == statistics.Estimate(s=3.0, low_s=None, high_s=None)


def warnings(tmp_path, costs=constructed.plain_costs, blocks=(5,) * 8):
    return {caveat.kind: caveat.message for caveat in explained(tmp_path, costs, blocks=blocks).warnings}


def test_a_steady_run_has_no_warning(tmp_path):
    assert warnings(tmp_path) == {}


def test_drift(tmp_path):
    found = warnings(tmp_path, costs_with(long=lambda rank, step: (100, 1000 + 10 * step)))
    assert "3.29 ms in the first half of the run to 3.69 ms" in found["drift"]


def test_outliers_are_left_out_and_their_cause_is_named(tmp_path):
    found = warnings(tmp_path, costs_with(wait=lambda rank, step: (5000 * (step % 10 == 3), 0)))
    assert (
        "4 slow steps of mode real. The mean of all 40 is 4.10 ms instead of 3.10 ms, mostly from communication"
        in found["outliers"]
    )


def test_too_few_samples(tmp_path):
    assert "has 4 steps" in warnings(tmp_path, blocks=(2, 2))["few-samples"]


def test_modes_within_each_others_noise_have_no_measurable_difference(tmp_path):
    lines = verdict.verdict(explained(tmp_path))
    assert [line.split()[0] for line in lines if line.endswith(": no measurable difference")] == ["handshake", "real"]


def test_chance_names_no_late_rank_among_many(tmp_path):
    random = np.random.default_rng(0)
    costs = costs_with(long=lambda rank, step: (100, random.uniform(500, 1500)))
    assert explained(tmp_path, costs, description=constructed.describe(ranks=300, mode="real")).late_rank is None


@pytest.mark.parametrize("count", range(2, 11))
def test_the_interval_of_uncorrelated_values_is_students(count):
    values = 10.0 + np.resize([1, -1], count)
    low_s, high_s = scipy.stats.t.interval(0.95, count - 1, values.mean(), scipy.stats.sem(values))
    estimate = statistics.estimate(values)
    assert (estimate.s, estimate.low_s, estimate.high_s) == pytest.approx((values.mean(), low_s, high_s), abs=1e-3)


def test_many_steps_are_ten_batches():
    values = np.repeat(10.0 + np.resize([1, -1], 10), 4) + np.resize([0.5, -0.5], 40)
    assert statistics.estimate(values).margin_s == pytest.approx(2.262 / 3)


@pytest.mark.parametrize(
    ("values", "inflation"),
    [
        ([1, 1, 3, 3], 3**0.5),  # The correlation is 1/4, and four values hide another 1/4.
        (np.sin(np.linspace(0, 2 * np.pi, 12)[1:-1]), 3),  # It counts as 0.8 at most.
    ],
)
def test_correlation_widens_the_interval(values, inflation):
    plain_s = scipy.stats.t.ppf(0.975, len(values) - 1) * scipy.stats.sem(values)
    assert statistics.estimate(10.0 + np.array(values)).margin_s == pytest.approx(inflation * plain_s, rel=1e-3)


def test_equal_values_have_an_interval_of_no_width():
    assert statistics.estimate(np.full(3, 2.0)) == statistics.Estimate(s=2.0, low_s=2.0, high_s=2.0)


@pytest.mark.parametrize(
    ("steps", "is_last_kept"),
    [
        ([10, 12, 14, 16, 28], True),  # Three interquartile ranges above the upper quartile.
        ([10, 12, 14, 16, 28.1], False),
        ([200, 200, 200, 200, 202], True),  # 1 % of the median.
        ([200, 200, 200, 200, 202.01], False),
        ([100, 200, 200, 200, 200, 200, 200, 200, 1], True),
        ([10, 10, 10, 1000], True),
    ],
)
def test_only_a_step_far_above_the_others_is_an_outlier(steps, is_last_kept):
    assert statistics.typical(np.array(steps)).tolist() == [True] * (len(steps) - 1) + [is_last_kept]


def test_outliers_are_left_out_unless_steps_vary_in_their_work():
    steps = np.array([10.0, 10, 10, 10, 60])
    assert statistics.estimate(steps).s == 10
    assert statistics.estimate(steps, statistics.typical(steps, vary=True)).s == 20


def test_the_arithmetic_of_estimates():
    around = statistics.Estimate.around
    assert around(10, 3).minus(around(4, 4)) == statistics.Estimate(s=6, low_s=1, high_s=11)
    assert around(10, 3).widened(4, 12) == around(10, 13)
    assert around(10, 3).scaled(2) == around(20, 6)
    assert around(10, np.inf).widened(1) == statistics.Estimate(s=10, low_s=None, high_s=None)
    assert [around(s, 0.25).exceeds() for s in (-0.5, 0.25, 0.5)] == [True, False, True]
    assert [around(5, 1).exceeds(least_s) for least_s in (4, 5)] == [True, False]
